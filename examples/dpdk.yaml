# Eight virtual functions on the second port of a ConnectX-5, split between two pools: half are
# plain interfaces, and half are for DPDK. DPDK drives Mellanox cards through the kernel's driver
# and its RDMA files. For other cards, see dpdk-intel.yaml.
apiVersion: riser.io/v1alpha1
kind: DevicePolicy
metadata:
  name: dpdk
spec:
  pools:
  - resourceName: example.com/netdev
    match:
      kind: NIC
      interfaces: [enp4s0f1np1]
    sriov:
      numVFs: 8
      vfs: "0-3"
  - resourceName: example.com/dpdk
    match:
      kind: NIC
      interfaces: [enp4s0f1np1]
    sriov:
      numVFs: 8
      vfs: "4-7"
    rdma: true
