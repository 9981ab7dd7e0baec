// Package rollout gives nodes the slots that disruptive changes need, within each policy's
// maxUnavailable. It stores the slot, then taints the node, then drains it, and undoes the
// first two when the change is over.
package rollout

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/foreign"
)

// Controller writes spec.slot and the taint riser.io/changing, and evicts.
type Controller struct {
	client client.Client
	live   client.Reader
	pods   kubernetes.Interface
	kinds  *foreign.Kinds
	view   *fleet.View
	events events.EventRecorder
	clock  clock.PassiveClock

	opening sync.Mutex
	ledger  *ledger
	// turn wakes the node that is next in line.
	turn   fleet.Trigger
	drains fleet.Table[*drain]

	notes       fleet.Table[checks.Note]
	noteChanges fleet.Trigger
}

// Register adds the controller to the manager.
func Register(mgr manager.Manager, view *fleet.View, kinds *foreign.Kinds, recorder events.EventRecorder, clock clock.PassiveClock) (*Controller, error) {
	pods, err := kubernetes.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, fmt.Errorf("making the client for evictions: %w", err)
	}
	c := &Controller{client: mgr.GetClient(), live: mgr.GetAPIReader(), pods: pods, kinds: kinds, view: view, events: recorder, clock: clock}
	return c, fleet.WatchPolicies(mgr, fleet.NodeController(mgr, "rollout", fleet.Agents|fleet.Resources)).WatchesRawSource(&c.turn).Complete(c)
}

// Note returns the latest note on a node's change, which may be zero.
func (c *Controller) Note(node string) checks.Note { return c.notes.Get(node) }

// NoteChanges yields the nodes whose note has changed. It serves one controller.
func (c *Controller) NoteChanges() source.Source { return &c.noteChanges }

// Reconcile moves one node's change forward, and wakes whichever node can go next.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	policies, err := c.view.Policies(ctx)
	if err != nil {
		return fleet.Result(0, err)
	}
	if err := c.openLedger(ctx, policies); err != nil {
		return fleet.Result(0, err)
	}
	again, err := c.advance(ctx, req.Name, policies)
	// After a failure, the node itself is retried with backoff.
	if next, wait := c.ledger.next(policies); next != "" && (next != req.Name || err == nil) {
		c.turn.Wake(next, wait)
	}
	return fleet.Result(again, err)
}

func (c *Controller) advance(ctx context.Context, name string, policies fleet.Policies) (time.Duration, error) {
	s, err := c.read(ctx, name)
	if err != nil {
		return 0, err
	}
	if s.Node == nil || s.Change() == nil {
		c.notes.Delete(name)
	}
	if s.Node == nil || s.Change() == nil || s.Change().Phase != v1alpha1.ChangeDraining {
		c.drains.Delete(name)
	}
	if s.Node == nil {
		c.ledger.forget(name)
		return 0, nil
	}

	st := standingOf(s, policies)
	c.ledger.observe(name, st)
	if s.DeviceNode == nil || s.DeviceNode.Spec == nil {
		// Whatever the node holds stays held until it has a spec again.
		return 0, nil
	}

	held := c.ledger.slot(name)
	slot := c.ledger.ask(name, policies)
	var full []string
	if change := s.Change(); st.reported && change != nil && change.Phase == v1alpha1.ChangeWaiting {
		full = c.ledger.lacking(name, change, policies)
		c.note(s, v1alpha1.ReasonWaitingForSlot, waitingMessage(union(change.Policies), full, policies))
	}
	switch {
	case slot == nil:
		return 0, c.disown(ctx, s, policies, len(full) > 0)
	case finished(s, slot) || fleet.Retained(s.Spec(), slot.Policies):
		return 0, c.release(ctx, s)
	}

	// A write makes a new generation, on which the agent has yet to report.
	if stored, err := c.hold(ctx, s, slot, held); err != nil || stored || !st.reported {
		return 0, err
	}
	if change := underWay(s, slot); change == nil || change.Phase != v1alpha1.ChangeDraining || s.AwaitsApproval(change) || !s.Advertised() {
		return 0, nil
	}
	return c.drain(ctx, s, policies)
}

// underWay returns the slot's change, if the agent's current report has it first.
func underWay(s checks.State, slot *v1alpha1.Slot) *v1alpha1.Change {
	if change := s.Change(); change != nil && change.Hash == slot.Change && s.Current() {
		return change
	}
	return nil
}

// read returns the node's state. A slot is released, and pods are evicted, only on a report that
// comes straight from the API server.
func (c *Controller) read(ctx context.Context, name string) (checks.State, error) {
	s, err := c.view.State(ctx, name)
	if err == nil && s.Node != nil && c.ledger.slot(name) != nil {
		s.DeviceNode, err = fleet.Find[v1alpha1.DeviceNode](ctx, c.live, name)
	}
	return s, err
}

func (c *Controller) note(s checks.State, reason v1alpha1.Reason, message string) {
	note := checks.Note{Hash: s.Change().Hash, Phase: s.Change().Phase, Reason: reason, Message: message}
	if c.notes.Get(s.Node.Name) != note {
		c.notes.Set(s.Node.Name, note)
		c.noteChanges.Wake(s.Node.Name, 0)
	}
}

// waitingMessage does not say who holds the slots, or each grant would rewrite every waiting node.
func waitingMessage(wanted, full []string, policies fleet.Policies) string {
	paused := slices.DeleteFunc(slices.Clone(full), func(name string) bool {
		policy, exists := policies.Named(name)
		return !exists || !policy.Paused()
	})
	switch {
	case len(paused) > 0:
		return "The rollout of policy " + checks.List(paused) + " is paused. Raise its rollout.maxUnavailable above 0 to go on."
	case len(full) > 0:
		return checks.NoRoom(full)
	default:
		return checks.NoRoom(wanted)
	}
}
