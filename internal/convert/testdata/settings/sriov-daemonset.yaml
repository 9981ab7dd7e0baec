apiVersion: apps/v1
kind: DaemonSet
metadata: {name: plugin}
spec:
  template:
    spec:
      nodeSelector: {nics: sriov}
      containers:
      - {image: sriov-network-device-plugin, args: [--resource-prefix=example.com, --log-level=10]}
      volumes: [{configMap: {name: sriovdp-config}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: sriovdp-config}
data:
  config.json: |
    {"resourceList": [{"resourceName": "fast", "deviceType": "netDevice", "excludeTopology": true, "additionalInfo": {"a": {"b": "c"}},
      "selectors": {"vendors": ["15b3"], "devices": ["1018"], "drivers": ["mlx5_core"], "pfNames": ["eth0#1-2"], "rootDevices": ["0000:04:00.0"],
        "linkTypes": ["ether"], "isRdma": true, "needVhostNet": true}}]}
