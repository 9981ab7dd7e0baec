apiVersion: sriovnetwork.openshift.io/v1
kind: SriovNetworkNodePolicy
metadata: {name: fast}
spec: {resourceName: fast, numVfs: 4, isRdma: true, vdpaType: virtio, nicSelector: {pfNames: [eth0]}, nodeSelector: {rack: a}}
---
apiVersion: sriovnetwork.openshift.io/v1
kind: SriovNetworkPoolConfig
metadata: {name: rack}
spec: {maxUnavailable: 2, rdmaMode: shared, nodeSelector: {matchLabels: {rack: a}}}
---
apiVersion: sriovnetwork.openshift.io/v1
kind: SriovNetwork
metadata: {name: fast}
spec:
  resourceName: fast
  networkNamespace: jobs
  vlan: 10
  vlanQoS: 1
  vlanProto: 802.1q
  spoofChk: "on"
  trust: "on"
  linkState: auto
  minTxRate: 10
  maxTxRate: 20
  logLevel: debug
  capabilities: '{"mac": true}'
  ipam: '{"type": "static"}'
  metaPlugins: '{"type": "tuning"}'
---
apiVersion: sriovnetwork.openshift.io/v1
kind: SriovIBNetwork
metadata: {name: fabric}
spec:
  resourceName: fast
  networkNamespace: jobs
  linkState: auto
  capabilities: '{"mac": true}'
  ipam: '{"type": "static"}'
  metaPlugins: '{"type": "tuning"}'
