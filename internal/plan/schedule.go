package plan

import (
	"cmp"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// schedule picks the layout that a card follows in this plan, and the steps that can start now.
func (p *planner) schedule(c *card) {
	switch {
	case c.frozen:
		c.course = &c.toOld
	case c.stuck, c.needsSlot && !c.granted:
		// The card keeps serving as it did. It may still be rebuilt after a reboot, and cleaned
		// up after a policy whose units are gone.
		c.course = &c.toOld
		c.active = without(p.permitted(c.toOld.steps), func(step device.Step) bool { return step.Disruptive })
		c.active = slices.DeleteFunc(c.active, func(step device.Step) bool { return step.Restoring && !p.cleansUp(step) })
	default:
		c.course, c.active = &c.toWanted, c.possible
	}
	for _, dev := range c.devices {
		if division, ok := c.course.divisions[dev.Address]; ok {
			p.out.State.Divisions[dev.Address] = division
		}
	}

	p.out.Active = append(p.out.Active, c.active...)

	for _, step := range slices.Concat(c.running, c.active) {
		// A step that has a holder is not tried again, so its last failure must not stop the drain.
		if len(p.holdersOf(c.course.layout, step)) == 0 && p.reportFailure(step) {
			c.failed = true
		}
	}
	p.reportPending(c)
	if len(c.running) > 0 || c.needsSlot && c.granted && p.awaitsApproval(p.change) {
		return
	}
	batch := without(c.active, func(step device.Step) bool {
		// What cannot be read yet cannot be journalled, and is left to the next plan.
		_, known := step.Function.Current(step.Setting)
		return !known || p.Attempts[step.Key()].BackingOff || p.driverMustWait(step) || p.hiveMayGrow(step) ||
			c.awaitsReadBack(step) || len(p.holdersOf(c.course.layout, step)) > 0
	})
	if len(batch) > 0 {
		p.out.Batches, c.started = append(p.out.Batches, batch), true
	}
}

// reportFailure reports whether a step failed when it was last tried, and says so.
func (p *planner) reportFailure(step device.Step) bool {
	failure := p.Attempts[step.Key()].Failure
	if failure == "" {
		return false
	}
	reason := cmp.Or(step.Spec.Failure, v1alpha1.ReasonConfigurationFailed)
	p.findings.add(about(problem(reason, "Failed to %s: %s.", step, failure), p.waitingFor(step)...))
	return true
}

// reportPending says what a card is doing, or waiting for.
func (p *planner) reportPending(c *card) {
	steps := c.active
	if len(steps) == 0 {
		steps = c.running
	}
	if len(steps) == 0 {
		return
	}
	reason := v1alpha1.ReasonConfiguring
	switch {
	case p.cleansUp(steps[0]):
		reason = v1alpha1.ReasonRestoring
	case steps[0].Action == device.ActionSwitchDriver:
		reason = v1alpha1.ReasonDriverPending
	case steps[0].Action == device.ActionBindVFIO:
		reason = v1alpha1.ReasonVFIOBindingPending
	}
	if holders := p.holdersOf(c.course.layout, c.active...); len(holders) > 0 {
		p.out.Poll = true
		p.findings.add(about(problem(reason, "Riser is waiting for %s to let go, to %s.", describe(holders), describe(device.Fold(steps))), p.waitingFor(steps...)...))
		return
	}
	p.findings.add(about(problem(reason, "Riser is about to %s.", describe(device.Fold(steps))), p.waitingFor(steps...)...))
}

// waitingFor returns the policies that want some steps, or whose units are off offer until those are done.
func (p *planner) waitingFor(steps ...device.Step) []string {
	policies := set[string]{}
	for _, step := range steps {
		policies.add(step.Policy)
		for _, f := range step.Affects {
			policies.add(p.wanted.claims[f.Ref()].Policy)
		}
		if step.Spec.Divides() && p.cardOf(step.Function) != nil {
			policies.add(p.policiesOn(p.cardOf(step.Function))...)
		}
	}
	delete(policies, "")
	return policies.sorted()
}
