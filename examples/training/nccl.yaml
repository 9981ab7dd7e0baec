# An NCCL all-reduce over two nodes with eight NVIDIA GPUs and eight ConnectX-7 each, through device plugins.
# One pool has the VFs of all rails, so smaller pods get matching rails too. That suits a fabric on which all rails share a subnet.
# The nodes need Multus, sriov-cni, whereabouts, and the CNI reference plugins tuning and sbr.
apiVersion: riser.io/v1alpha1
kind: DevicePolicy
metadata: {name: nccl}
spec:
  pools:
  - resourceName: nvidia.com/gpu
    match: {kind: GPU, vendors: [nvidia]}
  - resourceName: example.com/rails
    # If the nodes have further ConnectX-7, as for storage, list only those of the rails under addresses.
    match: {kind: NIC, vendors: [mellanox], deviceIDs: ["1021"]}
    # With one VF on each port, a pod that asks for eight waits until every rail is up.
    sriov: {numVFs: 1, mtu: 9000}
    rdma: true
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {name: rails}
spec:
  resourceName: example.com/rails
  ipam: {type: whereabouts, range: 10.200.0.0/16}
  # A pod has eight interfaces in one subnet, so each must answer and send only for its own address.
  plugins:
  - type: tuning
    sysctl: {net.ipv4.conf.IFNAME.arp_ignore: "1", net.ipv4.conf.IFNAME.arp_announce: "2"}
  - type: sbr
---
apiVersion: v1
kind: Service
metadata: {name: nccl}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: nccl}
---
apiVersion: batch/v1
kind: Job
metadata: {name: nccl}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    metadata:
      annotations:
        k8s.v1.cni.cncf.io/networks: rails,rails,rails,rails,rails,rails,rails,rails
    spec:
      subdomain: nccl
      restartPolicy: Never
      volumes:
      - {name: shm, emptyDir: {medium: Memory, sizeLimit: 32Gi}}
      containers:
      - name: all-reduce
        image: nvcr.io/nvidia/pytorch:25.06-py3
        command:
        - torchrun
        - --nnodes=2
        - --nproc-per-node=8
        - --node-rank=$(JOB_COMPLETION_INDEX)
        - --master-addr=nccl-0.nccl
        - --no-python
        - python3
        - -c
        - |
          import os, time, torch, torch.distributed as dist
          torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
          dist.init_process_group("nccl")
          data, ranks = torch.zeros(2**30, device="cuda"), dist.get_world_size()
          for _ in range(10):
              start = time.perf_counter()
              dist.all_reduce(data)
              torch.cuda.synchronize()
              rate = data.nbytes / (time.perf_counter() - start) * 2 * (ranks - 1) / ranks
              if dist.get_rank() == 0:
                  print(f"bus bandwidth: {rate / 1e9:.0f} GB/s", flush=True)
          dist.destroy_process_group()
        env:
        - {name: NCCL_DEBUG, value: INFO}
        - {name: NCCL_SOCKET_IFNAME, value: eth0}
        - {name: NCCL_IB_HCA, value: mlx5}
        securityContext:
          capabilities: {add: [IPC_LOCK]} # RDMA pins memory.
        volumeMounts:
        - {name: shm, mountPath: /dev/shm}
        resources:
          limits: {nvidia.com/gpu: 8, example.com/rails: 8}
