apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata: {name: gpus}
spec:
  repo: https://charts.example
  chart: gpu-operator
  version: v25.3.2
  set: {driver.rdma.enabled: "true"}
  valuesContent: |
    mig: {strategy: single}
