kmm: {enabled: true}
installdefaultNFDRule: true
controllerManager: {replicas: 1}
global: {proxy: {env: {HTTP_PROXY: "http://proxy.example"}}}
crds: {defaultCR: {install: true, upgrade: true}}
deviceConfig:
  spec:
    selector: {pool: gpus}
    commonConfig: {initContainerImage: busybox}
    driver:
      enable: true
      driverType: container
      blacklist: true
      version: "7.0"
      image: registry.example/amdgpu
      amdgpuInstallerRepoURL: https://mirror.example/amd
      imageRegistrySecret: {name: pull}
      imageRegistryTLS: {insecure: true}
      imageSign: {keySecret: {name: key}, certSecret: {name: cert}}
      kernelModuleConfig: {parameters: [a=1], loadArgs: [-v]}
      upgradePolicy:
        enable: true
        maxParallelUpgrades: 0
        maxUnavailableNodes: 2
        rebootRequired: false
        nodeDrainPolicy: {force: true, timeoutSeconds: 10, gracePeriodSeconds: -1}
    devicePlugin:
      enableDevicePlugin: true
      enableNodeLabeller: true
      devicePluginImage: plugin
      devicePluginArguments: {resource_naming_strategy: single}
      nodeLabellerArguments: [firmware]
      kubeletSocketPath: /var/lib/kubelet/device-plugins
    draDriver: {enable: false}
    metricsExporter: {enable: true, port: 5000}
    testRunner: {enable: false}
    configManager: {enable: false}
    remediationWorkflow: {enable: false}
