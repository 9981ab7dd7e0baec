apiVersion: apps/v1
kind: Deployment
metadata:
  name: riser-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "riser.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: riser
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        {{- include "riser.labels" . | nindent 8 }}
        app.kubernetes.io/component: operator
    spec:
      serviceAccountName: riser-operator
      {{- with .Values.operator.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.operator.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.operator.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        # Only the operator lifts these, so it must be able to start where every node has one.
        - {key: riser.io/not-ready, operator: Exists}
        - {key: startup-taint.cluster-autoscaler.kubernetes.io/riser-not-ready, operator: Exists}
        - {key: riser.io/changing, operator: Exists}
        {{- with .Values.operator.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        {{- if not (include "riser.openshift" .) }}
        runAsUser: 65532
        runAsGroup: 65532
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          {{- include "riser.image" . | nindent 10 }}
          command: [/usr/bin/riser-operator]
          args:
            - --namespace={{ .Release.Namespace }}
            {{- if .Values.metrics.enabled }}
            - --metrics-address=:8080
            - --metrics-open={{ not .Values.metrics.authenticate }}
            {{- end }}
            {{- if .Values.webhook.enabled }}
            - --webhook-address=:{{ .Values.webhook.port }}
            - --multus-namespace={{ .Values.webhook.multusNamespace }}
            {{- end }}
          ports:
            {{- if .Values.webhook.enabled }}
            - {name: webhook, containerPort: {{ .Values.webhook.port }}}
            {{- end }}
            - {name: health, containerPort: 8081}
            {{- if .Values.metrics.enabled }}
            - {name: metrics, containerPort: 8080}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
            periodSeconds: 5
          {{- with .Values.operator.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
