package preview

import (
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/plan"
)

func (n *Node) addProblem(reason v1alpha1.Reason, format string, args ...any) {
	problem := v1alpha1.Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
	if !slices.ContainsFunc(n.Problems, problem.Same) {
		n.Problems = append(n.Problems, problem)
	}
}

// findEmptyPools reports the pools that have no unit on any node, which no one node's plan can know.
func (r Report) findEmptyPools(policies []v1alpha1.DevicePolicy) {
	for _, policy := range policies {
		for _, pool := range policy.Spec.Pools {
			fills := func(n *Node) bool { return n.fills(policy.Name, pool.ResourceName) }
			if pool.Optional() || slices.ContainsFunc(r.Nodes, fills) {
				continue
			}
			for _, node := range r.Nodes {
				if slices.Contains(node.policies, policy.Name) && !node.Partial && !node.explains(pool.ResourceName) {
					node.addProblem(v1alpha1.ReasonNoMatchingDevices,
						"The pool %s of policy %s gets no device. %s", pool.ResourceName, policy.Name, node.advice(policy.Name))
				}
			}
		}
	}
}

// fills reports whether the policy claims a unit of the node for the resource.
func (n *Node) fills(policy, resource string) bool {
	return slices.ContainsFunc(n.Plan.Pools, func(p plan.Pool) bool {
		return p.ResourceName == resource && slices.Contains(p.Policies, policy)
	})
}

// explains reports whether one of the planner's problems may be why a pool is empty: one that
// names it, or that names no pool at all.
func (n *Node) explains(resource string) bool {
	return slices.ContainsFunc(n.Plan.Problems, func(problem v1alpha1.Problem) bool {
		return names(problem, resource) || !slices.ContainsFunc(n.Pools, func(p Pool) bool { return names(problem, p.ResourceName) })
	})
}

func names(problem v1alpha1.Problem, resource string) bool {
	return slices.ContainsFunc(strings.Fields(problem.Message), func(word string) bool { return strings.TrimRight(word, ".,:;") == resource })
}

func (n *Node) advice(policy string) string {
	for _, override := range n.Plan.Overrides {
		if override.Policy == policy {
			return override.Message + " Match other devices, or raise spec.priority."
		}
	}
	return "Compare its match with `riser inspect`, or set minPerNode: 0 if it may be empty."
}
