nfd: {enabled: true}
operator: {tag: v1}
deployCR: true
sriovNetworkOperator: {enabled: false}
sriov-network-operator: {operator: {resourcePrefix: example.com}}
ofedDriver: {deploy: true, version: "24.07"}
rdmaSharedDevicePlugin: {deploy: false}
secondaryNetwork: {deploy: true, multus: {deploy: true}}
nvIpam: {deploy: false}
sriovDevicePlugin:
  deploy: true
  useCdi: true
  resources: [{name: hostdev, vendors: [15b3], devices: [101e], linkTypes: [ether]}]
