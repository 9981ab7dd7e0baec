// Package rollout gives nodes the slots that disruptive changes need, within each policy's
// maxUnavailable and windows. It records the slot, stores it, taints the node and drains it, and
// undoes the first three when the change is over and has soaked.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"reflect"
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

// Controller writes spec.slot, the taint riser.io/changing and the policies' status.lostNodes, and evicts.
type Controller struct {
	client client.Client
	live   client.Reader
	api    kubernetes.Interface
	kinds  *foreign.Kinds
	view   *fleet.View
	events events.EventRecorder
	clock  clock.PassiveClock

	opening sync.Mutex
	opened  bool
	ledger  *ledger
	record  *record
	// turn wakes a node, and bookkeeping the controller that publishes the ledger.
	turn, bookkeeping fleet.Trigger
	drains            fleet.Table[*drain]

	notes       fleet.Table[checks.Note]
	noteChanges fleet.Trigger
}

// Register adds two controllers to the manager: one works on nodes, and the other publishes the ledger.
func Register(mgr manager.Manager, view *fleet.View, kinds *foreign.Kinds, namespace string, recorder events.EventRecorder, clock clock.PassiveClock) (*Controller, error) {
	api, err := kubernetes.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, fmt.Errorf("making the client for evictions: %w", err)
	}
	c := &Controller{client: mgr.GetClient(), live: mgr.GetAPIReader(), api: api, kinds: kinds, view: view, events: recorder, clock: clock, ledger: newLedger(clock)}
	c.record = &record{configMaps: api.CoreV1().ConfigMaps(namespace), ledger: c.ledger, changed: &c.turn}
	c.bookkeeping.Wake(recordName, 0)
	return c, errors.Join(
		fleet.WatchPolicies(mgr, fleet.NodeController(mgr, "rollout", fleet.Agents|fleet.Resources)).
			Watches(&v1alpha1.DevicePolicy{}, fleet.Call(c.wakeLostNodes)).WatchesRawSource(&c.turn).Complete(c),
		fleet.Controller(mgr, "slots").WatchesRawSource(&c.bookkeeping).Complete(reconcile.Func(c.publish)),
	)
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
	before, began := c.ledger.slot(req.Name), c.clock.Now()
	again, err := c.advance(ctx, req.Name, policies)
	if after := c.ledger.slot(req.Name); after != before || (after != nil && after.Failed != nil) {
		c.bookkeeping.Wake(recordName, publishDelay)
	}
	// After a failure, the node itself is retried with backoff.
	if next, wait := c.ledger.next(policies); next != "" && (next != req.Name || err == nil) {
		c.turn.Wake(next, wait)
	}
	return fleet.Result(sooner(again, c.ledger.untilWindowsChange(req.Name, policies, began)), err)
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

	var st standing
	if s.Node != nil {
		st = standingOf(s, policies)
	}
	c.ledger.observe(name, st)
	held := c.ledger.slot(name)
	if held != nil && held.NodeUID != st.uid {
		inherited := inherit(held, s, st, policies)
		c.ledger.amend(name, held, inherited)
		if held = inherited; held != nil && held.NodeUID != st.uid {
			return 0, nil
		}
	}
	if s.Node == nil || s.DeviceNode == nil || s.DeviceNode.Spec == nil {
		// Whatever the node holds stays held until it has a spec again.
		return 0, nil
	}

	g := c.ledger.ask(name, policies)
	var noRoom bool
	if change := s.Change(); st.reported && change != nil && change.Phase == v1alpha1.ChangeWaiting {
		full, closed := c.ledger.obstacles(name, union(change.Policies), policies)
		c.note(s, v1alpha1.ReasonWaitingForSlot, waitingMessage(union(change.Policies), full, closed, policies))
		noRoom = len(full)+len(closed) > 0
	}
	if g == nil {
		return 0, c.disown(ctx, s, policies, noRoom)
	}
	return c.use(ctx, s, g, held, st.reported, policies)
}

// use takes a node that has a slot one step towards giving it back.
func (c *Controller) use(ctx context.Context, s checks.State, granted, was *grant, reported bool, policies fleet.Policies) (time.Duration, error) {
	g, now := *granted, c.clock.Now()
	var soaking time.Duration
	// Another operator may have taken the slot out of the spec, on which the agent has then yet to report.
	givenBack := s.Spec().Slot == nil && s.Reported() && !hasUseFor(s, granted)
	switch {
	case fleet.Retained(s.Spec(), g.Policies), givenBack && g.Soak == nil:
		return 0, c.release(ctx, s, granted)
	case givenBack, finished(s, granted):
		if g.Soak = soakOf(s, granted, policies, now); g.Soak == nil {
			return 0, c.release(ctx, s, granted)
		}
		soaking = max(0, g.Soak.Until.Sub(now))
	}
	if g.failedOn(s) && (reported || g.Failed == nil) {
		g.Failed = digests(g.Policies, policies)
	}
	if !reflect.DeepEqual(granted, &g) {
		c.ledger.amend(s.Node.Name, granted, &g)
		// This cannot wait, since an admin may answer a failure by deleting the Node.
		if err := c.record.save(ctx); err != nil {
			return 0, err
		}
	}

	// A write makes a new generation, on which the agent has yet to report.
	if stored, err := c.hold(ctx, s, &g, was); err != nil || stored || !reported {
		return soaking, err
	}
	if change := underWay(s, &g); change == nil || change.Phase != v1alpha1.ChangeDraining || s.AwaitsApproval(change) || !s.Advertised() {
		return soaking, nil
	}
	return c.drain(ctx, s, policies)
}

// underWay returns the granted change, if the agent's current report has it first.
func underWay(s checks.State, g *grant) *v1alpha1.Change {
	if change := s.Change(); change != nil && change.Hash == g.Change && s.Current() {
		return change
	}
	return nil
}

// sooner returns the shorter of two waits, of which zero is none.
func sooner(a, b time.Duration) time.Duration {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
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
func waitingMessage(wanted, full []string, closed []closure, policies fleet.Policies) string {
	paused := slices.DeleteFunc(slices.Clone(full), func(name string) bool {
		policy, exists := policies.Named(name)
		return !exists || !policy.Paused()
	})
	switch {
	case len(paused) > 0:
		return "The rollout of policy " + checks.List(paused) + " is paused. Raise its rollout.maxUnavailable above 0 to go on."
	case len(closed) > 0:
		return closed[0].String()
	case len(full) > 0:
		return checks.NoRoom(full)
	default:
		return checks.NoRoom(wanted)
	}
}
