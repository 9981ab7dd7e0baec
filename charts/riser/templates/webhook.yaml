{{- if .Values.webhook.enabled }}
# The operator fills in the certificate, here and in the configuration below.
apiVersion: v1
kind: Secret
metadata:
  name: riser-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "riser.labels" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: riser-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "riser.labels" . | nindent 4 }}
spec:
  selector:
    app.kubernetes.io/name: riser
    app.kubernetes.io/component: operator
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: riser-webhook
  labels:
    {{- include "riser.labels" . | nindent 4 }}
  annotations:
    riser.io/failure-policy: {{ .Values.webhook.failurePolicy }}
webhooks:
  # This entry lets every pod through an outage. Unless that annotation is Ignore, the operator
  # adds copies that do not, for the pods on Riser's own networks.
  - name: networks.riser.io
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 5
    failurePolicy: Ignore
    reinvocationPolicy: IfNeeded
    clientConfig:
      {{- if .Values.webhook.url }}
      url: {{ .Values.webhook.url | quote }}
      {{- else }}
      service: {namespace: {{ .Release.Namespace | quote }}, name: riser-webhook, path: /pods}
      {{- end }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: has-networks
        expression: >-
          ["k8s.v1.cni.cncf.io/networks", "v1.multus-cni.io/default-network"].exists(name, object.metadata.?annotations[?name].orValue("") != "")
{{- end }}
