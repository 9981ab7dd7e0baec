# Each NVIDIA GPU serves four pods side by side, and MPS holds each pod to a quarter of the GPU's
# memory and threads. A container asks for exactly one replica.
apiVersion: riser.io/v1alpha1
kind: DevicePolicy
metadata:
  name: inference
spec:
  pools:
  - resourceName: nvidia.com/gpu.shared
    match:
      kind: GPU
      vendors: [nvidia]
    sharing:
      strategy: MPS
      replicas: 4
---
apiVersion: v1
kind: Pod
metadata:
  name: model
spec:
  containers:
  - name: app
    image: ubuntu:24.04
    command: [sh, -c, "nvidia-smi -L; sleep infinity"]
    resources:
      limits:
        nvidia.com/gpu.shared: 1
