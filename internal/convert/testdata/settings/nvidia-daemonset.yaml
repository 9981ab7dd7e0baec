apiVersion: apps/v1
kind: DaemonSet
metadata: {name: plugin, namespace: gpus}
spec:
  updateStrategy: {type: OnDelete}
  template:
    spec:
      nodeSelector: {pool: gpus}
      runtimeClassName: nvidia
      priorityClassName: high
      tolerations: [{operator: Exists}]
      initContainers:
      - {name: wait, image: busybox}
      containers:
      - name: manager
        image: nvidia/k8s-device-plugin
        command: [config-manager]
        env:
        - {name: CONFIG_FILE_SRCDIR, value: /available}
        - {name: NODE_LABEL, value: example.com/sharing}
        - {name: DEFAULT_CONFIG, value: shared}
        volumeMounts: [{name: configs, mountPath: /available}]
      - name: plugin
        image: nvidia/k8s-device-plugin
        args: [--mig-strategy=single, --driver-root, /opt/nvidia]
        env:
        - {name: CONFIG_FILE, value: /config/config.yaml}
        - {name: GDS_ENABLED, value: "true"}
        - {name: NVIDIA_VISIBLE_DEVICES, value: all}
        - {name: DP_DISABLE_HEALTHCHECKS, value: xids}
        envFrom: [{configMapRef: {name: more}}]
      volumes:
      - {name: configs, configMap: {name: sharing}}
      - {name: kubelet, hostPath: {path: /var/lib/kubelet/device-plugins}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: sharing, namespace: gpus}
data:
  whole: |
    version: v1
  shared: |
    version: v1
    sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 2}]}}
