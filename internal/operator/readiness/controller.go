// Package readiness derives each DeviceNode's Ready condition from its agent's report and the other
// controllers' conditions, and lifts the startup taint of a node that is Ready.
package readiness

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/assign"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// quietStart is how long a node that is new, or has just left Ready, may pass through the steps
// on its way without each being written. Most nodes arrive within it.
const quietStart = 2 * time.Second

type controller struct{ fleet.Env }

// Register adds the controller to the manager.
func Register(env fleet.Env) error {
	return env.NodeController("readiness", fleet.Agents|fleet.Resources|fleet.Conditions|fleet.PolicyEdits).Complete(env.PerNode(controller{env}.reconcile))
}

func (c controller) reconcile(ctx context.Context, s checks.State) (time.Duration, error) {
	verdict := s.Verdict()
	summary := fleet.Summary{Ready: verdict.OK, Reason: verdict.Reason, Message: verdict.Message}
	summary.Add(v1alpha1.ConditionDegraded, metav1.ConditionTrue, v1alpha1.ReasonUnhealthyDevices, s.Unhealthy(func(v1alpha1.PoolStatus) bool { return true }))
	if wait := c.holdBack(s.DeviceNode, summary); wait > 0 {
		return wait, nil
	}
	if err := c.writeConditions(ctx, s.DeviceNode, summary); err != nil || !summary.Ready {
		return 0, err
	}
	return 0, c.liftStartupTaint(ctx, s)
}

// holdBack returns how long the summary may go unwritten. Only one step of progress after
// another may; reaching or leaving Ready or Stalled is written at once.
func (c controller) holdBack(node *v1alpha1.DeviceNode, summary fleet.Summary) time.Duration {
	if summary.Ready || summary.Stalled() {
		return 0
	}
	since := node.CreationTimestamp
	if meta.FindStatusCondition(node.Status.Conditions, v1alpha1.ConditionReady) != nil {
		reconciling := meta.FindStatusCondition(node.Status.Conditions, v1alpha1.ConditionReconciling)
		if reconciling == nil {
			return 0
		}
		since = reconciling.LastTransitionTime
	}
	if age := c.Clock.Since(since.Time); age >= 0 {
		return quietStart - age
	}
	return 0
}

func (c controller) writeConditions(ctx context.Context, node *v1alpha1.DeviceNode, summary fleet.Summary) error {
	old := node.Status.Conditions
	conditions := summary.Conditions(old, node.Generation, c.Clock.Now())
	if equality.Semantic.DeepEqual(old, conditions) {
		return nil
	}
	_, err := fleet.PatchStatus(ctx, c.Client, node, "writing the conditions", func(n *v1alpha1.DeviceNode) { n.Status.Conditions = conditions })
	if err == nil {
		c.Warn(node, old, conditions)
	}
	return err
}

func (c controller) liftStartupTaint(ctx context.Context, s checks.State) error {
	keys := []string{v1alpha1.TaintNotReady, v1alpha1.TaintNotReadyForAutoscaler}
	i := slices.IndexFunc(keys, s.Tainted)
	if i < 0 {
		return nil
	}
	// A node is also Ready with a spec that has yet to receive its policies.
	policies, err := c.View.Policies(ctx)
	if err != nil || !assign.UpToDate(s, policies) {
		return err
	}
	// If the Node has both, this write brings it back for the other.
	return fleet.SetTaint(ctx, c.Client, s.Node, corev1.Taint{Key: keys[i]})
}
