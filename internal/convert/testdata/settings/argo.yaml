apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: gpus}
spec:
  project: default
  destination: {name: in-cluster, namespace: gpus}
  syncPolicy: {automated: {prune: true}}
  sources:
  - repoURL: https://charts.example
    chart: gpu-operator
    targetRevision: v25.3.2
    helm:
      releaseName: gpus
      valueFiles: [$values/gpus.yaml]
      valuesObject: {mig: {strategy: single}}
      parameters: [{name: driver.rdma.enabled, value: "true"}]
      fileParameters: [{name: a, path: b}]
