images: {operator: operator}
supportedExtraNICs: ['nic: "8086 1234 1235"']
operator: {resourcePrefix: example.com, cniBinPath: /opt/cni/bin, admissionControllers: {enabled: true}, externalDrainer: {enabled: false}}
sriovOperatorConfig: {deploy: true, configDaemonNodeSelector: {nics: sriov}, disableDrain: true, logLevel: 2, featureGates: {parallelNicConfig: false}}
extraDeploy:
- apiVersion: sriovnetwork.openshift.io/v1
  kind: SriovNetworkNodePolicy
  metadata: {name: fast}
  spec:
    resourceName: fast
    priority: 10
    numVfs: 4
    mtu: 9000
    deviceType: netdevice
    isRdma: true
    needVhostNet: true
    excludeTopology: true
    externallyManaged: false
    linkType: eth
    eSwitchMode: legacy
    nodeSelector: {rack: a}
    nicSelector: {vendor: 15b3, deviceID: "1017", pfNames: [eth0], rootDevices: ["0000:04:00.0"]}
