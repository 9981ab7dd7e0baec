package assign

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// selection is whether one generation of a policy selected any node when that first mattered.
type selection struct {
	policy fleet.Policy
	none   bool
}

// findEmptySelectors sets SelectsNone on the policies that an edit would take off this node. The search costs
// one pass over the nodes for each such edit.
func (c *Controller) findEmptySelectors(ctx context.Context, s checks.State, policies fleet.Policies) error {
	for i, policy := range policies {
		if !policy.Deselects(s) && !unaccounted(s, policy) {
			continue
		}
		known := c.selections.Get(policy.Name)
		if !known.policy.SameSpec(policy.DevicePolicy) {
			var nodes corev1.NodeList
			if err := c.Client.List(ctx, &nodes); err != nil {
				return fmt.Errorf("listing Nodes: %w", err)
			}
			known = selection{policy, !slices.ContainsFunc(nodes.Items, func(node corev1.Node) bool { return policy.Matches(&node) })}
			c.selections.Set(policy.Name, known)
		}
		policies[i].SelectsNone = known.none
	}
	return nil
}
