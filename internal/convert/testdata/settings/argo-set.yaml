apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: gpus}
spec:
  generators: [{clusters: {}}]
  template:
    spec:
      source:
        chart: nvidia-device-plugin
        targetRevision: 0.19.1
        helm:
          values: |
            nodeSelector: {rack: a}
