package checks

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
)

// For returns the state without the changes, problems and pools that are only other policies' business,
// so that one policy's trouble leaves its neighbours Ready.
func (s State) For(policy string) State {
	if s.DeviceNode == nil {
		return s
	}
	node := *s.DeviceNode
	status := &node.Status
	status.Problems = slices.DeleteFunc(slices.Clone(status.Problems), func(p v1alpha1.Problem) bool { return !p.Concerns(policy) })
	if len(s.Spec().Policies) > 1 {
		status.Pools = slices.DeleteFunc(slices.Clone(status.Pools), func(pool v1alpha1.PoolStatus) bool { return !s.lists(policy, pool.ResourceName) })
	}
	s.DeviceNode, s.policy = &node, policy
	return s
}

// lists reports whether a policy has a pool in the node's spec.
func (s State) lists(policy, resource string) bool {
	return slices.ContainsFunc(s.Spec().Policies, func(p v1alpha1.AssignedPolicy) bool { return p.Name == policy && p.HasPool(resource) })
}
