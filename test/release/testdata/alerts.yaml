rule_files: [../../../charts/riser/files/alerts.yaml]
tests:
  # A fleet in trouble, seen by two operators.
  - interval: 1m
    input_series:
      - {series: 'riser_nodes{instance="a", reason="DriverFailed", stalled="true"}', values: 3+0x30}
      - {series: 'riser_nodes{instance="b", reason="DriverFailed", stalled="true"}', values: 3+0x30}
      - {series: 'riser_nodes{instance="a", reason="Draining", stalled="false"}', values: 9+0x30}
      - {series: 'riser_policy_ready{policy="gpus", reason="RolloutFailed"}', values: 0+0x30}
      - {series: 'riser_policy_ready{policy="nics", reason="Draining"}', values: 0+0x30}
      - {series: 'riser_device_fault{node="n", device="0000:13:00.0", resource="nvidia.com/gpu"}', values: 1+0x30}
      - {series: 'riser_gpu_temperature_celsius{node="n", device="0000:13:00.0"}', values: 95+0x30}
      - {series: 'riser_gpu_temperature_celsius{node="n", device="0000:23:00.0"}', values: 70+0x30}
    alert_rule_test:
      - {alertname: RiserNodesStalled, eval_time: 10m}
      - alertname: RiserNodesStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, reason: DriverFailed}
            exp_annotations: {summary: "3 nodes need an admin, for DriverFailed. Run `riser status`."}
      - alertname: RiserRolloutFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, policy: gpus}
            exp_annotations: {summary: "The change of policy gpus failed on a node, and has stopped there. Repair the node, or revert the policy."}
      - alertname: RiserDeviceFault
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: "n", device: "0000:13:00.0", resource: nvidia.com/gpu}
            exp_annotations: {summary: "0000:13:00.0 of nvidia.com/gpu is unhealthy. Run `riser status n`."}
      - alertname: RiserGPUHot
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: "n", device: "0000:13:00.0"}
            exp_annotations: {summary: "The GPU 0000:13:00.0 of n is at 95 °C. Check its cooling."}
      - {alertname: RiserOperatorAbsent, eval_time: 20m}
      - alertname: RiserOperatorAbsent
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No operator answers. Pods keep their devices, but no policy changes, and pods with Multus networks may be refused."}
  # A driver may take a while to build, but not an hour.
  - interval: 1m
    input_series:
      - {series: 'riser_nodes{reason="DriverPending", stalled="false"}', values: 2+0x90}
    alert_rule_test:
      - {alertname: RiserDriverMissing, eval_time: 30m}
      - alertname: RiserDriverMissing
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "2 nodes have GPUs without a driver. Run `riser status`."}
  # One GPU is repaired within a minute, one cannot be, one is degraded, and one policy's repairs are halted.
  - interval: 1m
    input_series:
      - {series: 'riser_device_fault{node="n", device="0000:13:00.0", resource="nvidia.com/gpu"}', values: 1 stale}
      - {series: 'riser_device_repair{node="n", device="0000:23:00.0", phase="Stopped", remedy="Replace", serial="1650123"}', values: 1+0x90}
      - {series: 'riser_device_repair{node="n", device="0000:33:00.0", phase="Waiting", remedy="Reset", serial="1650124"}', values: 1+0x90}
      - {series: 'riser_device_degraded{node="n", device="0000:43:00.0", code="Slowdown"}', values: 1+0x90}
      - {series: 'riser_policy_repairs_halted{instance="a", policy="gpus"}', values: 1+0x90}
      - {series: 'riser_policy_repairs_halted{instance="b", policy="gpus"}', values: 1+0x90}
      - {series: 'riser_policy_repairs_halted{instance="a", policy="nics"}', values: 0+0x90}
    alert_rule_test:
      - {alertname: RiserDeviceFault, eval_time: 6m}
      - alertname: RiserDeviceNeedsReplacement
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, node: "n", device: "0000:23:00.0", serial: "1650123"}
            exp_annotations: {summary: "0000:23:00.0 of n cannot be repaired. Replace it: its serial number is 1650123."}
      - alertname: RiserRepairsHalted
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, policy: gpus}
            exp_annotations: {summary: "Too many nodes have had a new fault, and no repair starts. Find the cause, and run `riser approve --policy gpus`."}
      - {alertname: RiserDeviceDegraded, eval_time: 30m}
      - alertname: RiserDeviceDegraded
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: info, node: "n", device: "0000:43:00.0", code: Slowdown}
            exp_annotations: {summary: "0000:43:00.0 has the fault Slowdown, which costs no units. Run `riser status n`."}
