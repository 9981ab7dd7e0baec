package plan

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// count adds to each pool the card's units that it will have once the steps are done, and says
// why it will lack the others.
func (p *planner) count(c *card) {
	final, possible := &c.toWanted, keysOf(c.possible)
	if c.frozen || c.stuck {
		final, possible = &c.toOld, keysOf(c.active)
	}
	impossible := slices.DeleteFunc(slices.Clone(final.steps), func(step device.Step) bool { return possible[step.Key()] })
	unreachable := unsettledBy(impossible)
	for _, dev := range c.devices {
		if division, ok := final.divisions[dev.Address]; ok && division.NumVFs == 0 && dev.GPU == nil {
			p.pools.get(division.Resource).policies.add(division.Policy)
			p.missingGPU(c, dev, division.Policy, division.Resource)
		}
	}
	for _, f := range c.toWanted.units {
		p.describePassthrough(f, p.wanted.claims[f.Ref()])
	}
	// What is still on offer keeps its labels, and its place in KubeVirt's allow-list.
	for _, f := range c.course.units {
		p.label(f, c.course.claims[f.Ref()])
		p.describePassthrough(f, c.course.claims[f.Ref()])
	}
	for _, f := range final.units {
		claim := final.claims[f.Ref()]
		if p.counts(c, f, claim) && !unreachable[f.Ref()] && (!f.Predicted || divisions(impossible) == 0) {
			c.predicted[f.Ref().Device()] = append(c.predicted[f.Ref().Device()], claim)
			if claim.Mode == v1alpha1.ModeContainer && p.getsDriverForVMs(f) {
				continue
			}
			pool := p.pools.get(claim.Resource)
			pool.Count += max(1, claim.Replicas)
			// A whole GPU on VFIO is the only unit that needs no driver of its vendor's.
			if p.losesDriver(f) && (f.Parent != nil || !claim.Mode.Passthrough()) {
				pool.Driverless += max(1, claim.Replicas)
			}
		}
	}
}

// getsDriverForVMs reports whether a GPU's driver is to be replaced by one under which containers cannot use it.
func (p *planner) getsDriverForVMs(f *device.Function) bool {
	vendor := p.driverOf(f).Vendor
	return p.driverChanging(f) && p.managed(vendor).ForVMs && !p.cardAt[string(vendor)].stuck
}

func (p *planner) managed(vendor v1alpha1.Vendor) device.ManagedDriver {
	if policy := p.Spec.DriverPolicy(vendor); policy != nil {
		return p.Vendors.Named(vendor).Traits().Driver(policy.Drivers)
	}
	return device.ManagedDriver{}
}

// counts reports whether a unit will be allocatable once it is set up.
func (p *planner) counts(c *card, f *device.Function, claim device.PoolAssignment) bool {
	if f.Kind == v1alpha1.KindGPU && claim.Mode == v1alpha1.ModeContainer && f.GPU == nil {
		return p.missingGPU(c, f, claim.Policy, claim.Resource)
	}
	unit, err := p.unit(f, claim)
	_, offered := p.out.State.Offers[f.Address]
	switch {
	case f.ReadError != "" && !offered:
		if len(c.running) == 0 {
			p.refuse(c, about(unresponsive(f), claim.Policy))
		}
	case err != nil:
		p.refuse(c, about(missingFiles(f, claim, err), claim.Policy))
	case unit.Unhealthy != "":
		p.reportFaults(f, claim.Resource, p.unitFaults(f, claim)...)
	default:
		return f.InUse == "" && !p.pools.get(claim.Resource).withheld
	}
	return false
}

func missingFiles(f *device.Function, claim device.PoolAssignment, err error) v1alpha1.Problem {
	return problem(v1alpha1.ReasonDeviceNodeMissing, "%s cannot join %s: %v.", f, claim.Resource, err)
}

// missingGPU says why a GPU's driver does not show it, and reports whether that is likely to pass.
func (p *planner) missingGPU(c *card, f *device.Function, policy, resource string) (likely bool) {
	if len(f.Faults) > 0 {
		p.reportLost(f, resource)
		return false
	}
	p.out.Partial = true
	// The driver cannot show a GPU that is still to be bound to it.
	awaitsBinding := p.driverOf(f).Ready && slices.ContainsFunc(c.possible, func(step device.Step) bool {
		return step.Function == f && step.Action == device.ActionBindDriver
	})
	if len(c.active)+len(c.running) == 0 && !awaitsBinding {
		p.refuse(c, p.withOptOut(p.noDriver(f), policy))
	}
	return true
}
