apiVersion: nvidia.com/v1alpha1
kind: NVIDIADriver
metadata: {name: drivers}
spec:
  default: true
  driverType: gpu
  repository: registry.example
  image: driver
  version: 580.95.05
  useOpenKernelModules: true
  nodeSelector: {pool: gpus}
  repoConfig: {name: mirror}
  licensingConfig: {name: licence}
  virtualTopologyConfig: {name: topology}
  gds: {enabled: true, version: 2.26.6}
  upgradePolicy: {autoUpgrade: true, drain: {enable: true, force: true, deleteEmptyDir: true}}
