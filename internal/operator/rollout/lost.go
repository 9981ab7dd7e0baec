package rollout

import (
	"context"
	"errors"
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// inherit returns what is left of a slot whose Node was deleted. Only a failed node's lasts, so that the
// bad change goes no further. A new Node of that name takes it over, if it is still in the middle of the change.
func inherit(g *grant, s checks.State, st nodeState, policies fleet.Policies) *grant {
	left := *g
	left.Policies = slices.DeleteFunc(slices.Clone(g.Policies), func(name string) bool {
		policy, exists := policies.Named(name)
		return !exists || policy.Deleting() || g.Failed[name] != digest(policy) ||
			slices.Contains(checks.Listed(policy, v1alpha1.AnnotationWriteOff), string(g.NodeUID))
	})
	switch {
	case len(left.Policies) == 0:
		return nil
	case !st.reported:
	case st.begun, g.Soak != nil:
		left.NodeUID = st.uid
	case finished(s, nil) && !slices.ContainsFunc(left.Policies, func(name string) bool { return lagsBehind(s, name) }):
		return nil
	}
	return &left
}

// lagsBehind reports whether the node has a problem with a policy, or has yet to change for it.
func lagsBehind(s checks.State, policy string) bool {
	status := &s.DeviceNode.Status
	return slices.ContainsFunc(status.Problems, func(p v1alpha1.Problem) bool { return p.Concerns(policy) }) ||
		slices.ContainsFunc(status.Changes(), func(c v1alpha1.Change) bool { return slices.Contains(c.Policies, policy) })
}

// wakeLostNodes is for a change of policy, which otherwise wakes only the Nodes that exist.
func (c *controller) wakeLostNodes() {
	for node := range c.ledger.lostSlots() {
		c.nodes.Wake(node, 0)
	}
}

func (c *controller) showLostNodes(ctx context.Context, policies fleet.Policies) (err error) {
	lost, slots := map[string][]v1alpha1.LostNode{}, c.ledger.lostSlots()
	for _, node := range slices.Sorted(maps.Keys(slots)) {
		for _, name := range slots[node].Policies {
			lost[name] = append(lost[name], v1alpha1.LostNode{Name: node, UID: slots[node].NodeUID})
		}
	}
	for _, policy := range policies {
		if !slices.Equal(policy.Status.LostNodes, lost[policy.Name]) {
			_, failure := fleet.PatchStatus(ctx, c.Client, policy.DevicePolicy, "writing the lost nodes", func(p *v1alpha1.DevicePolicy) { p.Status.LostNodes = lost[p.Name] })
			err = errors.Join(err, failure)
		}
	}
	return err
}
