package preview

import (
	"fmt"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/deviceclass"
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
				planned := slices.Contains(node.selectedBy, policy.Name) && !slices.Contains(node.refused, policy.Name)
				if planned && !node.Partial && !node.explains(pool.ResourceName) {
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

// explains reports whether one of the planner's problems may be why a pool is empty.
func (n *Node) explains(resource string) bool {
	return slices.ContainsFunc(n.Plan.Problems, func(p v1alpha1.Problem) bool { return p.ResourceName == resource || p.ResourceName == "" })
}

func (n *Node) advice(policy string) string {
	for _, override := range n.Overrides {
		if override.Policy == policy {
			return override.Message + " Match other devices, or raise spec.priority."
		}
	}
	return "Compare its match with `riser inspect`, or set minPerNode: 0 if it may be empty."
}

// MovesToDRA reports whether a pool that a device plugin serves is to go through DRA.
func (r Report) MovesToDRA() bool {
	return slices.ContainsFunc(r.Nodes, func(n *Node) bool {
		return slices.ContainsFunc(n.Pools, func(pool Pool) bool { return pool.API == v1alpha1.APIDRA })
	})
}

// FindStrandedRequests reports the pools that move to DRA, in a cluster that maps no resource name to a DeviceClass.
// certain is false if the cluster could not be asked whether it does.
func (r Report) FindStrandedRequests(certain bool) {
	for _, node := range r.Nodes {
		for _, pool := range node.Pools {
			switch {
			case pool.API != v1alpha1.APIDRA:
			case certain:
				node.addProblem(v1alpha1.ReasonFeatureGateMissing, "%s", deviceclass.ClaimsOnly(pool.ResourceName))
			default:
				node.addProblem(v1alpha1.ReasonFeatureGateMissing,
					"A pod that asks for %s in its resources stays Pending unless the cluster has the feature gate DRAExtendedResource. "+
						"To find out whether it has, plan as a user who may create DeviceClasses.", pool.ResourceName)
			}
		}
	}
}
