apiVersion: hypershift.openshift.io/v1beta1
kind: NodePool
metadata: {name: workers, namespace: clusters}
spec:
  clusterName: tenant
  replicas: 3
  arch: amd64
  nodeDrainTimeout: 5m
  release: {image: release}
  management: {autoRepair: true, upgradeType: Replace, replace: {strategy: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 2}}}
  platform:
    type: KubeVirt
    kubevirt:
      attachDefaultNetwork: true
      networkInterfaceMultiqueue: Enable
      nodeSelector: {pool: vms}
      additionalNetworks: [{name: infra/storage}]
      hostDevices: [{deviceName: amd.com/gpu, count: 2}]
      compute: {cores: 8, memory: 32Gi, qosClass: Guaranteed}
      rootVolume: {type: Persistent, persistent: {size: 64Gi, storageClass: fast}, diskImage: {containerDiskImage: "registry.example/node:1"}}
