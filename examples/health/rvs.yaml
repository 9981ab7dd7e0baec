# After a repair, a change of driver or `riser check`, each GPU must pass the stress test of AMD's
# ROCm Validation Suite. Each model has its own configuration, and this one is for a whole MI300X.
# Try it with `riser check` on one healthy GPU first: a test that cannot work fails every GPU.
apiVersion: riser.io/v1alpha1
kind: DevicePolicy
metadata:
  name: amd
spec:
  pools:
  - resourceName: amd.com/gpu
    match:
      kind: GPU
      vendors: [amd]
  health:
    test:
      # An image of your own, with ROCm 7 and its package rocm-validation-suite.
      image: registry.example/rvs:7.0.2
      # rvs exits with 0 even if a GPU misses its target, so its log decides.
      command:
      - sh
      - -c
      - |
        /opt/rocm/bin/rvs -c /opt/rocm/share/rocm-validation-suite/conf/MI300X/gst_single.conf > /tmp/rvs.log 2>&1 ||
          { tail /tmp/rvs.log; exit 1; }
        ! grep 'met: FALSE' /tmp/rvs.log && grep 'met: TRUE' /tmp/rvs.log
      timeout: 15m
