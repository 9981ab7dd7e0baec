{{- with .Values.vmNodePools.namespaces }}
# What the operator needs in a namespace that has VMNodePools.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: riser-vm-node-pools
  labels:
    {{- include "riser.labels" $ | nindent 4 }}
rules:
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines]
    verbs: [create, patch, delete]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances]
    verbs: [delete]
  # The bootstrap data, and the tenant's kubeconfig. Data under the key value is copied for KubeVirt.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, update]
---
# A foreground deletion has the garbage collector delete a pool's VMs at once, whatever the pool's
# finalizer. Its user differs between clusters, but unlike kubectl and Riser it sets preconditions.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: riser-pool-vms
  labels:
    {{- include "riser.labels" $ | nindent 4 }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: riser.io/v1alpha1, kind: VMNodePool}
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: riser.io/vm-node-pool, operator: Exists}]
    resourceRules:
      - {apiGroups: [kubevirt.io], apiVersions: ["*"], operations: [DELETE], resources: [virtualmachines]}
  matchConditions:
    - name: by-the-garbage-collector
      expression: has(request.options.preconditions)
    - name: of-this-pool
      expression: oldObject.metadata.?ownerReferences.orValue([]).exists(owner, owner.uid == params.metadata.uid)
  validations:
    - expression: '!has(params.spec.tenant) || !("riser.io/drain" in params.metadata.?finalizers.orValue([]))'
      reason: Forbidden
      messageExpression: >-
        "The VMNodePool " + params.metadata.name + " deletes this VM itself, once its Node is drained."
---
# The deletion of a namespace stops its VMs at once, and takes away the Secret that a drain needs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: riser-pool-namespaces
  labels:
    {{- include "riser.labels" $ | nindent 4 }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: riser.io/v1alpha1, kind: VMNodePool}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [namespaces]}
  validations:
    - expression: '!has(params.spec.tenant) || params.?status.?replicas.orValue(0) == 0'
      reason: Forbidden
      messageExpression: >-
        "Deleting the namespace would stop the VMs of VMNodePool " + params.metadata.name + " without a drain. " +
        "First run 'kubectl delete vmnodepool -n " + params.metadata.namespace + " " + params.metadata.name + "'."
---
# RBAC cannot say "only the Secrets that it has made", so this policy does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: riser-pool-secrets
  labels:
    {{- include "riser.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [secrets]}
  matchConditions:
    - name: operator
      expression: request.userInfo.username == "system:serviceaccount:{{ $.Release.Namespace }}:riser-operator"
    - name: not-for-its-webhook
      expression: request.namespace != "{{ $.Release.Namespace }}" || object.metadata.name != "riser-webhook"
  validations:
    - expression: >-
        [object, oldObject].all(secret, secret == null || secret.type == "Opaque" &&
        secret.metadata.?ownerReferences.orValue([]).exists(owner, owner.apiVersion.startsWith("riser.io/") &&
        owner.kind == "VMNodePool" && secret.metadata.name == owner.name + "-riser-userdata"))
      reason: Forbidden
      message: the operator may write no Secret but a VMNodePool's own copy of its bootstrap data
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: riser-pool-secrets
  labels:
    {{- include "riser.labels" $ | nindent 4 }}
spec:
  policyName: riser-pool-secrets
  validationActions: [Deny]
{{- range list "riser-pool-vms" "riser-pool-namespaces" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels:
    {{- include "riser.labels" $ | nindent 4 }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
  # Each pool in the request's namespace has a say.
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
{{- end }}
{{- range . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ eq . "*" | ternary "ClusterRoleBinding" "RoleBinding" }}
metadata:
  name: riser-vm-node-pools
  {{- if ne . "*" }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "riser.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: riser-vm-node-pools
subjects:
  - kind: ServiceAccount
    name: riser-operator
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
