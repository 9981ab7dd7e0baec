package plan

import (
	"fmt"
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// decideDivisions has a vendor divide its GPUs, but refuses each ask that would also cut up a GPU which
// another pool offers as it is. That pool's name would come to mean a smaller device.
func (p *planner) decideDivisions(vendor device.Vendor, gpus []*device.Function, asks map[string][]device.DivisionRequest) map[string]device.Decision {
	refusals := map[string]map[int]device.Refusal{}
	for {
		decisions := vendor.Divide(gpus, asks, p.foundSettings)
		i := slices.IndexFunc(gpus, func(dev *device.Function) bool {
			return p.shrunkPool(vendor, dev, asks[dev.Address], decisions[dev.Address]) != nil
		})
		if i < 0 {
			for address, refused := range refusals {
				decision := decisions[address]
				maps.Copy(refused, decision.Refusals)
				decision.Refusals = refused
				decisions[address] = decision
			}
			return decisions
		}
		follower, decision := gpus[i], decisions[gpus[i].Address]
		why := fmt.Sprintf("that would also divide %s, in the same %s, and make the %s offer smaller devices. "+
			"Give the other GPUs there a pool with partition, or list them in match.exclude",
			follower, vendor.Traits().Fabric, p.shrunkPool(vendor, follower, asks[follower.Address], decision))
		for _, dev := range p.cardOf(follower).devices {
			if j := slices.IndexFunc(asks[dev.Address], func(ask device.DivisionRequest) bool { return ask.Rank == decision.Rank }); j >= 0 {
				asks[dev.Address] = slices.Delete(asks[dev.Address], j, j+1)
				if refusals[dev.Address] == nil {
					refusals[dev.Address] = map[int]device.Refusal{}
				}
				refusals[dev.Address][decision.Rank] = device.Refusal{Why: why}
			}
		}
	}
}

// shrunkPool returns the pool without a partition that would get the smaller parts of a GPU which only
// follows another's division, or nil. A GPU that follows that division already goes on doing so.
func (p *planner) shrunkPool(vendor device.Vendor, dev *device.Function, asks []device.DivisionRequest, decision device.Decision) *entry {
	asked := slices.ContainsFunc(asks, func(ask device.DivisionRequest) bool { return ask.Rank == decision.Rank })
	if len(decision.Settings) == 0 || asked {
		return nil
	}
	if was := p.State.Divisions[dev.Address]; was.Resource == p.entries[decision.Rank].ResourceName && maps.Equal(was.Settings, decision.Settings) {
		return nil
	}
	found := p.foundSettings(dev)
	next := maps.Clone(found)
	maps.Copy(next, decision.Settings)
	if len(vendor.Slices(dev, next).Profiles) <= max(1, len(vendor.Slices(dev, found).Profiles)) {
		return nil
	}
	lineage := p.lineage(dev)
	for _, e := range p.entries {
		plain := e.Mode == v1alpha1.ModeContainer && e.Partition == nil && e.MIG == nil && e.SRIOV == nil
		if !e.matcher.matches(lineage) || !e.matcher.matchesDriver(lineage) || !plain && e.Partition == nil {
			continue
		}
		if plain {
			return e
		}
		return nil
	}
	return nil
}

// keepFollowers lets the GPUs that follow a division keep theirs too, unless they have been given another.
func (p *planner) keepFollowers(dev *device.Function, kept device.Division) {
	for _, member := range p.hive(dev) {
		_, decided := p.wanted.divisions[member.Address]
		if old := p.old.divisions[member.Address]; !decided && old.Policy == kept.Policy && old.Resource == kept.Resource {
			p.wanted.divisions[member.Address] = old
		}
	}
}
