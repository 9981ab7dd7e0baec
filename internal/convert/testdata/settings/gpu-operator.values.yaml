platform: {openshift: true}
nfd: {enabled: true}
node-feature-discovery: {gc: {enable: true}}
psa: {enabled: true}
cdi: {enabled: true, default: true}
hostPaths: {rootFS: /host, driverInstallDir: /opt/driver, kubeletRootDir: /var/lib/kubelet}
daemonsets: {priorityClassName: high}
validator: {plugin: {env: [{name: WITH_WORKLOAD, value: "true"}]}}
operator: {runtimeClass: nvidia, defaultRuntime: containerd, upgradeCRD: true, version: v1, nodeSelector: {role: infra}}
sandboxWorkloads: {enabled: false, defaultWorkload: container, mode: kubevirt}
mig: {strategy: mixed}
clusterPolicy: {deployCR: true}
gpuCluster: {deployCR: false}
driver:
  enabled: true
  nvidiaDriverCRD: {enabled: false, driverType: gpu}
  repository: registry.example/nvidia
  image: driver
  version: 580.95.05
  usePrecompiled: false
  kernelModuleType: open
  imagePullSecrets: [pull]
  imagePullPolicy: Always
  rdma: {enabled: true, useHostMofed: true}
  env: [{name: HTTPS_PROXY, value: "http://proxy.example"}]
  args: [--fast]
  secretEnv: variables
  repoConfig: {configMapName: mirror}
  certConfig: {name: authority}
  licensingConfig: {secretName: licence, nlsEnabled: true}
  virtualTopology: {config: topology}
  kernelModuleConfig: {name: modules}
  manager: {env: [{name: ENABLE_AUTO_DRAIN, value: "true"}]}
  upgradePolicy:
    autoUpgrade: true
    maxParallelUpgrades: 0
    maxUnavailable: 2
    waitForCompletion: {timeoutSeconds: 10}
    gpuPodDeletion: {force: true, deleteEmptyDir: true, timeoutSeconds: 10}
    drain: {enable: false, timeoutSeconds: 10}
gds: {enabled: true, repository: registry.example, image: fs, version: 2.26.6}
gdrcopy: {enabled: true, version: v2.5.1, args: [--fast]}
toolkit: {enabled: true, installDir: /opt/toolkit}
gfd: {enabled: true}
dcgm: {enabled: false}
dcgmExporter: {enabled: false}
vgpuManager: {enabled: true}
vfioManager: {enabled: true}
kataManager: {enabled: false}
migManager:
  enabled: true
  env: [{name: WITH_REBOOT, value: "false"}]
  gpuClientsConfig: {name: clients}
  config:
    create: true
    name: layouts
    default: halves
    data:
      config.yaml: |
        version: v1
        mig-configs:
          halves:
          - {devices: [0], device-filter: ["0x233010DE"], mig-enabled: true, mig-devices: {3g.40gb: 2}}
devicePlugin:
  enabled: true
  version: v0.18.0
  args: [--mofed-enabled=false]
  env: [{name: DEVICE_LIST_STRATEGY, value: envvar}]
  mps: {root: /run/mps}
  config:
    create: true
    name: plugin
    default: any
    data:
      any: |
        version: v1
        flags: {migStrategy: none}
        sharing:
          timeSlicing:
            renameByDefault: true
            failRequestsGreaterThanOne: false
            resources: [{name: nvidia.com/gpu, replicas: 2, rename: other}]
extraObjects:
- {apiVersion: v1, kind: ConfigMap, metadata: {name: modules}, data: {nvidia.conf: NVreg_A=1}}
