apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: riser-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "riser.labels" . | nindent 4 }}
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: riser
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ .Values.agent.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "riser.labels" . | nindent 8 }}
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: riser-agent
      priorityClassName: system-node-critical
      # The agent configures the host's interfaces, and finds the processes that hold a device.
      hostNetwork: true
      hostPID: true
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.agent.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          {{- include "riser.image" . | nindent 10 }}
          command: [/usr/bin/riser-agent]
          args:
            - --node-name=$(NODE_NAME)
            - --pod-uid=$(POD_UID)
            - --host-root=/host
            - --health-socket=/health/agent.sock
            - {{ printf "--kubelet-dir=%s" .Values.agent.kubeletDir | quote }}
            - {{ printf "--cni-dir=%s" .Values.cni.binDir | quote }}
            {{- if .Values.metrics.enabled }}
            - --metrics-address=:{{ .Values.metrics.agentPort }}
            - --metrics-open={{ not .Values.metrics.authenticate }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
          {{- with .Values.agent.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          # A socket, because anything on the host may have taken a port.
          livenessProbe:
            exec:
              command: [/usr/bin/riser-agent, probe, --health-socket=/health/agent.sock]
            initialDelaySeconds: 60
            periodSeconds: 60
            timeoutSeconds: 30
            failureThreshold: 3
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            privileged: true
            runAsUser: 0
          volumeMounts:
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
            - {name: health, mountPath: /health}
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
        - name: health
          emptyDir: {medium: Memory}
