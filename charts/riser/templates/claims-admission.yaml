# Before Kubernetes 1.36, the right to write a claim's status covers every node's claims, and their allocations.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: riser-agent-claims
  labels:
    {{- include "riser.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [resourceclaims/status]
  matchConditions:
    - name: agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:riser-agent"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    # For the new claim and the old, the entries that are not the agent's. Riser names a node's pool after the node.
    - name: others
      expression: >-
        [object, oldObject].map(claim, claim.?status.?devices.orValue([]).filter(entry,
        entry.driver != "devices.riser.io" || entry.pool != variables.node))
  validations:
    - expression: >-
        variables.others[0] == variables.others[1] &&
        object.?status.?allocation.orValue({}) == oldObject.?status.?allocation.orValue({}) &&
        object.?status.?reservedFor.orValue([]) == oldObject.?status.?reservedFor.orValue([])
      message: in a claim's status, an agent may write only the entries of Riser's devices on its own node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: riser-agent-claims
  labels:
    {{- include "riser.labels" . | nindent 4 }}
spec:
  policyName: riser-agent-claims
  validationActions: [Deny]
---
# An interface can be in only one pod, and the kubelet does not ask the agent about a second. So that pod is not scheduled.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: riser-network-claims
  labels:
    {{- include "riser.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [resourceclaims/status]
  matchConditions:
    - name: names-a-network
      expression: object.?status.?allocation.?devices.?config.orValue([]).exists(entry, entry.?opaque.?driver.orValue("") == "devices.riser.io")
  variables:
    - name: pods
      expression: size(object.status.?reservedFor.orValue([]))
  validations:
    - expression: variables.pods <= 1 || variables.pods <= size(oldObject.?status.?reservedFor.orValue([]))
      message: a claim that names a network serves one pod at a time; give each pod its own, through a ResourceClaimTemplate
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: riser-network-claims
  labels:
    {{- include "riser.labels" . | nindent 4 }}
spec:
  policyName: riser-network-claims
  validationActions: [Deny]
