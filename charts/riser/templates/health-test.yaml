# The account of the pods of health.test. It has no rights and no token, and gives them the chart's pull secrets.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: riser-health-test
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "riser.labels" . | nindent 4 }}
automountServiceAccountToken: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
