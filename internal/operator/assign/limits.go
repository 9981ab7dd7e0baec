package assign

import (
	"fmt"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// editRoom is kept free of newcomers, so that the policies of a node that is full can still be edited.
const editRoom = 64 << 10

// candidate is a policy that selects a node.
type candidate struct {
	wanted v1alpha1.AssignedPolicy
	size   int
	// existing is the version that the node has, if it has one.
	existing *v1alpha1.AssignedPolicy
}

// withinLimits returns the versions that a node gets. What does not fit is refused whatever its priority:
// to push a policy out would release its devices.
func withinLimits(candidates []candidate) []v1alpha1.AssignedPolicy {
	var all []v1alpha1.AssignedPolicy
	size := 0
	for _, c := range candidates {
		all, size = append(all, c.wanted), size+c.size
	}
	if len(all) <= v1alpha1.MaxPoliciesPerNode && size <= v1alpha1.MaxPolicyBytesPerNode-editRoom {
		return all
	}

	count := 0
	size = 0
	for _, c := range candidates {
		if c.existing != nil {
			count, size = count+1, size+fleet.SizeOf(*c.existing)
		}
	}
	var admitted []v1alpha1.AssignedPolicy
	for _, c := range candidates {
		growth, limit := c.growth()
		fits := growth <= 0 || size+growth <= limit
		switch {
		case c.existing != nil && fits:
			admitted, size = append(admitted, c.wanted), size+growth
		case c.existing != nil:
			admitted = append(admitted, *c.existing)
		case fits && count < v1alpha1.MaxPoliciesPerNode:
			admitted, count, size = append(admitted, c.wanted), count+1, size+growth
		}
	}
	return admitted
}

// growth returns how many bytes the candidate adds to a spec, and how large that may become for it.
func (c candidate) growth() (bytes, limit int) {
	if c.existing == nil {
		return c.size, v1alpha1.MaxPolicyBytesPerNode - editRoom
	}
	return c.size - fleet.SizeOf(*c.existing), v1alpha1.MaxPolicyBytesPerNode
}

// OverLimit says which limit keeps the present version of a policy off a node, or returns "".
func OverLimit(s checks.State, policy fleet.Policy) string {
	c, size := candidate{size: policy.Size}, 0
	for _, assigned := range s.Spec().Policies {
		if size += fleet.SizeOf(assigned); assigned.Name == policy.Name {
			c.existing = &assigned
		}
	}
	switch growth, limit := c.growth(); {
	case c.existing == nil && len(s.Spec().Policies) >= v1alpha1.MaxPoliciesPerNode:
		return fmt.Sprintf("The node already has %d policies, which is the limit. Merge policies, or narrow their selectors.", v1alpha1.MaxPoliciesPerNode)
	case growth > 0 && size+growth > limit:
		return fmt.Sprintf("With this policy, the node's policies would take %d KiB, past the limit of %d KiB. "+
			"Shorten their lists of addresses, or narrow their selectors.", (size+growth+1023)>>10, limit>>10)
	default:
		return ""
	}
}
