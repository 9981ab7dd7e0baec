# After a repair, a change of driver or `riser check`, each GPU must pass level 2 of NVIDIA's DCGM
# diagnostics, which takes about two minutes. Level 3 takes about 15, so raise the timeout for it.
# Try it with `riser check` on one healthy GPU first: a test that cannot work fails every GPU.
apiVersion: riser.io/v1alpha1
kind: DevicePolicy
metadata:
  name: nvidia
spec:
  pools:
  - resourceName: nvidia.com/gpu
    match:
      kind: GPU
      vendors: [nvidia]
  health:
    test:
      image: nvcr.io/nvidia/cloud-native/dcgm:4.5.2-1-ubuntu22.04
      # dcgmi needs a host engine, which goes into the background by itself, and sees only the pod's GPU.
      command:
      - sh
      - -c
      - nv-hostengine --pid /tmp/engine.pid --log-filename /tmp/engine.log --home-dir /tmp && dcgmi diag --run 2
      timeout: 10m
