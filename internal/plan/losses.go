package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// findLosses returns the offers on a card that the wanted layout takes away, with or without a step.
func (p *planner) findLosses(c *card) []Offer {
	present := map[device.Ref]*device.Function{}
	for _, f := range c.toOld.units {
		present[f.Ref()] = f
	}
	var losses []Offer
	for _, offer := range c.offers {
		next, kept := p.wanted.claims[offer.Ref]
		switch f := present[offer.Ref]; {
		case kept && !narrows(offer.Assignment, next):
		case f != nil && p.stillOffered(f, offer), f == nil && p.awaitsDriver(offer) && !p.listsPool(offer.Assignment):
			losses = append(losses, offer)
		}
	}
	return losses
}

// narrows reports whether a pod that could have a unit under one claim cannot count on as much under the next.
func narrows(was, next device.PoolAssignment) bool {
	sameMode := was.Mode == next.Mode || was.Mode == v1alpha1.ModeVFIO && next.Mode == v1alpha1.ModeVirtualMachine
	// The first replicas change the unit's ID, and end its exclusive use.
	keepsIDs := was.Replicas == next.Replicas || was.Replicas > 0 && next.Replicas > was.Replicas
	losesFiles := was.RDMA && !next.RDMA || was.VhostNet && !next.VhostNet
	return was.Resource != next.Resource || was.API != next.API || !sameMode || !keepsIDs || losesFiles
}

// stillOffered reports whether f is still the unit that was offered. What the hardware or the host's
// admin has taken away is not the spec's doing, and waits for no slot.
func (p *planner) stillOffered(f *device.Function, offer Offer) bool {
	if f.Protected() != "" {
		return false
	}
	if f.Parent == nil {
		_, divided := p.partsUnder(p.old, f)
		_, rebound := p.originals[f.Ref()].Settings[device.SettingDriver]
		parkedByHand := offer.Assignment.Mode == v1alpha1.ModeContainer && f.Driver != "" && !f.OnHostDriver() && !rebound
		if divided || parkedByHand {
			return false
		}
	}
	if p.dormant(offer) {
		return true
	}
	replaced := offer.ID != "" && f.GPU != nil && f.GPU.ID != offer.ID
	return p.offered[f.Ref()] && !replaced
}

// awaitsDriver reports whether an offer is for a GPU or a slice that cannot be seen until its driver is back.
func (p *planner) awaitsDriver(offer Offer) bool {
	dev := p.byAddress[offer.Ref.Device()]
	return offer.Vendor != "" && dev.GPU == nil && !p.driverOf(dev).Ready
}

// listsPool reports whether any policy still has a pool that would offer units as a claim did.
func (p *planner) listsPool(claim device.PoolAssignment) bool {
	return slices.ContainsFunc(p.entries, func(e *entry) bool { return e.ResourceName == claim.Resource && e.api() == claim.API })
}

// chargeLosses makes a card's losses need a slot, from the policies that have the units and those that get them.
func (p *planner) chargeLosses(c *card) {
	for _, offer := range c.losses {
		c.needsSlot = true
		c.policies.add(offer.Assignment.Policy)
		if next, kept := p.wanted.claims[offer.Ref]; kept {
			c.policies.add(next.Policy)
		}
		c.policies.add(p.displacers(offer)...)
	}
}

// displacers returns the other policies that cost a pool its unit without claiming that unit: by taking
// the pool's name, or by excluding the unit, which the default policy then leaves out.
func (p *planner) displacers(offer Offer) (policies []string) {
	if winner := p.displaced[poolOf(offer.Assignment)]; winner != "" {
		policies = append(policies, winner)
	}
	if !p.isDefault(offer.Assignment.Policy) {
		return policies
	}
	lineage := p.lineage(p.byAddress[offer.Ref.Device()])
	for _, e := range p.entries {
		if !p.isDefault(e.policy) && e.matcher.excludes(lineage) {
			policies = append(policies, e.policy)
		}
	}
	return policies
}

// loses reports whether the card's wanted layout takes a unit away.
func (c *card) loses(ref device.Ref) bool {
	return slices.ContainsFunc(c.losses, func(offer Offer) bool { return offer.Ref == ref })
}

// describeLosses says, for each pool, what a change's cards stop offering.
func (p *planner) describeLosses(cards []*card) []string {
	type move struct{ from, to string }
	counts := map[move]int{}
	for _, c := range cards {
		for _, offer := range c.losses {
			m := move{from: offer.Assignment.Resource}
			if next, kept := p.wanted.claims[offer.Ref]; kept && len(c.possible) == 0 {
				m.to = offeredAs(offer.Assignment, next)
			}
			counts[m] += max(1, offer.Assignment.Replicas)
		}
	}
	var phrases []string
	for _, m := range slices.SortedFunc(maps.Keys(counts), func(a, b move) int { return cmp.Compare(a.from+" "+a.to, b.from+" "+b.to) }) {
		if m.to == "" {
			phrases = append(phrases, fmt.Sprintf("withdraw %d of %s", counts[m], m.from))
		} else {
			phrases = append(phrases, fmt.Sprintf("offer %d of %s %s", counts[m], m.from, m.to))
		}
	}
	return phrases
}

// offeredAs says how the next claim on a unit differs from the last.
func offeredAs(was, next device.PoolAssignment) string {
	switch {
	case was.Resource != next.Resource:
		return "as " + next.Resource
	case was.API != next.API:
		return "through " + string(cmp.Or(next.API, v1alpha1.APIDevicePlugin))
	case was.Mode != next.Mode:
		return "in mode " + string(next.Mode)
	case was.Replicas != next.Replicas:
		return "with other sharing"
	default:
		return "with fewer device files"
	}
}

// holdersOfLosses returns the pods that have a unit which a card is to stop offering. Nothing is done to
// such a unit, so they are waited for at most.
func (p *planner) holdersOfLosses(c *card) []v1alpha1.Holder {
	var holders []v1alpha1.Holder
	for _, offer := range c.losses {
		if f := p.byRef[offer.Ref]; f != nil {
			holders = append(holders, p.holders(device.Step{}, f, p.wanted)...)
		}
	}
	return holders
}

// countOffered notes what each pool has on offer before the plan, also for the pools that are to vanish.
func (p *planner) countOffered(c *card) {
	for _, offer := range c.offers {
		if f := p.byRef[offer.Ref]; f != nil && !p.dormant(offer) && len(p.unitFaults(f, offer.Assignment)) == 0 {
			p.pools.get(offer.Assignment.Resource).Before += max(1, offer.Assignment.Replicas)
		}
	}
}
