# An NCCL all-reduce over two nodes with eight NVIDIA GPUs and eight RDMA NICs each, through DRA and without Multus.
# Each rail has its own pool and subnet. `riser inspect` shows the NICs' addresses on your nodes.
# Each rail needs a DHCP server, and the nodes need NRI and the CNI reference plugin dhcp with its daemon.
apiVersion: riser.io/v1alpha1
kind: DevicePolicy
metadata: {name: nccl-dra}
spec:
  pools:
  - {resourceName: nvidia.com/gpu, match: {kind: GPU, vendors: [nvidia]}, api: DRA}
  - {resourceName: example.com/rail0, match: {kind: NIC, addresses: ["0000:14:00.0"]}, sriov: {numVFs: 1, mtu: 9000}, rdma: true, api: DRA}
  - {resourceName: example.com/rail1, match: {kind: NIC, addresses: ["0000:24:00.0"]}, sriov: {numVFs: 1, mtu: 9000}, rdma: true, api: DRA}
  - {resourceName: example.com/rail2, match: {kind: NIC, addresses: ["0000:34:00.0"]}, sriov: {numVFs: 1, mtu: 9000}, rdma: true, api: DRA}
  - {resourceName: example.com/rail3, match: {kind: NIC, addresses: ["0000:44:00.0"]}, sriov: {numVFs: 1, mtu: 9000}, rdma: true, api: DRA}
  - {resourceName: example.com/rail4, match: {kind: NIC, addresses: ["0000:54:00.0"]}, sriov: {numVFs: 1, mtu: 9000}, rdma: true, api: DRA}
  - {resourceName: example.com/rail5, match: {kind: NIC, addresses: ["0000:64:00.0"]}, sriov: {numVFs: 1, mtu: 9000}, rdma: true, api: DRA}
  - {resourceName: example.com/rail6, match: {kind: NIC, addresses: ["0000:74:00.0"]}, sriov: {numVFs: 1, mtu: 9000}, rdma: true, api: DRA}
  - {resourceName: example.com/rail7, match: {kind: NIC, addresses: ["0000:84:00.0"]}, sriov: {numVFs: 1, mtu: 9000}, rdma: true, api: DRA}
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {name: rail0}
spec: {resourceName: example.com/rail0, ipam: {type: dhcp}}
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {name: rail1}
spec: {resourceName: example.com/rail1, ipam: {type: dhcp}}
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {name: rail2}
spec: {resourceName: example.com/rail2, ipam: {type: dhcp}}
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {name: rail3}
spec: {resourceName: example.com/rail3, ipam: {type: dhcp}}
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {name: rail4}
spec: {resourceName: example.com/rail4, ipam: {type: dhcp}}
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {name: rail5}
spec: {resourceName: example.com/rail5, ipam: {type: dhcp}}
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {name: rail6}
spec: {resourceName: example.com/rail6, ipam: {type: dhcp}}
---
apiVersion: riser.io/v1alpha1
kind: DeviceNetwork
metadata: {name: rail7}
spec: {resourceName: example.com/rail7, ipam: {type: dhcp}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: eight-rails}
spec:
  spec:
    devices:
      requests:
      - {name: rail0, exactly: {deviceClassName: rail0.example.com}}
      - {name: gpu0, exactly: {deviceClassName: gpu.nvidia.com}}
      - {name: rail1, exactly: {deviceClassName: rail1.example.com}}
      - {name: gpu1, exactly: {deviceClassName: gpu.nvidia.com}}
      - {name: rail2, exactly: {deviceClassName: rail2.example.com}}
      - {name: gpu2, exactly: {deviceClassName: gpu.nvidia.com}}
      - {name: rail3, exactly: {deviceClassName: rail3.example.com}}
      - {name: gpu3, exactly: {deviceClassName: gpu.nvidia.com}}
      - {name: rail4, exactly: {deviceClassName: rail4.example.com}}
      - {name: gpu4, exactly: {deviceClassName: gpu.nvidia.com}}
      - {name: rail5, exactly: {deviceClassName: rail5.example.com}}
      - {name: gpu5, exactly: {deviceClassName: gpu.nvidia.com}}
      - {name: rail6, exactly: {deviceClassName: rail6.example.com}}
      - {name: gpu6, exactly: {deviceClassName: gpu.nvidia.com}}
      - {name: rail7, exactly: {deviceClassName: rail7.example.com}}
      - {name: gpu7, exactly: {deviceClassName: gpu.nvidia.com}}
      # A pod waits until it can have each GPU with the NIC of its PCIe root. For a smaller pod, leave out rails.
      constraints:
      - {requests: [rail0, gpu0], matchAttribute: resource.kubernetes.io/pcieRoot}
      - {requests: [rail1, gpu1], matchAttribute: resource.kubernetes.io/pcieRoot}
      - {requests: [rail2, gpu2], matchAttribute: resource.kubernetes.io/pcieRoot}
      - {requests: [rail3, gpu3], matchAttribute: resource.kubernetes.io/pcieRoot}
      - {requests: [rail4, gpu4], matchAttribute: resource.kubernetes.io/pcieRoot}
      - {requests: [rail5, gpu5], matchAttribute: resource.kubernetes.io/pcieRoot}
      - {requests: [rail6, gpu6], matchAttribute: resource.kubernetes.io/pcieRoot}
      - {requests: [rail7, gpu7], matchAttribute: resource.kubernetes.io/pcieRoot}
      config:
      - requests: [rail0]
        opaque: {driver: devices.riser.io, parameters: {apiVersion: riser.io/v1alpha1, kind: NetworkConfig, network: rail0, interfaceName: rail0}}
      - requests: [rail1]
        opaque: {driver: devices.riser.io, parameters: {apiVersion: riser.io/v1alpha1, kind: NetworkConfig, network: rail1, interfaceName: rail1}}
      - requests: [rail2]
        opaque: {driver: devices.riser.io, parameters: {apiVersion: riser.io/v1alpha1, kind: NetworkConfig, network: rail2, interfaceName: rail2}}
      - requests: [rail3]
        opaque: {driver: devices.riser.io, parameters: {apiVersion: riser.io/v1alpha1, kind: NetworkConfig, network: rail3, interfaceName: rail3}}
      - requests: [rail4]
        opaque: {driver: devices.riser.io, parameters: {apiVersion: riser.io/v1alpha1, kind: NetworkConfig, network: rail4, interfaceName: rail4}}
      - requests: [rail5]
        opaque: {driver: devices.riser.io, parameters: {apiVersion: riser.io/v1alpha1, kind: NetworkConfig, network: rail5, interfaceName: rail5}}
      - requests: [rail6]
        opaque: {driver: devices.riser.io, parameters: {apiVersion: riser.io/v1alpha1, kind: NetworkConfig, network: rail6, interfaceName: rail6}}
      - requests: [rail7]
        opaque: {driver: devices.riser.io, parameters: {apiVersion: riser.io/v1alpha1, kind: NetworkConfig, network: rail7, interfaceName: rail7}}
---
apiVersion: v1
kind: Service
metadata: {name: nccl-dra}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: nccl-dra}
---
apiVersion: batch/v1
kind: Job
metadata: {name: nccl-dra}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: nccl-dra
      restartPolicy: Never
      resourceClaims:
      - {name: rails, resourceClaimTemplateName: eight-rails}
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
        - --master-addr=nccl-dra-0.nccl-dra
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
          claims: [{name: rails}]
