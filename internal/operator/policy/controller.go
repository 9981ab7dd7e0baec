// Package policy writes each DevicePolicy's status, and keeps its finalizer until its nodes are
// done with it.
package policy

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// coalesce is the least time between two writes of a policy's status for one generation.
const coalesce = 500 * time.Millisecond

// Assigner is the controller that puts policies into the specs of DeviceNodes.
type Assigner interface {
	// Flush waits for the assignments that are being written.
	Flush()
}

type controller struct {
	fleet.Reporter
	view      *fleet.View
	assigner  Assigner
	providers []*fleet.Provider
	changes   fleet.Trigger
	// announced has the generation of each policy whose being Ready is no news, so that a node can join without an Event.
	announced fleet.Table[int64]

	// mu is held from reading a node until it is tallied, so that an old reading never replaces
	// a newer one. The reads go through cached, which does not wait for writes in flight.
	mu      sync.Mutex
	cached  *fleet.View
	tallies map[string]*tally
}

// Register adds two controllers to the manager: one tallies nodes, and the other writes policies.
func Register(mgr manager.Manager, view *fleet.View, assigner Assigner, reporter fleet.Reporter, providers ...*fleet.Provider) error {
	c := &controller{
		Reporter: reporter, view: view, assigner: assigner, providers: providers,
		cached: view.Through(mgr.GetCache()), tallies: map[string]*tally{},
	}
	if err := fleet.NodeController(mgr, "tally", fleet.Everything).Complete(reconcile.Func(c.tallyNode)); err != nil {
		return err
	}
	return fleet.Controller(mgr, "policy").For(&v1alpha1.DevicePolicy{}).WatchesRawSource(&c.changes).Complete(c)
}

// Reconcile protects, frees or reports on one policy.
func (c *controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	object, err := fleet.Find[v1alpha1.DevicePolicy](ctx, c.Client, req.Name)
	if err != nil {
		return fleet.Result(0, err)
	}
	if object == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.tallies, req.Name)
		c.announced.Delete(req.Name)
		return fleet.Result(0, nil)
	}

	p := fleet.NewPolicy(object)
	switch {
	case !p.Protected() && p.Deleting():
		return fleet.Result(0, nil)
	case !p.Assignable():
		return fleet.Result(0, c.protect(ctx, p))
	}

	status, wait, err := c.status(ctx, p)
	switch {
	case err != nil || wait > 0:
		return fleet.Result(wait, err)
	case p.Deleting() && status.Nodes == 0:
		return fleet.Result(0, c.free(ctx, p, status))
	default:
		return fleet.Result(0, c.writeStatus(ctx, p, status))
	}
}

// tallyNode brings one node's entry in every tally up to date.
func (c *controller) tallyNode(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, err := c.cached.State(ctx, req.Name)
	if err != nil {
		return fleet.Result(0, err)
	}
	for name, t := range c.tallies {
		if t.set(req.Name, t.entryOf(s)) {
			c.changes.Wake(name, 0)
		}
	}
	return fleet.Result(0, nil)
}

// status returns the policy's status or, if it gave one a moment ago, how long to wait for the
// next. A new generation is tallied from scratch, so no status ever rests on some of the nodes.
func (c *controller) status(ctx context.Context, p fleet.Policy) (status v1alpha1.DevicePolicyStatus, wait time.Duration, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.tallies[p.Name]
	if t == nil || !t.isFor(p) {
		t = newTally(p)
		if err := c.cached.Each(ctx, func(s checks.State) { t.set(s.Node.Name, t.entryOf(s)) }); err != nil {
			return status, 0, err
		}
		c.tallies[p.Name] = t
	}

	now := c.Clock.Now()
	if wait := t.quietUntil.Sub(now); wait > 0 {
		return status, wait, nil
	}
	t.unprovided = nil
	for _, provider := range c.providers {
		t.unprovided = cmp.Or(t.unprovided, provider.Problem(p))
	}
	status = t.status(p.Status, now)
	if !equality.Semantic.DeepEqual(p.Status, status) {
		// While many nodes are on their way, nobody needs each count.
		t.quietUntil = now.Add(coalesce + min(time.Duration(t.nodes-t.ready)*5*time.Millisecond, 4*time.Second))
	}
	return status, 0, nil
}

func (c *controller) writeStatus(ctx context.Context, p fleet.Policy, status v1alpha1.DevicePolicyStatus) error {
	if equality.Semantic.DeepEqual(p.Status, status) {
		return nil
	}
	if _, err := fleet.PatchStatus(ctx, c.Client, p.DevicePolicy, func(o *v1alpha1.DevicePolicy) { o.Status = status }); err != nil {
		return fmt.Errorf("writing the status of DevicePolicy %s: %w", p.Name, err)
	}

	c.announce(ctx, p.DevicePolicy, status.Conditions)
	return nil
}

func (c *controller) announce(ctx context.Context, p *v1alpha1.DevicePolicy, conditions []metav1.Condition) {
	fleet.Warn(c.Events, p, p.Status.Conditions, conditions)
	ready, was := meta.FindStatusCondition(conditions, v1alpha1.ConditionReady), meta.FindStatusCondition(p.Status.Conditions, v1alpha1.ConditionReady)
	if newReason := was == nil || was.Reason != ready.Reason; newReason && ready.Reason == string(v1alpha1.ReasonEditHeld) {
		log.FromContext(ctx).Info("Holding an edit", "policy", p.Name, "generation", p.Generation, "cause", ready.Message)
	}
	switch {
	case meta.IsStatusConditionTrue(conditions, v1alpha1.ConditionStalled):
		c.announced.Delete(p.Name)
	case ready.Status == metav1.ConditionTrue:
		if c.announced.Get(p.Name) != p.Generation && !meta.IsStatusConditionTrue(p.Status.Conditions, v1alpha1.ConditionReady) {
			c.Events.Eventf(p, nil, corev1.EventTypeNormal, ready.Reason, "Check", "%s", ready.Message)
		}
		c.announced.Set(p.Name, p.Generation)
	}
}
