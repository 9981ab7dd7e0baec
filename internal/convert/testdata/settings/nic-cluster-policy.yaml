apiVersion: mellanox.com/v1alpha1
kind: NicClusterPolicy
metadata: {name: nics}
spec:
  ofedDriver: {version: "25.04"}
  rdmaSharedDevicePlugin: {version: v1}
  ibKubernetes: {version: v1}
  nvIpam: {version: v1}
  secondaryNetwork: {multus: {version: v4}}
  tolerations: [{operator: Exists}]
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
      - matchExpressions: [{key: rack, operator: In, values: [a]}]
  sriovDevicePlugin:
    version: v3
    useCdi: true
    config: |
      {"resourceList": [{"resourcePrefix": "example.com", "resourceName": "fast", "selectors": {"pciAddresses": ["0000:04:00.2"]}}]}
