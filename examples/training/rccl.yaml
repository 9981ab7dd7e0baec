# An RCCL all-reduce over two nodes with eight AMD GPUs and eight RDMA NICs each, through device plugins.
# Each rail has its own pool and subnet, which suits pods that take a whole node. `riser inspect` shows the NICs' addresses on your nodes.
# The nodes need Multus, sriov-cni and whereabouts. RCCL reads NCCL's variables, and PyTorch calls it by NCCL's and CUDA's names.
apiVersion: riser.io/v1alpha1
kind: DevicePolicy
metadata: {name: rccl}
spec:
  pools:
  - {resourceName: amd.com/gpu, match: {kind: GPU, vendors: [amd]}}
  - {resourceName: example.com/rail0, match: {kind: NIC, addresses: ["0000:86:00.0"]}, sriov: {numVFs: 1, mtu: 9000}, rdma: true}
  - {resourceName: example.com/rail1, match: {kind: NIC, addresses: ["0000:96:00.0"]}, sriov: {numVFs: 1, mtu: 9000}, rdma: true}
  - {resourceName: example.com/rail2, match: {kind: NIC, addresses: ["0000:a6:00.0"]}, sriov: {numVFs: 1, mtu: 9000}, rdma: true}
  - {resourceName: example.com/rail3, match: {kind: NIC, addresses: ["0000:b6:00.0"]}, sriov: {numVFs: 1, mtu: 9000}, rdma: true}
  - {resourceName: example.com/rail4, match: {kind: NIC, addresses: ["0000:c6:00.0"]}, sriov: {numVFs: 1, mtu: 9000}, rdma: true}
  - {resourceName: example.com/rail5, match: {kind: NIC, addresses: ["0000:d6:00.0"]}, sriov: {numVFs: 1, mtu: 9000}, rdma: true}
  - {resourceName: example.com/rail6, match: {kind: NIC, addresses: ["0000:e6:00.0"]}, sriov: {numVFs: 1, mtu: 9000}, rdma: true}
  - {resourceName: example.com/rail7, match: {kind: NIC, addresses: ["0000:f6:00.0"]}, sriov: {numVFs: 1, mtu: 9000}, rdma: true}
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {name: rail0}
spec: {resourceName: example.com/rail0, ipam: {type: whereabouts, range: 10.200.0.0/24}}
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {name: rail1}
spec: {resourceName: example.com/rail1, ipam: {type: whereabouts, range: 10.200.1.0/24}}
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {name: rail2}
spec: {resourceName: example.com/rail2, ipam: {type: whereabouts, range: 10.200.2.0/24}}
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {name: rail3}
spec: {resourceName: example.com/rail3, ipam: {type: whereabouts, range: 10.200.3.0/24}}
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {name: rail4}
spec: {resourceName: example.com/rail4, ipam: {type: whereabouts, range: 10.200.4.0/24}}
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {name: rail5}
spec: {resourceName: example.com/rail5, ipam: {type: whereabouts, range: 10.200.5.0/24}}
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {name: rail6}
spec: {resourceName: example.com/rail6, ipam: {type: whereabouts, range: 10.200.6.0/24}}
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {name: rail7}
spec: {resourceName: example.com/rail7, ipam: {type: whereabouts, range: 10.200.7.0/24}}
---
apiVersion: v1
kind: Service
metadata: {name: rccl}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: rccl}
---
apiVersion: batch/v1
kind: Job
metadata: {name: rccl}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    metadata:
      annotations:
        k8s.v1.cni.cncf.io/networks: rail0,rail1,rail2,rail3,rail4,rail5,rail6,rail7
    spec:
      subdomain: rccl
      restartPolicy: Never
      volumes:
      - {name: shm, emptyDir: {medium: Memory, sizeLimit: 32Gi}}
      containers:
      - name: all-reduce
        image: docker.io/rocm/pytorch:latest
        command:
        - torchrun
        - --nnodes=2
        - --nproc-per-node=8
        - --node-rank=$(JOB_COMPLETION_INDEX)
        - --master-addr=rccl-0.rccl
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
        - {name: NCCL_CROSS_NIC, value: "0"} # Keep each ring on one rail.
        securityContext:
          capabilities: {add: [IPC_LOCK]} # RDMA pins memory.
        volumeMounts:
        - {name: shm, mountPath: /dev/shm}
        resources:
          limits:
            amd.com/gpu: 8
            example.com/rail0: 1
            example.com/rail1: 1
            example.com/rail2: 1
            example.com/rail3: 1
            example.com/rail4: 1
            example.com/rail5: 1
            example.com/rail6: 1
            example.com/rail7: 1
