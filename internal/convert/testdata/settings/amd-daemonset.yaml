apiVersion: apps/v1
kind: DaemonSet
metadata: {name: plugin}
spec:
  template:
    spec:
      nodeSelector: {pool: gpus}
      containers:
      - {image: rocm/k8s-device-plugin, args: [-resource_naming_strategy=single, -pulse=2]}
