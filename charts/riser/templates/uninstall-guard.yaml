{{- /* An admission policy and its binding, up to what it matches, from a list of the root, its name and the end of its message. */}}
{{- define "riser.uninstallGuard" -}}
{{- $root := index . 0 -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ index . 1 }}
  labels:
    {{- include "riser.labels" $root | nindent 4 }}
spec:
  policyName: {{ index . 1 }}
  validationActions: [Deny]
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ index . 1 }}
  labels:
    {{- include "riser.labels" $root | nindent 4 }}
spec:
  paramKind:
    apiVersion: riser.io/v1alpha1
    kind: DevicePolicy
  validations:
    # The default policy has nothing to restore, unless it was edited and so got a finalizer.
    - expression: >-
        params.metadata.?labels[?"riser.io/default-policy"].orValue("") == "true" &&
        !("riser.io/restore" in params.metadata.?finalizers.orValue([]))
      reason: Forbidden
      messageExpression: >-
        "Riser cannot be uninstalled while DevicePolicy " + params.metadata.name + " exists. " +
        "Run 'kubectl delete devicepolicies --all', which restores the nodes, and uninstall again. " +
        "To leave the hardware as it is, first set spec.deletionPolicy to Retain.{{ index . 2 }}"
{{- end }}
# Without the operator, nothing would restore a policy's nodes or remove its finalizer. Helm
# creates the ConfigMap below before it deletes anything, and the admission policy refuses it
# once for each DevicePolicy. So the check needs no Job, and Helm prints its message.
{{ include "riser.uninstallGuard" (list . "riser-uninstall" "") }}
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps], resourceNames: [riser-uninstall]}
---
# Helm records the release as uninstalling before it runs a hook, and never upgrades one that is.
# It carries on if that write is refused, so the hook's refusal then leaves the release deployed.
{{ include "riser.uninstallGuard" (list . "riser-uninstall-record" "") }}
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
    objectSelector:
      matchLabels: {owner: helm, name: {{ .Release.Name | quote }}, status: uninstalling}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets, configmaps]}
  matchConditions:
    - name: begins-to-uninstall
      expression: oldObject.metadata.?labels.?status.orValue("") != "uninstalling"
---
# kubectl runs no hook, so it is refused each thing that restoring the nodes needs.
{{ include "riser.uninstallGuard" (list . "riser-delete" " If kubectl has deleted other parts of Riser, apply them again first.") }}
  # Once the CRDs are gone there is nothing to guard.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [namespaces], resourceNames: [{{ .Release.Namespace | quote }}]}
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [customresourcedefinitions]
        resourceNames: [devicepolicies.riser.io, devicenodes.riser.io, devicenetworks.riser.io, vmnodepools.riser.io]
      - apiGroups: ["", apps, rbac.authorization.k8s.io]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [serviceaccounts, deployments, daemonsets, roles, rolebindings, clusterroles, clusterrolebindings]
        resourceNames: [riser-operator, riser-agent, riser-drivers]
  matchConditions:
    # Helm has the hook, and --no-hooks must not stop half way.
    - name: not-helms
      expression: '!oldObject.metadata.?annotations[?"meta.helm.sh/release-name"].hasValue()'
    - name: of-this-installation
      expression: oldObject.metadata.?namespace.orValue("") in ["", {{ .Release.Namespace | quote }}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: riser-uninstall
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "riser.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
