apiVersion: v1
kind: ServiceAccount
metadata:
  name: riser-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "riser.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: riser-agent
  labels:
    {{- include "riser.labels" . | nindent 4 }}
rules:
  - apiGroups: [riser.io]
    resources: [devicenodes]
    verbs: [get, list, watch]
  # The admission policy riser-agent narrows this to the agent's own node.
  - apiGroups: [riser.io]
    resources: [devicenodes/status]
    verbs: [patch]
  # For pools with api: DRA. The admission policy riser-agent-slices narrows the writes likewise.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  # For claims that name a network. The admission policy riser-agent-claims narrows the writes,
  # and since Kubernetes 1.36 the last rule does too.
  - apiGroups: [riser.io]
    resources: [devicenetworks]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [update]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    resourceNames: [devices.riser.io]
    verbs: ["associated-node:update"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: riser-agent
  labels:
    {{- include "riser.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: riser-agent
subjects:
  - kind: ServiceAccount
    name: riser-agent
    namespace: {{ .Release.Namespace | quote }}
