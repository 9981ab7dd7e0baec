package fault_test

import (
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
)

// policyRecord is what the observer knows of a policy.
type policyRecord struct {
	latest *v1alpha1.DevicePolicy
	gone   bool
	// rollouts are those that it has had since the cluster was last at rest. The operator's cache
	// may lag, so it may go by any of them.
	rollouts []v1alpha1.Rollout
}

func (p *policyRecord) budget() (most int) {
	for _, rollout := range p.rollouts {
		most = max(most, rollout.MaxUnavailable.IntValue())
	}
	return most
}

func (p *policyRecord) evicts(kind fragility) bool {
	return slices.ContainsFunc(p.rollouts, func(r v1alpha1.Rollout) bool { return slices.Contains(r.AlsoEvict, v1alpha1.FragilePods(kind)) })
}

// isManual reports whether a policy gives up nothing on a node without approval.
func (o *observer) isManual(n *nodeRecord, policy string) bool {
	if entry := entryOf(n.spec(), policy); entry != nil {
		return entry.Drain == v1alpha1.DrainManual
	}
	p := o.policies[policy]
	return !p.gone && !slices.ContainsFunc(p.rollouts, func(r v1alpha1.Rollout) bool { return r.Drain != v1alpha1.DrainManual })
}

func entryOf(spec v1alpha1.DeviceNodeSpec, policy string) *v1alpha1.AssignedPolicy {
	if i := slices.IndexFunc(spec.Policies, func(p v1alpha1.AssignedPolicy) bool { return p.Name == policy }); i >= 0 {
		return &spec.Policies[i]
	}
	return nil
}

func hasSlot(spec v1alpha1.DeviceNodeSpec, policy string) bool {
	return spec.Slot != nil && slices.Contains(spec.Slot.Policies, policy)
}

// mayDisrupt reports whether the node has a slot of the policy, and the approval that this may need.
func (o *observer) mayDisrupt(n *nodeRecord, policy string) bool {
	return hasSlot(n.spec(), policy) && (!o.isManual(n, policy) || n.approved[n.spec().Slot.Change])
}

// checkGrant checks the policies that a node's slot has gained since an earlier spec.
func (o *observer) checkGrant(n *nodeRecord, earlier v1alpha1.DeviceNodeSpec) {
	if n.spec().Slot == nil {
		return
	}
	for _, policy := range n.spec().Slot.Policies {
		if hasSlot(earlier, policy) || o.policies[policy].gone {
			continue
		}
		o.activity.add("slots granted")
		var holders []string
		for _, other := range o.nodes {
			if hasSlot(other.spec(), policy) {
				holders = append(holders, other.Name)
			}
		}
		if budget := o.policies[policy].budget(); len(holders) > budget {
			o.fail(withinBudget.violated("%v have slots of %s, which allows %d", holders, policy, budget))
		}
		if !o.mayDisrupt(n, policy) {
			o.fail(withinBudget.violated("%s has a slot of %s, which is Manual, without approval", n.Name, policy))
		}
	}
}

// updateLicences lets a licence outlast its slot until the agent has seen the slot go, and the
// kubelet has heard of all that the agent withdrew under it.
func (o *observer) updateLicences(n *nodeRecord) {
	for policy := range o.policies {
		if o.mayDisrupt(n, policy) {
			n.licences[policy] = true
		} else if n.observed() && !n.offersMoreThanReported() {
			delete(n.licences, policy)
		}
	}
	if n.observed() && n.spec().Slot == nil && len(n.licences) == 0 {
		n.dropSupersededPlans()
	}
}

// checkLicence checks something that is done to the units of a resource.
func (o *observer) checkLicence(n *nodeRecord, licences map[string]bool, resource, what string) {
	// A resource has several owners only if its policy has been renamed.
	if owners := n.owners[resource]; !slices.ContainsFunc(owners, func(policy string) bool { return licences[policy] }) {
		o.fail(withinBudget.violated("%s on %s, without a slot of %s, or its approval", what, n.Name, strings.Join(owners, " or ")))
	}
}

// slipRecord is what a slip has cost so far, from when it is made until its correction is complete.
type slipRecord struct {
	slip
	limit int
	nodes []string
}

// charge puts a disruption down to the slip, if there is one.
func (o *observer) charge(n *nodeRecord, what string) {
	s := o.slip
	if s == nil || slices.Contains(s.nodes, n.Name) {
		return
	}
	if s.nodes = append(s.nodes, n.Name); len(s.nodes) > s.limit {
		o.fail(slipContained.violated("%s on %s, so the slip %s, has disrupted %v", what, n.Name, s.slip, s.nodes))
	}
}
