package plan

import (
	"fmt"
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// emptiedPools returns, by policy, why its edit is held: it would take every unit of the node from a
// pool that it still lists, which is what a mistyped match does.
func (p *planner) emptiedPools() map[string]string {
	had := map[PoolName]bool{}
	if change := p.begunChange(); change != nil {
		for _, pool := range change.Served {
			had[pool] = p.edited(change, pool.Policy)
		}
	}
	for _, c := range p.cards {
		for _, offer := range c.losses {
			switch winner := p.displaced[poolOf(offer.Assignment)]; {
			case c.frozen || c.stuck:
			case winner != "":
				had[PoolName{winner, offer.Assignment.Resource}] = true
			case !p.takenByAnother(offer):
				had[poolOf(offer.Assignment)] = true
			}
		}
	}
	for _, claim := range p.wanted.claims {
		delete(had, poolOf(claim))
	}
	reasons := map[string]string{}
	for _, e := range p.entries {
		if had[PoolName{e.policy, e.ResourceName}] && !p.isDefault(e.policy) && !p.mayFill(e) {
			reasons[e.policy] = fmt.Sprintf("The %s would lose every unit that it has on this node.", e)
		}
	}
	return reasons
}

func poolOf(claim device.PoolAssignment) PoolName { return PoolName{claim.Policy, claim.Resource} }

// takenByAnother reports whether a unit is lost by another policy's doing, and not by an edit of its own.
func (p *planner) takenByAnother(offer Offer) bool {
	policy, address := offer.Assignment.Policy, offer.Ref.Device()
	if !p.assigned(policy) {
		return false
	}
	rank := func(name string) int {
		return slices.IndexFunc(p.Spec.Policies, func(assigned v1alpha1.AssignedPolicy) bool { return assigned.Name == name })
	}
	precedes := func(other string) bool { return other != "" && rank(other) < rank(policy) }
	was, next := p.old.divisions[address], p.wanted.divisions[address]
	redivided := was.NumVFs != next.NumVFs || !maps.Equal(was.Settings, next.Settings)
	borrowed := was.Policy != "" && was.Policy != policy
	if redivided && (borrowed || precedes(next.Policy)) {
		return true
	}
	return slices.ContainsFunc([]device.Ref{offer.Ref, device.Ref(address)}, func(ref device.Ref) bool {
		return p.owners[ref] != nil && precedes(p.owners[ref].policy)
	})
}

// mayFill reports whether a pool that has no unit in the plan may get some once more is known.
func (p *planner) mayFill(e *entry) bool {
	if len(e.undecided) > 0 {
		return true
	}
	for address, division := range p.wanted.divisions {
		if parts, _ := p.partsUnder(p.wanted, p.byAddress[address]); division.Policy == e.policy && len(parts) == 0 {
			return true
		}
	}
	return false
}

// holdEdits makes all that a held edit would do on the node wait with it, also what takes nothing away.
func (p *planner) holdEdits() {
	reasons := p.emptiedPools()
	change := p.begunChange()
	for _, policy := range slices.Sorted(maps.Keys(reasons)) {
		editsChange := change != nil && p.edited(change, policy) && slices.Contains(change.Policies, policy)
		for _, c := range p.cards {
			wanted := !c.frozen && !c.stuck && p.initiators(c)[policy]
			underWay := editsChange && change.includes(c)
			if wanted || underWay {
				p.requireSlot(c)
				c.policies.add(policy)
				c.held = reasons[policy]
			}
		}
	}
}
