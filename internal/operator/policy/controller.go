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
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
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
	client    client.Client
	view      *fleet.View
	assigner  Assigner
	providers []*fleet.Provider
	events    events.EventRecorder
	clock     clock.PassiveClock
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
func Register(mgr manager.Manager, view *fleet.View, assigner Assigner, recorder events.EventRecorder, clock clock.PassiveClock,
	providers ...*fleet.Provider,
) error {
	c := &controller{
		client: mgr.GetClient(), view: view, assigner: assigner, providers: providers, events: recorder, clock: clock,
		cached: view.Through(mgr.GetCache()), tallies: map[string]*tally{},
	}
	if err := fleet.NodeController(mgr, "tally", fleet.Everything).Complete(reconcile.Func(c.tallyNode)); err != nil {
		return err
	}
	b := fleet.Controller(mgr, "policy").For(&v1alpha1.DevicePolicy{}).WatchesRawSource(&c.changes)
	for _, provider := range providers {
		b = b.WatchesRawSource(provider.Verdicts())
	}
	return b.Complete(c)
}

// Reconcile protects, frees or reports on one policy.
func (c *controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	object, err := fleet.Find[v1alpha1.DevicePolicy](ctx, c.client, req.Name)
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
		if t.set(req.Name, entryOf(t.policy, s)) {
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
		if err := c.cached.Each(ctx, func(s checks.State) { t.set(s.Node.Name, entryOf(p, s)) }); err != nil {
			return status, 0, err
		}
		c.tallies[p.Name] = t
	}

	now := c.clock.Now()
	if wait := t.quietUntil.Sub(now); wait > 0 {
		return status, wait, nil
	}
	t.unprovided, t.provided = nil, nil
	for _, provider := range c.providers {
		t.unprovided = cmp.Or(t.unprovided, provider.Problem(p))
		t.provided = append(t.provided, provider.Conditions(p)...)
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
	_, err := fleet.Write(ctx, c.client, p.DevicePolicy, fleet.Patch{Status: fleet.Fields{
		"observedGeneration": status.ObservedGeneration,
		"nodes":              status.Nodes,
		"readyNodes":         status.ReadyNodes,
		"changingNodes":      status.ChangingNodes,
		"waitingNodes":       status.WaitingNodes,
		"notReady":           status.NotReady,
		"conditions":         status.Conditions,
	}})
	if err != nil {
		return fmt.Errorf("writing the status of DevicePolicy %s: %w", p.Name, err)
	}

	c.announce(p.DevicePolicy, status.Conditions)
	return nil
}

func (c *controller) announce(p *v1alpha1.DevicePolicy, conditions []metav1.Condition) {
	fleet.Warn(c.events, p, p.Status.Conditions, conditions)
	switch ready := meta.FindStatusCondition(conditions, v1alpha1.ConditionReady); {
	case meta.IsStatusConditionTrue(conditions, v1alpha1.ConditionStalled):
		c.announced.Delete(p.Name)
	case ready.Status == metav1.ConditionTrue:
		if c.announced.Get(p.Name) != p.Generation && !meta.IsStatusConditionTrue(p.Status.Conditions, v1alpha1.ConditionReady) {
			c.events.Eventf(p, nil, corev1.EventTypeNormal, ready.Reason, "Check", "%s", ready.Message)
		}
		c.announced.Set(p.Name, p.Generation)
	}
}
