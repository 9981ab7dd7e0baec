groups:
  - name: riser
    # Every operator serves the same values, so each rule takes the largest.
    rules:
      - alert: RiserNodesStalled
        expr: max by (reason) (riser_nodes{stalled="true"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes need an admin, for {{ $labels.reason }}. Run `riser status`."
      - alert: RiserDriverMissing
        expr: max(riser_nodes{reason="DriverPending"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes have GPUs without a driver. Run `riser status`."
      - alert: RiserRolloutFailed
        expr: max by (policy) (riser_policy_ready{reason="RolloutFailed"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The change of policy {{ $labels.policy }} failed on a node, and has stopped there. Repair the node, or revert the policy."
      - alert: RiserDeviceFault
        expr: max by (node, device, resource) (riser_device_fault) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.resource }} is unhealthy. Run `riser status {{ $labels.node }}`."
      - alert: RiserGPUHot
        expr: max by (node, device) (riser_gpu_temperature_celsius) > 90
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The GPU {{ $labels.device }} of {{ $labels.node }} is at {{ $value }} °C. Check its cooling."
      - alert: RiserOperatorAbsent
        expr: absent(riser_nodes)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No operator answers. Pods keep their devices, but no policy changes, and pods with Multus networks may be refused."
