apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: systemd
enableServer: false
healthzPort: 0
makeIPTablesUtilChains: false
hairpinMode: none
resolvConf: ""
failSwapOn: false
# An image that was collected could not be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 50Mi}
nodeStatusUpdateFrequency: 3s
featureGates: {ResourceHealthStatus: true}
