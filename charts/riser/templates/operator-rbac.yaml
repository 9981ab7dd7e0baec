apiVersion: v1
kind: ServiceAccount
metadata:
  name: riser-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "riser.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: riser-operator
  labels:
    {{- include "riser.labels" . | nindent 4 }}
rules:
  # Patches add and remove the finalizer.
  - apiGroups: [riser.io]
    resources: [devicepolicies]
    verbs: [list, watch, patch]
  - apiGroups: [riser.io]
    resources: [devicenodes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [riser.io]
    resources: [devicenetworks]
    verbs: [list, watch]
  # Patches add and remove the finalizer.
  - apiGroups: [riser.io]
    resources: [vmnodepools]
    verbs: [get, list, watch, patch]
  - apiGroups: [riser.io]
    resources: [devicepolicies/status, devicenodes/status, devicenetworks/status, vmnodepools/status]
    verbs: [patch]
  # Patches set Riser's labels and taints.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # Patches remove withdrawn resource names, and set the condition DevicesUnhealthy.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # A drain lists the pods of one node, and evicts those that hold a device.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # Pools with api: DRA.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list, watch, create, update, delete]
  # The webhook counts the units that a pod's own claims ask for.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [get]
  # To notice when KubeVirt, Multus, KMM or the Machine Config Operator is installed.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [k8s.cni.cncf.io]
    resources: [network-attachment-definitions]
    verbs: [get, list, watch, create, update]
  # The allow-list, and the VMs that a first entry in it could lock out.
  - apiGroups: [kubevirt.io]
    resources: [kubevirts]
    verbs: [list, watch, patch]
  - apiGroups: [hco.kubevirt.io]
    resources: [hyperconvergeds]
    verbs: [list, watch, patch]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines, virtualmachineinstances]
    verbs: [list, watch]
  # The webhook's certificate, and the networks for which it must answer.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [riser-webhook]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: riser-operator
  labels:
    {{- include "riser.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: riser-operator
subjects:
  - kind: ServiceAccount
    name: riser-operator
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: riser-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "riser.labels" . | nindent 4 }}
rules:
  # The agents' pods are watched. Those of health.test are also made and removed.
  - apiGroups: [""]
    resources: [pods]
    verbs: [watch, create, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [riser-webhook]
    verbs: [get, update, create, patch]
  # Leader election.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [riser-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: riser-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "riser.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: riser-operator
subjects:
  - kind: ServiceAccount
    name: riser-operator
    namespace: {{ .Release.Namespace | quote }}
