// Package readiness writes each DeviceNode's conditions, and lifts the startup taint of a node
// that is Ready.
package readiness

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/assign"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// quietStart is how long a node that is new, or has just left Ready, may pass through the steps
// on its way without each being written. Most nodes arrive within it.
const quietStart = 2 * time.Second

// Notes is what the rollout controller has to say about each node's change.
type Notes interface {
	// Note returns the latest note on a node, which may be zero.
	Note(node string) checks.Note
	// NoteChanges yields the nodes whose note has changed.
	NoteChanges() source.Source
}

// Labeller is what the labels controller has to say about each node.
type Labeller interface {
	// Rejected says which of a Node's labels could not be written, and why. It is empty if all could.
	Rejected(node string) string
	// RejectionChanges yields the nodes for which that has changed.
	RejectionChanges() source.Source
}

type controller struct {
	client client.Client
	view   *fleet.View
	notes  Notes
	labels Labeller
	events events.EventRecorder
	clock  clock.PassiveClock
}

// Register adds the controller to the manager.
func Register(mgr manager.Manager, view *fleet.View, notes Notes, labels Labeller, recorder events.EventRecorder, clock clock.PassiveClock) error {
	c := &controller{client: mgr.GetClient(), view: view, notes: notes, labels: labels, events: recorder, clock: clock}
	return fleet.WatchPolicies(mgr, fleet.NodeController(mgr, "readiness", fleet.Everything)).
		WatchesRawSource(notes.NoteChanges()).WatchesRawSource(labels.RejectionChanges()).Complete(c)
}

// Reconcile judges one node.
func (c *controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	s, err := c.view.State(ctx, req.Name)
	if err != nil || s.Node == nil || s.DeviceNode == nil {
		return fleet.Result(0, err)
	}
	verdict := s.Verdict(c.notes.Note(req.Name))
	summary := fleet.Summary{
		Ready:      verdict.OK,
		Reason:     verdict.Reason,
		Message:    verdict.Message,
		Degraded:   s.Unhealthy(func(v1alpha1.PoolStatus) bool { return true }),
		Unlabelled: c.labels.Rejected(req.Name),
	}
	if wait := c.holdBack(s.DeviceNode, summary); wait > 0 {
		return fleet.Result(wait, nil)
	}
	if err := c.writeConditions(ctx, s.DeviceNode, summary); err != nil || !summary.Ready {
		return fleet.Result(0, err)
	}
	return fleet.Result(0, c.liftStartupTaint(ctx, s))
}

// holdBack returns how long the summary may go unwritten. Only one step of progress after
// another may; reaching or leaving Ready or Stalled is written at once.
func (c *controller) holdBack(node *v1alpha1.DeviceNode, summary fleet.Summary) time.Duration {
	if summary.Ready || summary.Stalled() {
		return 0
	}
	since := node.CreationTimestamp
	if len(node.Status.Conditions) > 0 {
		reconciling := meta.FindStatusCondition(node.Status.Conditions, v1alpha1.ConditionReconciling)
		if reconciling == nil {
			return 0
		}
		since = reconciling.LastTransitionTime
	}
	if age := c.clock.Since(since.Time); age >= 0 {
		return quietStart - age
	}
	return 0
}

func (c *controller) writeConditions(ctx context.Context, node *v1alpha1.DeviceNode, summary fleet.Summary) error {
	old := node.Status.Conditions
	conditions := summary.Conditions(old, node.Generation, c.clock.Now())
	if equality.Semantic.DeepEqual(old, conditions) {
		return nil
	}
	if _, err := fleet.Write(ctx, c.client, node, fleet.Patch{Status: fleet.Fields{"conditions": conditions}}); err != nil {
		return fmt.Errorf("writing the conditions of DeviceNode %s: %w", node.Name, err)
	}
	fleet.Warn(c.events, node, old, conditions)
	return nil
}

func (c *controller) liftStartupTaint(ctx context.Context, s checks.State) error {
	if !s.Tainted(v1alpha1.TaintNotReady) {
		return nil
	}
	// A node is also Ready with a spec that has yet to receive its policies.
	policies, err := c.view.Policies(ctx)
	if err != nil || !assign.UpToDate(s, policies) {
		return err
	}
	return fleet.RemoveTaint(ctx, c.client, s.Node, v1alpha1.TaintNotReady)
}
