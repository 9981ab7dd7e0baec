// Package withdraw removes from a Node's status the resource names that Riser no longer offers
// there. The kubelet only sets them to zero.
package withdraw

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/flowcontrol"
	"sigs.k8s.io/controller-runtime/pkg/client"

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

// expected returns the names that the kubelet may still put back.
func (p progress) expected(now time.Time) []string {
	if !p.idleSince.IsZero() && now.Sub(p.idleSince) >= forgetAfter {
		return nil
	}
	return p.names
}

type controller struct {
	fleet.Env
	// progress and backoff are by node.
	progress fleet.Table[progress]
	backoff  *flowcontrol.Backoff
}

// Register adds the controller to the manager.
func Register(env fleet.Env) error {
	c := &controller{Env: env, backoff: flowcontrol.NewBackOff(firstPause, lastPause)}
	return env.NodeController("withdraw", fleet.Agents|fleet.Resources).Complete(fleet.Reconciler(c.reconcile))
}

// reconcile removes a node's withdrawn names and, in the end, the record of them.
func (c *controller) reconcile(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	s, err := c.View.State(ctx, key.Name)
	if err != nil {
		return 0, err
	}
	now, p := c.Clock.Now(), c.progress.Get(key.Name)
	names := withdrawn(s, p.expected(now))
	if len(names) == 0 {
		c.backoff.Reset(key.Name)
		c.progress.Delete(key.Name)
		return 0, nil
	}

	if !slices.Equal(p.names, names) {
		c.backoff.Reset(key.Name)
		p = progress{names: names}
	}
	defer func() { c.progress.Set(key.Name, p) }()

	switch {
	case !s.Current() || offersAny(s, p.names):
		p.idleSince = time.Time{}
	case p.idleSince.IsZero():
		p.idleSince = now
	}

	if leftovers := leftovers(s.Node, p.names); len(leftovers) > 0 {
		if wait := p.nextRemoval.Sub(now); wait > 0 {
			return wait, nil
		}
		if err := c.remove(ctx, s.Node, leftovers); err != nil {
			return 0, err
		}
		c.backoff.Next(key.Name, c.backoff.Clock.Now())
		p.nextRemoval = now.Add(c.backoff.Get(key.Name))
	}
	if p.idleSince.IsZero() {
		return 0, nil
	}
	if wait := p.idleSince.Add(forgetAfter).Sub(now); wait > 0 {
		return wait, nil
	}
	_, err = fleet.Patch(ctx, c.Client, s.DeviceNode, "clearing the withdrawn names", func(n *v1alpha1.DeviceNode) { delete(n.Annotations, v1alpha1.AnnotationWithdrawn) })
	return 0, err
}

// withdrawn returns the names on record, and those of the tests that have ended. A test's name is Riser's own, and needs no record.
func withdrawn(s checks.State, expected []string) []string {
	if s.Node == nil || s.DeviceNode == nil {
		return nil
	}
	seen := sets.New(expected...)
	for name := range s.Node.Status.Capacity {
		seen.Insert(string(name))
	}
	names := sets.New(checks.Listed(s.DeviceNode, v1alpha1.AnnotationWithdrawn)...)
	for name := range seen {
		if checks.IsTestResource(name) && !offersAny(s, []string{name}) {
			names.Insert(name)
		}
	}
	return sets.List(names)
}

func (c *controller) remove(ctx context.Context, node *corev1.Node, names []string) error {
	_, err := fleet.PatchStatus(ctx, c.Client, node, "removing the withdrawn resources", func(node *corev1.Node) {
		for _, name := range names {
			delete(node.Status.Capacity, corev1.ResourceName(name))
			delete(node.Status.Allocatable, corev1.ResourceName(name))
		}
	})
	return err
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
