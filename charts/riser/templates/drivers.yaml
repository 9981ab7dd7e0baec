# What the operator needs in order to install GPU drivers. The DaemonSets and Modules that it makes
# are no part of the release, and their pods need nothing that goes with it, so that a retained
# driver outlives an uninstall.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: riser-drivers
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "riser.labels" . | nindent 4 }}
rules:
  # Pods that pull a driver's image before its node is drained.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [kmm.sigs.x-k8s.io]
    resources: [modules]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [kmm.sigs.x-k8s.io]
    resources: [moduleimagesconfigs]
    verbs: [list, watch]
  {{- if include "riser.openshift" . }}
  # To tell a build that a drain has ended from one that has failed.
  - apiGroups: [build.openshift.io]
    resources: [builds]
    verbs: [list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: riser-drivers
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "riser.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: riser-drivers
subjects:
  - kind: ServiceAccount
    name: riser-operator
    namespace: {{ .Release.Namespace | quote }}
{{- range list "amdgpu-ubuntu" "amdgpu-rhcos" "gim-ubuntu" "gim-rhcos" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: riser-{{ . }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "riser.labels" $ | nindent 4 }}
data:
  dockerfile: |
    {{- $.Files.Get (printf "files/%s.Dockerfile" .) | trim | nindent 4 }}
{{- end }}
