package plan

import (
	"reflect"
	"slices"

	"riser.io/riser/api/v1alpha1"
)

// A change that has begun has withdrawn its units, so later work on its cards disturbs nothing that is on
// offer. This file keeps such work from slipping in under the change's slot.

// edited reports whether a policy wants other devices or drivers, or has another priority, than when a change was granted.
func (p *planner) edited(change *Change, policy string) bool {
	if change.Granted == nil {
		return false
	}
	was := slices.IndexFunc(change.Granted.Policies, func(assigned v1alpha1.AssignedPolicy) bool { return assigned.Name == policy })
	now := p.policies[policy]
	if was < 0 || now == nil {
		return was >= 0 || now != nil
	}
	granted := change.Granted.Policies[was]
	reranked := granted.Priority != nil && now.Priority != nil && *granted.Priority != *now.Priority
	return reranked || !reflect.DeepEqual(granted.Pools, now.Pools) || !reflect.DeepEqual(granted.Drivers, now.Drivers)
}

// canKeepTo reports whether the node can go on with the policies as they were when a change was granted.
func (p *planner) canKeepTo(change *Change) bool {
	if change.Granted == nil || slices.ContainsFunc(change.Policies, p.retained) {
		return false
	}
	isEdited := func(policy v1alpha1.AssignedPolicy) bool { return p.edited(change, policy.Name) }
	return slices.ContainsFunc(slices.Concat(p.Spec.Policies, change.Granted.Policies), isEdited)
}

// guardChange makes a card within reach of the change under way need a slot if a policy that has not
// paid for that change wants something new of it, or if the change lacks its approval.
func (p *planner) guardChange() {
	change := p.begunChange()
	if change == nil {
		return
	}
	// One of the change's policies may also have made way for a policy that it overrode.
	madeWay := slices.ContainsFunc(change.Policies, func(policy string) bool { return p.edited(change, policy) })
	for _, c := range p.cards {
		if c.frozen || c.stuck || !p.reaches(change, c) {
			continue
		}
		for policy := range p.initiators(c) {
			isNew := p.edited(change, policy) || madeWay && !p.isDefault(policy)
			if isNew && !slices.Contains(change.Policies, policy) {
				p.requireSlot(c)
				c.policies.add(policy)
			}
		}
		if p.awaitsApproval(change) && change.includes(c) && len(c.possible) > 0 {
			c.needsSlot = true
		}
	}
}

// refusesEdit reports whether a card of a change has been asked for the impossible since the grant.
func (p *planner) refusesEdit(change *Change) bool {
	return p.canKeepTo(change) && slices.ContainsFunc(p.cards, func(c *card) bool {
		return p.reaches(change, c) && !p.driverEdited(change, c) && slices.ContainsFunc(c.refusedFor.sorted(), func(policy string) bool {
			return p.edited(change, policy) && !slices.Contains(change.Refused, policy)
		})
	})
}

// driverEdited reports whether a card is to have another driver than was granted. What the present one
// refuses then says little, and must not keep an admin from reverting it.
func (p *planner) driverEdited(change *Change, c *card) bool {
	vendor := p.driverOf(c.devices[0]).Vendor
	var config string
	if granted := (&v1alpha1.DeviceNodeSpec{Policies: change.Granted.Policies}).DriverPolicy(vendor); granted != nil {
		config, _ = granted.Drivers.Config(vendor)
	}
	return config != p.wanted.drivers[string(vendor)].config
}

// keepToGrant returns the plan for the policies as they were granted. It asks for the slots that latest,
// the plan for the spec as it is, asks for, and reports that plan's problems too.
func keepToGrant(in Input, latest *planner) *Plan {
	granted := in.State.Change.Granted
	in.Spec.Policies, in.Spec.Released = granted.Policies, granted.Released
	p := newPlanner(in)
	p.run()
	p.queue = latest.queue
	for _, found := range latest.findings.problems {
		if !found.Reason.Progressing() {
			p.findings.add(found)
		}
	}
	// No pod is evicted for what is no longer wanted.
	if change := p.out.Change; change != nil && change.Drain == v1alpha1.DrainEvict {
		change.Drain = v1alpha1.DrainWait
	}
	p.out.Queued, p.out.Poll = latest.out.Queued, true
	out := p.finish()
	policies := set[string]{}
	policies.add(out.Policies...)
	for name := range latest.policies {
		policies.add(name)
	}
	out.Policies = policies.sorted()
	return out
}
