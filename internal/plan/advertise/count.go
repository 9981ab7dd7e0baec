package advertise

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// countOffered notes what each pool has on offer before the plan, also for the pools that are to vanish.
func (a *advertiser) countOffered(c *model.CardSchedule) {
	n := a.node
	for _, offer := range c.Offers {
		if f := n.ByRef[offer.Ref]; f != nil && !n.AwaitsRebuild(offer) && len(a.faults(f, offer.Assignment)) == 0 {
			a.pool(offer.Assignment.Resource).Before += max(1, offer.Assignment.Replicas)
		}
	}
}

// count adds to each pool the card's units that it will have once the steps are done, and says
// why it will lack the others.
func (a *advertiser) count(c *model.CardSchedule) {
	final, possible := c.ToWanted, model.KeysOf(c.Steps)
	if c.Gate != model.Open {
		final, possible = c.ToInForce, model.KeysOf(c.Active)
	}
	impossible := slices.DeleteFunc(slices.Clone(final.Steps), func(step device.Step) bool { return possible.Has(step.Key()) })
	unsettled := model.Unsettled(impossible)
	staysUndivided := slices.ContainsFunc(impossible, func(step device.Step) bool { return step.Spec.Divides() })
	for _, dev := range c.Devices {
		if division, ok := final.Divisions[dev.Address]; ok && division.NumVFs == 0 && dev.GPU == nil {
			a.credit(division.Resource, division.Policy)
			a.missingGPU(c, dev, division.Policy, division.Resource)
		}
	}
	for _, f := range final.Units {
		to, driver := final.Assignments[f.Ref()], a.node.DriverOf(f)
		if neverMade := f.Predicted && staysUndivided; !a.counts(c, f, to) || unsettled.Has(f.Ref()) || neverMade {
			continue
		}
		a.out.Predicted[f.Ref().Device()] = append(a.out.Predicted[f.Ref().Device()], to)
		if to.Mode == v1alpha1.ModeContainer && a.schedule.BringsDriverForVMs(driver) {
			continue
		}
		pool := a.pool(to.Resource)
		pool.Count += max(1, to.Replicas)
		// A whole GPU on VFIO is the only unit that needs no driver of its vendor's.
		needsDriver := f.Parent != nil || !to.Mode.Passthrough()
		if losesDriver := driver.Allowed != "" && driver.Owner != "" && driver.Config == ""; losesDriver && needsDriver {
			pool.Driverless += max(1, to.Replicas)
		}
	}
}

// counts reports whether a unit will be allocatable once it is set up.
func (a *advertiser) counts(c *model.CardSchedule, f *device.Function, to device.PoolAssignment) bool {
	if f.Kind == v1alpha1.KindGPU && to.Mode == v1alpha1.ModeContainer && f.GPU == nil {
		return a.missingGPU(c, f, to.Policy, to.Resource)
	}
	unit, err := a.unit(f, to)
	a.reportFaults(f, to.Resource, a.node.Health.Degradations(f)...)
	switch _, offered := a.out.Offers[f.Address]; {
	case f.ReadError != "" && !offered:
		if len(c.Running) == 0 {
			c.Refuse(&a.found, model.About(model.Unresponsive(f), to.Policy))
		}
	case err != nil:
		c.Refuse(&a.found, model.MissingFiles(f, to, err))
	case unit.Unhealthy != "":
		a.reportFaults(f, to.Resource, a.faults(f, to)...)
	case to.OnDemand != "" && f.GPU.Divided && !model.Unsettled(c.ToWanted.Steps).Has(f.Ref()):
		a.found.Warn("%s is not offered whole, and Riser leaves its slices alone, because someone else has divided it. Undo that to get all of the GPU back.", f)
		return hasRoomForSlices(f, to) && !a.wanted.Withheld.Has(to.Resource)
	default:
		return f.InUse == "" && !a.wanted.Withheld.Has(to.Resource)
	}
	return false
}

// missingGPU says why a GPU's driver does not show it, and reports whether that is likely to pass.
func (a *advertiser) missingGPU(c *model.CardSchedule, f *device.Function, policy, resource string) (likely bool) {
	if slices.ContainsFunc(f.Faults, func(fault device.Fault) bool { return !fault.Degraded }) { // Clearing its faults does not bring such a GPU back.
		a.pool(resource).Lost++
		a.reportFaults(f, resource, a.node.Health.DriverFaults(f)...)
		return false
	}
	a.found.Partial = true
	// The driver cannot show a GPU that is still to be bound to it.
	awaitsBinding := a.node.DriverOf(f).Ready && slices.ContainsFunc(c.Steps, func(step device.Step) bool {
		return step.Function == f && step.Action == device.ActionBindDriver
	})
	if len(c.Active)+len(c.Running) == 0 && !awaitsBinding {
		a.found.Poll = true // A driver's files appear without an event.
		c.Refuse(&a.found, a.node.MissingDriver(f, policy))
	}
	return true
}
