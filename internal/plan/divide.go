package plan

import (
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// divide lets the first pool that asks for a number of VFs on a card decide that number.
func (p *planner) divide() {
	deciders := map[string]*entry{}
	total := 0
	for _, e := range p.entries {
		count, divides := e.numVFs()
		if !divides {
			continue
		}
		for _, dev := range p.Inventory.Devices {
			lineage := p.lineage(dev.PredictVF(0))
			lineage[0].Address = "" // One VF's address says nothing about the card.
			if dev.Bridge() || !e.matcher.matches(lineage) || !e.matcher.intends(lineage) || p.hasOtherVFs(e, dev) {
				continue
			}
			if owner := p.takenWhole(e, dev); owner != nil {
				p.outvote(e.policy, owner.policy, p.cardOf(dev), dev.Address)
				continue
			}
			if first := deciders[dev.Address]; first != nil {
				p.yield(e, first, dev)
				continue
			}
			if dev.SRIOV != nil && p.underGIM(dev) {
				deciders[dev.Address] = e
				p.followGIM(e, dev)
				continue
			}
			named := e.matcher.names(lineage[1:])
			why, passOver := p.cannotDivide(e, dev, named, total)
			if why == nil {
				deciders[dev.Address], total = e, total+count
				p.wanted.divisions[dev.Address] = device.Division{Policy: e.policy, Resource: e.ResourceName, NumVFs: count, Named: named}
				continue
			}
			e.refused.add(dev.Address)
			old, divided := p.old.divisions[dev.Address]
			if passOver && !divided {
				e.passedOver = append(e.passedOver, *why)
				continue
			}
			// A mistake in an edit must not take away the VFs that the card has.
			deciders[dev.Address] = e
			p.refuseEntry(p.cardOf(dev), e, *why)
			if divided {
				p.wanted.divisions[dev.Address], total = old, total+old.NumVFs
			}
		}
	}
}

// hasOtherVFs reports whether a card was found with VFs, none of them on a driver that the pool asks for.
func (p *planner) hasOtherVFs(e *entry, dev *device.Function) bool {
	_, divided := p.originals[dev.Ref()].Settings[device.SettingNumVFs]
	return !divided && len(dev.VFs) > 0 &&
		!slices.ContainsFunc(dev.VFs, func(vf *device.Function) bool { return e.matcher.matchesDriver(p.lineage(vf)) })
}

// takenWhole returns the pool of an earlier policy that has a card as one unit, and so keeps e from dividing it.
func (p *planner) takenWhole(e *entry, dev *device.Function) *entry {
	if _, divided := p.wanted.divisions[dev.Address]; divided || len(p.vfsUnder(p.wanted, dev)) > 0 {
		return nil
	}
	lineage := p.lineage(dev)
	for _, earlier := range p.entries {
		if earlier.policy == e.policy {
			break
		}
		if m := earlier.matcher; earlier.SRIOV == nil && m.matches(lineage) && m.intends(lineage) && m.matchesDriver(lineage) {
			return earlier
		}
	}
	return nil
}

// yield deals with a pool that asks for VFs on a card whose number an earlier pool has decided.
func (p *planner) yield(e, first *entry, dev *device.Function) {
	count, _ := e.numVFs()
	decided, _ := first.numVFs()
	switch {
	case count == decided:
		e.refused[dev.Address] = first.refused[dev.Address]
	case e.policy == first.policy:
		p.refuseEntry(p.cardOf(dev), e, problem(v1alpha1.ReasonPoolConflict,
			"The %s asks for %d VFs on %s, where the earlier pool %s asks for %d. Give them the same numVFs.",
			e, count, dev, first.ResourceName, decided))
	default:
		p.outvote(e.policy, first.policy, p.cardOf(dev), fmt.Sprintf("the number of VFs on %s (%d, not %d)", dev, decided, count))
	}
}

// cannotDivide says why a card cannot get a pool's VFs, and whether a pool that does not name
// the card should simply pass it over.
func (p *planner) cannotDivide(e *entry, dev *device.Function, named bool, total int) (why *v1alpha1.Problem, passOver bool) {
	switch count, _ := e.numVFs(); {
	case dev.SRIOV == nil:
		return new(problem(v1alpha1.ReasonUnsupportedDevice,
			"%s cannot have VFs for the %s: it has no SR-IOV capability. Exclude the card, or enable SR-IOV %s.",
			dev, e, dev.FirmwareAdvice(count))), !named
	case dev.InUse != "" && !named && count != dev.NumVFs():
		return new(problem(v1alpha1.ReasonDeviceInUse,
			"%s gets no VFs for the %s: the host uses it (%s). Name it in match.addresses or match.interfaces to allow that.",
			dev, e, dev.InUse)), true
	case dev.NumVFs() == 0 && !e.SRIOV.BreakHardwareBond && p.old.divisions[dev.Address].NumVFs == 0 && p.hardwareBond(dev) != "":
		return new(problem(v1alpha1.ReasonDeviceInUse,
			"%s gets no VFs for the %s: they would end the card's hardware bond, and take the RDMA device %s from the host. "+
				"Leave the card out of the match, or set sriov.breakHardwareBond: true.", dev, e, p.hardwareBond(dev))), !named
	case count > dev.SRIOV.TotalVFs:
		return new(problem(v1alpha1.ReasonVFCreationFailed,
			"%s cannot have the %d VFs of the %s: it allows %d. Lower numVFs, or raise the limit %s.",
			dev, count, e, dev.SRIOV.TotalVFs, dev.FirmwareAdvice(count))), false
	case total+count > v1alpha1.MaxUnitsPerNode:
		return new(problem(v1alpha1.ReasonTooManyUnits,
			"%s gets no VFs for the %s: the node would have more than %d units. Lower numVFs, or match fewer cards.",
			dev, e, v1alpha1.MaxUnitsPerNode)), false
	default:
		return nil, false
	}
}

// hardwareBond returns the RDMA device that a port shares with the other ports of its card, or "".
// Only the card's first function shows that device.
func (p *planner) hardwareBond(port *device.Function) string {
	slot, _, _ := strings.Cut(port.Address, ".")
	if first := p.byAddress[slot+".0"]; first != nil && first.Net.RDMA.Bonded() {
		return first.Net.RDMA.Name
	}
	return ""
}
