migStrategy: single
nvidiaDriverRoot: /opt/nvidia
nvidiaDevRoot: /
gdsEnabled: true
gdrcopyEnabled: true
mofedEnabled: false
deviceDiscoveryStrategy: nvml
compatWithCPUManager: true
failOnInitError: true
deviceListStrategy: envvar
deviceIDStrategy: uuid
runtimeClassName: nvidia
image: {tag: v0.18.0}
tolerations: [{operator: Exists}]
gfd: {enabled: true}
mps: {root: /run/mps}
devicePlugin: {enabled: true}
nodeSelector: {pool: gpus}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
      - matchExpressions: [{key: rack, operator: In, values: [a]}]
config:
  fallbackStrategies: [single]
  map:
    any: |
      version: v1
      flags: {plugin: {passDeviceSpecs: true, sharedDevicesAllocationPolicy: distributed}}
      imex: {channelIDs: [0], required: true}
      sharing:
        mps:
          renameByDefault: false
          failRequestsGreaterThanOne: true
          resources: [{name: nvidia.com/gpu, replicas: 4}]
