image:
  # Where you pushed the image that `make image` builds.
  repository: riser.io/riser
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# Secrets in the release's namespace, as a list of {name: ...}.
imagePullSecrets: []

operator:
  # One replica leads; the others stand by.
  replicas: 1
  priorityClassName: system-cluster-critical
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  # Riser's own taints are always tolerated, besides these.
  tolerations:
    - key: node-role.kubernetes.io/control-plane
      operator: Exists
      effect: NoSchedule
  resources:
    requests:
      cpu: 50m
      memory: 128Mi
    limits:
      memory: 512Mi

agent:
  # The kubelet's --root-dir on the nodes.
  kubeletDir: /var/lib/kubelet
  # A node without an agent never becomes Ready, so policies must not select it.
  nodeSelector:
    kubernetes.io/os: linux
  # How many agents restart at once in an upgrade. A restart disturbs no running pod.
  maxUnavailable: 10%
  resources:
    requests:
      cpu: 10m
      memory: 80Mi

defaultPolicy:
  # Advertise nvidia.com/gpu and amd.com/gpu for the GPUs that have a driver, and that no other policy takes.
  enabled: true
  # Where NVIDIA's driver is on the nodes, as in a DevicePolicy.
  hostPaths: {}

metrics:
  enabled: true
  # Serve over HTTPS, and only to those who have the ClusterRole riser-metrics-reader.
  authenticate: true
  # The agents serve on the nodes' own addresses.
  agentPort: 9402
  # These two need the Prometheus Operator.
  serviceMonitor: {enabled: false, labels: {}}
  rules: {enabled: false, labels: {}}
  # A ConfigMap, with the label by which Grafana's sidecar finds it.
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}

criticalPodsQuota:
  # GKE admits pods of the system priority classes only to a namespace that has a quota for them.
  enabled: false

webhook:
  # Add the resource requests that a pod's Multus annotation implies.
  enabled: true
  # While the operator is down, Fail refuses the pods on networks of Riser's pools, and Ignore admits them as they are.
  failurePolicy: Fail
  # Where the API server calls the operator's /pods, if it cannot reach Services.
  url: ""
  # The operator's port for it. The control plane must be able to reach that port on pods.
  port: 9443
  # Multus's own multusNamespace, where it looks for a pod's default network.
  multusNamespace: kube-system

cni:
  # Install sriov-cni, ib-sriov-cni and rdma-cni, from their makers' images, on the nodes that have a NIC pool.
  enabled: false
  # Where they go. The agent looks here first for the plugins of a network that a claim names.
  binDir: /opt/cni/bin
  # An empty one is left out.
  images:
    sriov: ghcr.io/k8snetworkplumbingwg/sriov-cni:v2.9.0
    infiniBand: ghcr.io/k8snetworkplumbingwg/ib-sriov-cni:v1.2.1
    rdma: ghcr.io/k8snetworkplumbingwg/rdma-cni:v1.6.0

vmNodePools:
  # Where VMNodePools work, and so where the operator may make VMs and read Secrets. "*" is everywhere.
  namespaces: []

runtimeClass:
  # Create the RuntimeClass "nvidia", for manifests that name it.
  enabled: false
  # The runtime's default handler: runc in containerd, and crun in CRI-O.
  handler: runc

dcgmExporter:
  # Run NVIDIA's exporter of GPU metrics, on port 9400, where NVIDIA GPUs are in pools.
  enabled: false
  image: nvcr.io/nvidia/k8s/dcgm-exporter:4.6.0-4.8.3-distroless
  # The pools whose metrics name their pods, besides nvidia.com/gpu and nvidia.com/mig-*.
  resourceNames: [nvidia.com/gpu.shared]
  config:
    # The counters to export, as the exporter's CSV. If this is empty, the image's own list applies.
    data: ""
  resources:
    requests:
      cpu: 50m
      memory: 256Mi
