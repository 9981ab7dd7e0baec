package operator

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	controllermetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/metrics"
	"riser.io/riser/internal/operator/health"
)

var (
	nodesByReason  = metrics.New("riser_nodes", "Nodes, by the reason of their Ready condition, and by whether that needs an admin.", "reason", "stalled")
	deviceFault    = metrics.New("riser_device_fault", "1 for each device in a pool that has a fault or is quarantined.", "node", "device", "resource")
	deviceDegraded = metrics.New("riser_device_degraded", "1 for each fault that costs no units: the device still works, or is in no pool.", "node", "device", "code")
	outOfService   = metrics.New("riser_device_out_of_service_seconds", "How long a device in a pool has had its fault.", "node", "device")
	deviceRepair   = metrics.New("riser_device_repair", "1 for each repair or check that has not ended.", "node", "device", "cause", "phase", "remedy", "serial")
	pastFaults     = metrics.New("riser_device_past_faults", "The faults in a device's history, by how they ended.", "node", "device", "outcome")
	lastOutage     = metrics.New("riser_device_last_outage_seconds", "How long the latest fault in a device's history lasted.", "node", "device")
	repairsHalted  = metrics.New("riser_policy_repairs_halted", "1 while too many of a policy's nodes have had a new fault, and otherwise 0.", "policy")
	policyReady    = metrics.New("riser_policy_ready", "1 if a policy is Ready, and otherwise 0, with the reason.", "policy", "reason")
	policyNodes    = metrics.New("riser_policy_nodes", "A policy's nodes: selected, ready, changing with a slot, or waiting for one.", "policy", "state")
	poolReplicas   = metrics.New("riser_vm_node_pool_replicas", "A VMNodePool's VMs: desired, ready or updated.", "namespace", "pool", "state")
)

// metricsServer runs on a standby too, so that a change of leader leaves no gap.
type metricsServer struct {
	manager.Manager
	options metrics.Options
	clock   clock.PassiveClock
}

// NeedLeaderElection implements manager.LeaderElectionRunnable.
func (metricsServer) NeedLeaderElection() bool { return false }

// Start implements manager.Runnable.
func (s metricsServer) Start(ctx context.Context) error {
	own := metrics.Registry(s.nodes, s.policies, s.pools)
	return metrics.Serve(ctx, s.GetConfig(), s.options, prometheus.Gatherers{own, controllermetrics.Registry})
}

// readyReason returns the Ready condition's reason, or that of an object which has none yet.
func readyReason(conditions []metav1.Condition) string {
	return cmp.Or(meta.FindStatusCondition(conditions, v1alpha1.ConditionReady), &metav1.Condition{Reason: string(v1alpha1.ReasonAgentPending)}).Reason
}

func (s metricsServer) nodes(ctx context.Context, samples metrics.Samples) error {
	var nodes v1alpha1.DeviceNodeList
	err := s.GetCache().List(ctx, &nodes)
	counts := map[[2]string]float64{}
	for i := range nodes.Items {
		conditions := nodes.Items[i].Status.Conditions
		counts[[2]string{readyReason(conditions), strconv.FormatBool(meta.IsStatusConditionTrue(conditions, v1alpha1.ConditionStalled))}]++
		addFaults(samples, &nodes.Items[i], s.clock.Now())
		addRepairs(samples, &nodes.Items[i])
	}
	for labels, count := range counts {
		samples.Add(nodesByReason, count, labels[:]...)
	}
	return err
}

func addFaults(samples metrics.Samples, node *v1alpha1.DeviceNode, now time.Time) {
	outages := map[string]time.Duration{}
	for _, fault := range health.Faults(node) {
		if !fault.CostsUnits() {
			samples.Add(deviceDegraded, 1, node.Name, fault.Device, string(fault.Code))
			continue
		}
		samples.Add(deviceFault, 1, node.Name, fault.Device, fault.ResourceName)
		if !fault.Since.IsZero() {
			outages[fault.Device] = max(outages[fault.Device], now.Sub(fault.Since.Time))
		}
	}
	for device, outage := range outages {
		samples.Add(outOfService, outage.Seconds(), node.Name, device)
	}
}

func addRepairs(samples metrics.Samples, node *v1alpha1.DeviceNode) {
	for _, device := range node.Status.Repairs {
		if current := device.Current; current != nil {
			samples.Add(deviceRepair, 1, node.Name, device.Device, string(current.Cause), string(current.Phase), string(current.Remedy), device.Serial)
		}
		counts := map[v1alpha1.RepairOutcome]float64{}
		for _, past := range slices.Backward(device.History) {
			if past.Cause != v1alpha1.CauseFault {
				continue
			}
			if len(counts) == 0 {
				samples.Add(lastOutage, max(0, past.Until.Sub(past.Since.Time).Seconds()), node.Name, device.Device)
			}
			counts[past.Outcome]++
		}
		for outcome, count := range counts {
			samples.Add(pastFaults, count, node.Name, device.Device, string(outcome))
		}
	}
}

func (s metricsServer) policies(ctx context.Context, samples metrics.Samples) error {
	var policies v1alpha1.DevicePolicyList
	err := s.GetCache().List(ctx, &policies)
	for _, policy := range policies.Items {
		status, ready, halted := policy.Status, 0.0, 0.0
		if meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionRepairsHalted) {
			halted = 1
		}
		samples.Add(repairsHalted, halted, policy.Name)
		if meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady) {
			ready = 1
		}
		samples.Add(policyReady, ready, policy.Name, readyReason(status.Conditions))
		for state, count := range map[string]int32{"selected": status.Nodes, "ready": status.ReadyNodes, "changing": status.ChangingNodes, "waiting": status.WaitingNodes} {
			samples.Add(policyNodes, float64(count), policy.Name, state)
		}
	}
	return err
}

func (s metricsServer) pools(ctx context.Context, samples metrics.Samples) error {
	var pools v1alpha1.VMNodePoolList
	err := s.GetCache().List(ctx, &pools)
	for _, pool := range pools.Items {
		for state, count := range map[string]int32{"desired": *pool.Spec.Replicas, "ready": pool.Status.ReadyReplicas, "updated": pool.Status.UpdatedReplicas} {
			samples.Add(poolReplicas, float64(count), pool.Namespace, pool.Name, state)
		}
	}
	return err
}
