// Package withdraw removes from a Node's status the resource names that Riser no longer offers
// there. The kubelet only sets them to zero.
package withdraw

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

const (
	// For five minutes after a plugin stops, the kubelet puts its name back. Removals are spaced
	// out rather than answering each time.
	firstPause = 2 * time.Second
	lastPause  = time.Minute

	// forgetAfter is well past those five minutes. A name that is still there belongs to another plugin.
	forgetAfter = 15 * time.Minute
)

// progress is how far the removal of a node's names has come. A restart only makes it begin again.
type progress struct {
	names []string
	// idleSince is when the agent was first seen to offer none of the names.
	idleSince   time.Time
	nextRemoval time.Time
}

type controller struct {
	client   client.Client
	view     *fleet.View
	clock    clock.PassiveClock
	progress fleet.Table[progress]
	// pauses is by node.
	pauses workqueue.TypedRateLimiter[string]
}

// Register adds the controller to the manager.
func Register(mgr manager.Manager, view *fleet.View, clock clock.PassiveClock) error {
	c := &controller{client: mgr.GetClient(), view: view, clock: clock, pauses: workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstPause, lastPause)}
	return fleet.NodeController(mgr, "withdraw", fleet.Agents|fleet.Resources).Complete(c)
}

// Reconcile removes a node's withdrawn names and, in the end, the record of them.
func (c *controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	s, err := c.view.State(ctx, req.Name)
	if err != nil {
		return fleet.Result(0, err)
	}
	if s.Node == nil || s.DeviceNode == nil || s.DeviceNode.Annotations[v1alpha1.AnnotationWithdrawn] == "" {
		c.pauses.Forget(req.Name)
		c.progress.Delete(req.Name)
		return fleet.Result(0, nil)
	}

	now := c.clock.Now()
	p := c.progress.Get(req.Name)
	if names := checks.Listed(s.DeviceNode, v1alpha1.AnnotationWithdrawn); !slices.Equal(p.names, names) {
		c.pauses.Forget(req.Name)
		p = progress{names: names}
	}
	defer func() { c.progress.Set(req.Name, p) }()

	switch {
	case !s.Current() || offersAny(s, p.names):
		p.idleSince = time.Time{}
	case p.idleSince.IsZero():
		p.idleSince = now
	}

	if leftovers := leftovers(s.Node, p.names); len(leftovers) > 0 {
		if wait := p.nextRemoval.Sub(now); wait > 0 {
			return fleet.Result(wait, nil)
		}
		if err := c.remove(ctx, s.Node, leftovers); err != nil {
			return fleet.Result(0, err)
		}
		p.nextRemoval = now.Add(c.pauses.When(req.Name))
	}
	if p.idleSince.IsZero() {
		return fleet.Result(0, nil)
	}
	if wait := p.idleSince.Add(forgetAfter).Sub(now); wait > 0 {
		return fleet.Result(wait, nil)
	}
	return fleet.Result(0, c.forget(ctx, s.DeviceNode))
}

func (c *controller) remove(ctx context.Context, node *corev1.Node, names []string) error {
	_, err := fleet.PatchStatus(ctx, c.client, node, func(node *corev1.Node) {
		for _, name := range names {
			delete(node.Status.Capacity, corev1.ResourceName(name))
			delete(node.Status.Allocatable, corev1.ResourceName(name))
		}
	})
	if err != nil {
		return fmt.Errorf("removing withdrawn resources from Node %s: %w", node.Name, err)
	}
	return nil
}

func (c *controller) forget(ctx context.Context, node *v1alpha1.DeviceNode) error {
	if _, err := fleet.Patch(ctx, c.client, node, func(n *v1alpha1.DeviceNode) { delete(n.Annotations, v1alpha1.AnnotationWithdrawn) }); err != nil {
		return fmt.Errorf("removing %s from DeviceNode %s: %w", v1alpha1.AnnotationWithdrawn, node.Name, err)
	}
	return nil
}

// leftovers returns the names that the Node lists with nothing behind them.
func leftovers(node *corev1.Node, names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		capacity, inCapacity := node.Status.Capacity[corev1.ResourceName(name)]
		allocatable, inAllocatable := node.Status.Allocatable[corev1.ResourceName(name)]
		listed := inCapacity || inAllocatable
		return !listed || !capacity.IsZero() || !allocatable.IsZero()
	})
}

func offersAny(s checks.State, names []string) bool {
	return slices.ContainsFunc(s.DeviceNode.Status.Pools, func(pool v1alpha1.PoolStatus) bool {
		return pool.API != v1alpha1.APIDRA && slices.Contains(names, pool.ResourceName)
	})
}
