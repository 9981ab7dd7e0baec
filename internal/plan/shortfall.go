package plan

import (
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// recordExpectations notes what a change is to leave on offer, when it begins and whenever one of its
// policies is edited. Later plans predict less once something has gone wrong, so they cannot be asked.
func (p *planner) recordExpectations(change *Change) {
	stale := change.Granted == nil || slices.ContainsFunc(change.Policies, func(policy string) bool { return p.edited(change, policy) })
	if p.Usage.Unknown != "" {
		return
	}
	change.Granted = &Assignment{Policies: p.Spec.Policies, Released: p.Spec.Released}
	if !stale {
		return
	}
	// A pool that this version of the policies empties has no more to lose to a later edit.
	change.Served = slices.DeleteFunc(slices.Clone(change.Served), func(pool PoolName) bool {
		return !slices.ContainsFunc(p.entries, func(e *entry) bool {
			return pool == PoolName{e.policy, e.ResourceName} && (p.pools.get(e.ResourceName).policies[e.policy] || p.mayFill(e))
		})
	})
	refused := set[string]{}
	change.Expected = map[string]int{}
	for _, c := range p.cards {
		if !p.reaches(change, c) {
			continue
		}
		maps.Copy(refused, c.refusedFor)
		if !change.includes(c) {
			maps.Copy(refused, c.troubled)
		}
		for _, dev := range c.devices {
			if count := p.expectedUnits(c, dev); count > 0 {
				change.Expected[dev.Address] = count
			}
		}
	}
	// The lack of an IOMMU is what a reboot is for, and excuses nothing afterwards.
	change.Refused = slices.DeleteFunc(refused.sorted(), func(policy string) bool { return change.reboots() && p.reboot.wantedBy[policy] })
}

// expectedUnits returns how many units a device should have on offer in the end.
func (p *planner) expectedUnits(c *card, dev *device.Function) int {
	count := 0
	for _, claim := range c.predicted[dev.Address] {
		if !p.mayLapse(dev, claim.Policy, claim.Resource) {
			count++
		}
	}
	// Units that cannot be foreseen must at least come.
	unforeseen := slices.ContainsFunc(p.entries, func(e *entry) bool { return e.undecided[dev.Address] })
	if division, divided := p.wanted.divisions[dev.Address]; divided && dev.Kind == v1alpha1.KindGPU && !c.stuck {
		parts, _ := p.partsUnder(p.wanted, dev)
		unforeseen = unforeseen || len(parts) == 0 && !p.mayLapse(dev, division.Policy, division.Resource)
	}
	if unforeseen {
		return max(count, 1)
	}
	return count
}

// mayLapse reports whether an optional pool is meant to lose a GPU with a change of its driver: the
// policy that installed the driver has left, or the new driver is for the node's pools of virtual GPUs.
func (p *planner) mayLapse(dev *device.Function, policy, resource string) bool {
	vendor := p.driverOf(dev).Vendor
	required := slices.ContainsFunc(p.entries, func(e *entry) bool {
		return e.policy == policy && e.ResourceName == resource && (!e.Optional() || e.Mode.Passthrough())
	})
	switch saved, replaced := p.originals[device.Ref(vendor)].Settings[device.SettingDriverConfig]; {
	case required || vendor == "":
		return false
	case p.Spec.DriverPolicy(vendor) == nil:
		return replaced && !p.assigned(saved.Policy)
	default:
		return p.getsDriverForVMs(dev) && slices.ContainsFunc(p.entries, func(e *entry) bool {
			return e.Match.Kind == v1alpha1.KindGPU && (e.VGPU != nil || e.SRIOV != nil)
		})
	}
}

// reportShortfall reports whether a card offers less than a change was to leave it with. It says so if
// nothing else explains that.
func (p *planner) reportShortfall(change *Change, c *card) (short bool) {
	for _, dev := range c.devices {
		expected, offered := change.Expected[dev.Address], c.served[dev.Address]
		// How many partitions a mode gives is the driver's to say, and an older kernel runs out of minors for the last.
		allSlices := offered > 0 && offered == len(dev.Slices)
		if offered >= expected || allSlices || p.unhealthy(dev) != "" {
			continue
		}
		short = true
		busy := c.needsSlot && !c.granted || c.frozen || len(c.toWanted.steps)+len(c.running)+len(c.awaited) > 0
		switch {
		case p.leftDriverless(change, dev) && !busy:
			p.findings.add(about(problem(v1alpha1.ReasonDriverFailed,
				"The node's pools have lost their %s GPUs, as Riser has removed its driver and the host has none of its own. "+
					"Put the driver back in a policy, install one on the host, or remove those pools.", p.driverOf(dev).Vendor), change.Policies...))
		case !busy && !c.waiting && len(c.troubled) == 0:
			p.findings.add(about(problem(v1alpha1.ReasonInsufficientDevices,
				"%s has %d units on offer after the change, and was to have %d. Compare the pools' match with status.devices, or revert the policy.",
				dev, offered, expected), change.Policies...))
		}
	}
	return short
}

// leftDriverless reports whether a change has removed a GPU's driver, and no other has come or is coming.
func (p *planner) leftDriverless(change *Change, f *device.Function) bool {
	return change.Targets[string(p.driverOf(f).Vendor)] != "" && p.withoutDriver(f)
}

// losesDriver reports whether the plan removes the driver that Riser installed for a GPU, and installs no other.
func (p *planner) losesDriver(f *device.Function) bool {
	driver := p.driverOf(f)
	return driver.Allowed != "" && p.driverReplaced(f) && p.wanted.drivers[string(driver.Vendor)].config == ""
}
