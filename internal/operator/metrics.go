package operator

import (
	"cmp"
	"context"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	controllermetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/metrics"
	"riser.io/riser/internal/operator/health"
)

var (
	nodesByReason = metrics.New("riser_nodes", "Nodes, by the reason of their Ready condition, and by whether that needs an admin.", "reason", "stalled")
	deviceFault   = metrics.New("riser_device_fault", "1 for each device in a pool that has a fault or is quarantined.", "node", "device", "resource")
	policyReady   = metrics.New("riser_policy_ready", "1 if a policy is Ready, and otherwise 0, with the reason.", "policy", "reason")
	policyNodes   = metrics.New("riser_policy_nodes", "A policy's nodes: selected, ready, changing with a slot, or waiting for one.", "policy", "state")
	poolReplicas  = metrics.New("riser_vm_node_pool_replicas", "A VMNodePool's VMs: desired, ready or updated.", "namespace", "pool", "state")
)

// metricsServer runs on a standby too, so that a change of leader leaves no gap.
type metricsServer struct {
	manager.Manager
	options metrics.Options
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
		for _, fault := range health.Faults(&nodes.Items[i]) {
			samples.Add(deviceFault, 1, nodes.Items[i].Name, fault.Device, fault.ResourceName)
		}
	}
	for labels, count := range counts {
		samples.Add(nodesByReason, count, labels[:]...)
	}
	return err
}

func (s metricsServer) policies(ctx context.Context, samples metrics.Samples) error {
	var policies v1alpha1.DevicePolicyList
	err := s.GetCache().List(ctx, &policies)
	for _, policy := range policies.Items {
		status, ready := policy.Status, 0.0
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
