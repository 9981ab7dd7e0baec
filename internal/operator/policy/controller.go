// Package policy writes each DevicePolicy's status, and keeps its finalizer until its nodes are
// done with it.
package policy

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/assign"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// coalesce is the least time between two writes of a policy's status for one generation.
const coalesce = 500 * time.Millisecond

type controller struct {
	fleet.Env
	assigner  *assign.Controller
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
func Register(env fleet.Env, assigner *assign.Controller, providers ...*fleet.Provider) error {
	c := &controller{Env: env, assigner: assigner, providers: providers, cached: env.View.Through(env.Manager.GetCache()), tallies: map[string]*tally{}}
	return errors.Join(
		env.NodeController("tally", fleet.Agents|fleet.Resources|fleet.Conditions).Complete(fleet.Reconciler(c.tallyNode)),
		env.Controller("policy").For(&v1alpha1.DevicePolicy{}).WatchesRawSource(&c.changes).Complete(fleet.Reconciler(c.reconcile)),
	)
}

// reconcile protects, frees or reports on one policy.
func (c *controller) reconcile(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	object, err := fleet.Find[v1alpha1.DevicePolicy](ctx, c.Client, key.Name)
	if err != nil {
		return 0, err
	}
	if object == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.tallies, key.Name)
		c.announced.Delete(key.Name)
		return 0, nil
	}

	p := fleet.NewPolicy(object)
	switch {
	case !p.Protected() && p.Deleting():
		return 0, nil
	case !p.Assignable():
		// Without the finalizer, the policy is assigned to no node.
		_, err := fleet.Patch(ctx, c.Client, object, "adding the finalizer", func(o *v1alpha1.DevicePolicy) { controllerutil.AddFinalizer(o, v1alpha1.Finalizer) })
		return 0, err
	}

	status, wait, err := c.status(ctx, p)
	switch {
	case err != nil || wait > 0:
		return wait, err
	case p.Deleting() && status.Nodes == 0:
		return 0, c.removeFinalizer(ctx, p, status)
	default:
		return 0, c.writeStatus(ctx, p, status)
	}
}

// tallyNode brings one node's entry in every tally up to date.
func (c *controller) tallyNode(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, err := c.cached.State(ctx, key.Name)
	if err != nil {
		return 0, err
	}
	for name, t := range c.tallies {
		if t.set(key.Name, t.entryOf(s)) {
			c.changes.Wake(name, 0)
		}
	}
	return 0, nil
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
	t.providerProblem = nil
	for _, provider := range c.providers {
		t.providerProblem = cmp.Or(t.providerProblem, provider.Problem(p))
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
	_, err := fleet.PatchStatus(ctx, c.Client, p.DevicePolicy, "writing the status", func(o *v1alpha1.DevicePolicy) { o.Status = status })
	if err == nil {
		c.announce(ctx, p.DevicePolicy, status.Conditions)
	}
	return err
}

func (c *controller) announce(ctx context.Context, p *v1alpha1.DevicePolicy, conditions []metav1.Condition) {
	c.Warn(p, p.Status.Conditions, conditions)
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
