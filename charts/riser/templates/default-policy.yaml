{{- if .Values.defaultPolicy.enabled }}
# Advertises the GPUs that no other policy takes or excludes. It changes no device, so the operator gives
# it no finalizer, and it can go with the rest of the chart.
apiVersion: riser.io/v1alpha1
kind: DevicePolicy
metadata:
  name: riser-default
  labels:
    {{- include "riser.labels" . | nindent 4 }}
    riser.io/default-policy: "true"
spec:
  priority: -2147483648
  nodeSelector:
    {{- with .Values.agent.nodeSelector }}
    matchLabels:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    matchExpressions:
      - {key: nvidia.com/gpu.deploy.operands, operator: NotIn, values: ["false"]}
  {{- with .Values.defaultPolicy.hostPaths }}
  hostPaths:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  # Matching by driver leaves alone a card that someone has given to VFIO.
  pools:
    - resourceName: nvidia.com/gpu
      match: {kind: GPU, vendors: [nvidia], drivers: [nvidia]}
      minPerNode: 0
    - resourceName: amd.com/gpu
      match: {kind: GPU, vendors: [amd], drivers: [amdgpu]}
      minPerNode: 0
  # Of the policies that a change concerns, the most cautious counts. This one leaves it to the others.
  rollout: {maxUnavailable: 100%, drain: Evict, reboot: IfNeeded}
  # A node that is down must not fail `helm install --wait`.
  minReady: 0
{{- end }}
