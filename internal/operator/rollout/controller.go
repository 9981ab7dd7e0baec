// Package rollout gives nodes the slots that disruptive changes need, within each policy's
// maxUnavailable and windows. The controller records the slot, stores it, taints the node and drains it, and
// undoes the first three when the change is over and has soaked.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/foreign"
)

// controller writes spec.slot, the taint riser.io/changing, the condition RolloutWaiting and the policies' status.lostNodes, and evicts.
type controller struct {
	fleet.Env
	api   kubernetes.Interface
	kinds *foreign.Kinds

	opening sync.Mutex
	opened  bool
	ledger  *ledger
	record  *record
	// nodes and publishing wake the two controllers.
	nodes, publishing fleet.Trigger
	drains            fleet.Table[*drain]
}

// Register adds two controllers to the manager: one works on nodes, and the other publishes the ledger.
func Register(env fleet.Env, kinds *foreign.Kinds) error {
	api, err := kubernetes.NewForConfigAndClient(env.Manager.GetConfig(), env.Manager.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("making the client for evictions: %w", err)
	}
	c := &controller{Env: env, api: api, kinds: kinds, ledger: newLedger(env.Clock)}
	c.record = &record{configMaps: api.CoreV1().ConfigMaps(env.Namespace), ledger: c.ledger, changed: &c.nodes}
	c.publishing.Wake(recordName, 0)
	return errors.Join(
		env.NodeController("rollout", fleet.Agents|fleet.Resources|fleet.PolicyEdits).
			Watches(&v1alpha1.DevicePolicy{}, fleet.Call(c.wakeLostNodes)).WatchesRawSource(&c.nodes).Complete(fleet.Reconciler(c.reconcile)),
		env.Controller("slots").WatchesRawSource(&c.publishing).Complete(fleet.Reconciler(c.publish)),
	)
}

// reconcile moves one node's change forward, and wakes whichever node can go next.
func (c *controller) reconcile(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	policies, err := c.View.Policies(ctx)
	if err != nil {
		return 0, err
	}
	if err := c.openLedger(ctx, policies); err != nil {
		return 0, err
	}
	before, began := c.ledger.slot(key.Name), c.Clock.Now()
	again, err := c.advance(ctx, key.Name, policies)
	after := c.ledger.slot(key.Name)
	if failed := after != nil && after.Failed != nil; failed || after != before {
		c.publishing.Wake(recordName, publishDelay)
	}
	// After a failure, the node itself is retried with backoff.
	next, wait := c.ledger.next(policies)
	if backsOff := next == key.Name && err != nil; next != "" && !backsOff {
		c.nodes.Wake(next, wait)
	}
	err = errors.Join(err, c.reportWait(ctx, key.Name, policies))
	return sooner(again, c.ledger.untilWindowsChange(key.Name, policies, began)), err
}

func (c *controller) advance(ctx context.Context, name string, policies fleet.Policies) (time.Duration, error) {
	s, err := c.read(ctx, name)
	if err != nil {
		return 0, err
	}
	if s.Node == nil || s.Change() == nil || s.Change().Phase != v1alpha1.ChangeDraining {
		c.drains.Delete(name)
	}

	var st nodeState
	if s.Node != nil {
		st = nodeStateOf(s, policies)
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
	if s.Node == nil || !s.HasSpec() {
		// Whatever the node holds stays held until it has a spec again.
		return 0, nil
	}

	g := c.ledger.ask(name, policies)
	if g == nil {
		return 0, c.revokeUngrantedSlot(ctx, s, st.reported, policies)
	}
	return c.use(ctx, s, g, held, st.reported, policies)
}

// use takes a node that has a slot one step towards giving it back.
func (c *controller) use(ctx context.Context, s checks.State, granted, was *grant, reported bool, policies fleet.Policies) (time.Duration, error) {
	g, now := *granted, c.Clock.Now()
	var soaking time.Duration
	if g.SoakFailure != "" {
		g.Troubles = accepted(s, granted, reported, policies)
	}
	// Another operator may have taken the slot out of the spec, on which the agent has then yet to report.
	givenBack := s.Spec().Slot == nil && s.Reported() && !hasUseFor(s, granted)
	switch {
	case fleet.Retained(s.Spec(), g.Policies), givenBack && g.Soak == nil:
		return 0, c.release(ctx, s, granted)
	case givenBack, finished(s, granted):
		if g.Soak, g.SoakFailure = soakOf(s, &g, policies, now); g.Soak == nil {
			return 0, c.release(ctx, s, granted)
		}
		soaking = max(0, g.Soak.Until.Sub(now))
	}
	if mayRecord := reported || g.Failed == nil; mayRecord && g.failedOn(s) {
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
	if stored, err := c.storeSlot(ctx, s, &g, was); err != nil || stored || !reported {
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
// comes straight from the API server. Neither is done while the agent has yet to report on its slot.
func (c *controller) read(ctx context.Context, name string) (checks.State, error) {
	s, err := c.View.State(ctx, name)
	g := c.ledger.slot(name)
	if err != nil || s.Node == nil || g == nil {
		return s, err
	}
	awaitsReport := sameSlot(s.Spec().Slot, &g.Slot) && s.DeviceNode.Status.ObservedGeneration < s.DeviceNode.Generation
	if awaitsReport && !fleet.Retained(s.Spec(), g.Policies) {
		return s, nil
	}
	if s.DeviceNode, err = fleet.Find[v1alpha1.DeviceNode](ctx, c.Manager.GetAPIReader(), name); err != nil {
		return s, err
	}
	// The same report has the Node's labels written meanwhile, with which a write of the taint would conflict.
	s.Node, err = fleet.Find[corev1.Node](ctx, c.Client, name)
	return s, err
}
