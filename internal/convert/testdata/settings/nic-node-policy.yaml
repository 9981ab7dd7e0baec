apiVersion: mellanox.com/v1alpha1
kind: NicNodePolicy
metadata: {name: nics}
spec:
  nodeSelector: {rack: a}
  sriovDevicePlugin:
    config: |
      {"resourceList": [{"resourceName": "fast", "selectors": {"pciAddresses": ["0000:04:00.2"]}}]}
