# The operator records the slots that it has granted in a ConfigMap, which exists only while there are any.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: riser-slots
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "riser.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [riser-slots]
    verbs: [get, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: riser-slots
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "riser.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: riser-slots
subjects:
  - kind: ServiceAccount
    name: riser-operator
    namespace: {{ .Release.Namespace | quote }}
