# Four virtual functions on the first port of an Intel X710, bound to VFIO for DPDK.
apiVersion: riser.io/v1alpha1
kind: DevicePolicy
metadata:
  name: dpdk-intel
spec:
  pools:
  - resourceName: example.com/dpdk-intel
    match:
      kind: NIC
      vendors: [intel]
      interfaces: [ens1f0]
    sriov:
      numVFs: 4
    mode: VFIO
