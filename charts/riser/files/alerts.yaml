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
      - alert: RiserDeviceDegraded
        expr: max by (node, device, code) (riser_device_degraded) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.device }} has the fault {{ $labels.code }}, which costs no units. Run `riser status {{ $labels.node }}`."
      - alert: RiserDeviceNeedsReplacement
        expr: max by (node, device, serial) (riser_device_repair{phase="Stopped", remedy="Replace"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.node }} cannot be repaired. Replace it{{ with $labels.serial }}: its serial number is {{ . }}{{ end }}."
      - alert: RiserRepairsHalted
        expr: max by (policy) (riser_policy_repairs_halted) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Too many nodes have had a new fault, and no repair starts. Find the cause, and run `riser approve --policy {{ $labels.policy }}`."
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
