{{- if .Values.dcgmExporter.enabled }}
{{- $counters := (.Values.dcgmExporter.config).data }}
{{- $component := dict "app.kubernetes.io/component" "dcgm-exporter" }}
apiVersion: v1
kind: Service
{{ include "riser.metadata" (list . "riser-dcgm-exporter" $component) }}
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: riser
    app.kubernetes.io/component: dcgm-exporter
  ports:
    - {name: metrics, port: 9400}
{{- if .Values.metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "riser.metadata" (list . "riser-dcgm-exporter" .Values.metrics.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: riser
      app.kubernetes.io/component: dcgm-exporter
  endpoints:
    - port: metrics
      # The labels pod and namespace are a holder's, and not the exporter's.
      honorLabels: true
{{- end }}
{{- with $counters }}
---
apiVersion: v1
kind: ConfigMap
{{ include "riser.metadata" (list $ "riser-dcgm-exporter" $component) }}
data:
  dcgm-metrics.csv: {{ toJson . }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: riser-dcgm-exporter
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "riser.labels" . | nindent 4 }}
    app.kubernetes.io/component: dcgm-exporter
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: riser
      app.kubernetes.io/component: dcgm-exporter
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ .Values.agent.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "riser.labels" . | nindent 8 }}
        app.kubernetes.io/component: dcgm-exporter
      {{- with $counters }}
      annotations:
        # The exporter must start anew when its counters change.
        riser.io/counters: {{ sha256sum . | quote }}
      {{- end }}
    spec:
      # The exporter keeps the driver open. The operator takes this label away when it must let go.
      nodeSelector:
        devices.riser.io/nvidia-steady: "true"
      terminationGracePeriodSeconds: 5
      tolerations:
        - operator: Exists
      automountServiceAccountToken: false
      {{- if include "riser.openshift" . }}
      serviceAccountName: riser-driver
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      initContainers:
        - name: libraries
          {{- include "riser.image" . | nindent 10 }}
          args: [nvidia-libraries, --host-root=/host, --to=/libraries]
          terminationMessagePolicy: FallbackToLogsOnError
          # SELinux lets only a privileged container read the host's files.
          securityContext:
            privileged: true
            runAsUser: 0
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: libraries, mountPath: /libraries}
      containers:
        - name: exporter
          image: {{ .Values.dcgmExporter.image | quote }}
          env:
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
            # Where NVIDIA's runtime is the default one, it is to add nothing.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - {name: DCGM_EXPORTER_LISTEN, value: ":9400"}
            - {name: DCGM_EXPORTER_KUBERNETES, value: "true"}
            {{- with .Values.dcgmExporter.resourceNames }}
            - {name: NVIDIA_RESOURCE_NAMES, value: {{ join "," . | quote }}}
            {{- end }}
            {{- if $counters }}
            - {name: DCGM_EXPORTER_COLLECTORS, value: /etc/riser/dcgm-metrics.csv}
            {{- end }}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: metrics, containerPort: 9400}
          readinessProbe:
            httpGet: {path: /health, port: metrics}
            timeoutSeconds: 5
          {{- with .Values.dcgmExporter.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          # This gives it every GPU without an allocation.
          securityContext:
            privileged: true
            runAsUser: 0
          volumeMounts:
            - {name: libraries, mountPath: /usr/local/nvidia/lib64, readOnly: true}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            {{- if $counters }}
            - {name: counters, mountPath: /etc/riser/dcgm-metrics.csv, subPath: dcgm-metrics.csv, readOnly: true}
            {{- end }}
      volumes:
        {{- if $counters }}
        - name: counters
          configMap: {name: riser-dcgm-exporter}
        {{- end }}
        - name: host
          hostPath: {path: /, type: Directory}
        - name: libraries
          emptyDir: {}
        - name: pod-resources
          hostPath:
            path: {{ printf "%s/pod-resources" .Values.agent.kubeletDir | clean | quote }}
            type: Directory
{{- end }}
