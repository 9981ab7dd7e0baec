package assign

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// selection is whether one generation of a policy selected any node when that first mattered.
type selection struct {
	policy fleet.Policy
	none   bool
}

// findEmptySelectors sets SelectsNone on the policies that an edit would take off this node. That costs
// one pass over the nodes for each such edit.
func (c *Controller) findEmptySelectors(ctx context.Context, s checks.State, policies fleet.Policies) error {
	for i, policy := range policies {
		if !policy.Deselects(s) && !unaccounted(s, policy) {
			continue
		}
		known := c.selections.Get(policy.Name)
		if !known.policy.SameSpec(policy.DevicePolicy) {
			var nodes corev1.NodeList
			if err := c.client.List(ctx, &nodes); err != nil {
				return fmt.Errorf("listing Nodes: %w", err)
			}
			known = selection{policy, !slices.ContainsFunc(nodes.Items, func(node corev1.Node) bool { return policy.Matches(&node) })}
			c.selections.Set(policy.Name, known)
		}
		policies[i].SelectsNone = known.none
	}
	return nil
}

// onRefusalChange is a handler for the objects over which a policy can be refused. It queues the nodes
// that have been kept from a policy for that.
func (c *Controller) onRefusalChange() handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) (requests []reconcile.Request) {
		for node := range c.refused.Range {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKey{Name: node.(string)}})
		}
		return requests
	})
}

// vettedPolicies returns all policies, and notes the node while one of them is refused. It is noted before
// the policies are read, so that no event after the reading is missed.
func (c *Controller) vettedPolicies(ctx context.Context, node string) (fleet.Policies, error) {
	c.refused.Store(node, true)
	policies, err := c.view.Policies(ctx)
	if !slices.ContainsFunc(policies, func(p fleet.Policy) bool { return p.Refusal != nil }) {
		c.refused.Delete(node)
	}
	return policies, err
}
