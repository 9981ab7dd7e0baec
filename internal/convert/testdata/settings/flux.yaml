apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: plugin, namespace: gpus}
spec:
  interval: 1h
  targetNamespace: gpus
  install: {crds: Create}
  chartRef: {kind: OCIRepository, name: charts}
  valuesFrom:
  - {kind: ConfigMap, name: values, valuesKey: common.yaml}
  - {kind: ConfigMap, name: values, valuesKey: root, targetPath: nvidiaDriverRoot}
  values: {nodeSelector: {rack: a}}
  postRenderers: [{kustomize: {images: [{name: plugin}]}}]
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata: {name: charts, namespace: gpus}
spec: {url: "oci://registry.example/nvidia-device-plugin", ref: {tag: 0.19.1}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: values, namespace: gpus}
data:
  root: /opt/nvidia
  common.yaml: |
    migStrategy: single
