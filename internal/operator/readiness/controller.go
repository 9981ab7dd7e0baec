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
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/assign"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// quietStart is how long a node that is new, or has just left Ready, may pass through the steps
// on its way without each being written. Most nodes arrive within it.
const quietStart = 2 * time.Second

type controller struct {
	fleet.Env
	// passing has the nodes that are in a state which the next write of the agent's or the operator's will end.
	passing fleet.Table[passage]
}

// passage is when a node was first seen in such a state, with that generation of its spec.
type passage struct {
	generation int64
	since      time.Time
}

// Register adds the controller to the manager.
func Register(env fleet.Env) error {
	c := &controller{Env: env}
	return env.NodeController("readiness", fleet.Agents|fleet.Resources|fleet.Conditions|fleet.PolicyEdits).Complete(fleet.Reconciler(c.reconcile))
}

func (c *controller) reconcile(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	s, err := c.View.State(ctx, key.Name)
	if err != nil || s.Node == nil || s.DeviceNode == nil {
		c.passing.Delete(key.Name)
		return 0, err
	}
	verdict := s.Verdict()
	summary := fleet.Summary{Ready: verdict.OK, Reason: verdict.Reason, Message: verdict.Message}
	summary.Add(v1alpha1.ConditionDegraded, metav1.ConditionTrue, v1alpha1.ReasonUnhealthyDevices, s.Unhealthy(func(v1alpha1.PoolStatus) bool { return true }))
	if wait := max(c.holdBack(s.DeviceNode, summary), c.letPass(s, summary)); wait > 0 {
		return wait, nil
	}
	if err := c.writeConditions(ctx, s.DeviceNode, summary); err != nil || !summary.Ready {
		return 0, err
	}
	return 0, c.liftStartupTaint(ctx, s)
}

// letPass returns how long a summary may go unwritten that is about to be replaced: the agent has yet to report
// on a new spec, or a node that is done has yet to give its slot back. A rollout would otherwise have each node
// turn Ready twice. Meanwhile the conditions' observedGeneration shows that they are of an earlier spec.
func (c *controller) letPass(s checks.State, summary fleet.Summary) time.Duration {
	name, generation := s.Node.Name, s.DeviceNode.Generation
	givesSlotBack := summary.Ready && s.Spec().Slot != nil
	if !givesSlotBack && summary.Message != checks.SpecIsNew {
		c.passing.Delete(name)
		return 0
	}
	if c.passing.Get(name).generation != generation {
		c.passing.Set(name, passage{generation, c.Clock.Now()})
	}
	return min(quietStart, quietStart-c.Clock.Since(c.passing.Get(name).since))
}

// holdBack returns how long a step of progress that follows another may go unwritten.
func (c *controller) holdBack(node *v1alpha1.DeviceNode, summary fleet.Summary) time.Duration {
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

func (c *controller) writeConditions(ctx context.Context, node *v1alpha1.DeviceNode, summary fleet.Summary) error {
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

func (c *controller) liftStartupTaint(ctx context.Context, s checks.State) error {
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
	return fleet.SetTaint(ctx, c.Client, s.Node, corev1.Taint{Key: keys[i]}, nil)
}
