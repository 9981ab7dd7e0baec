package plan

import (
	"cmp"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// compare works out a card's steps to both layouts, and what it has on offer.
func (p *planner) compare(c *card) {
	for _, step := range p.Running {
		if step.Function != nil && slices.ContainsFunc(step.Touches(), func(f *device.Function) bool { return p.cardOf(f) == c }) {
			c.running = append(c.running, step)
		}
	}
	c.toOld, c.toWanted = p.differ(c, p.old), p.differ(c, p.wanted)

	unsettled := unsettledBy(c.toOld.steps)
	for _, f := range c.toOld.units {
		p.offered[f.Ref()] = !p.dormant(p.State.Offers[f.Address]) && !f.Predicted && !unsettled[f.Ref()] && f.InUse == ""
	}
	for _, offer := range c.offers {
		if p.dormant(offer) || p.awaitsDriver(offer) {
			c.dormant.add(offer.Assignment.Policy)
		}
	}
	c.losses = p.findLosses(c)
}

// assess works out which of a card's steps can be taken, and whom they disturb.
func (p *planner) assess(c *card) {
	for i, step := range c.toOld.steps {
		c.toOld.steps[i].Disruptive = p.disturbs(step, p.old) || step.Restoring && onHostsCard(step)
	}
	rebuild, restores := keysOf(c.toOld.steps), rebuildSteps(c)
	for i := range c.toWanted.steps {
		step := &c.toWanted.steps[i]
		step.Disruptive = p.disturbs(*step, p.wanted) || p.replacesDriver(*step) || onHostsCard(*step) && !restores[step.Key()]
		// After a reboot nothing is on offer yet, but only what stood before it comes back unasked.
		reached := step.Affects
		if step.Spec.Divides() {
			reached = step.Touches()
		}
		for _, f := range reached {
			if dormant := p.cardOf(f).dormant; len(dormant) > 0 && (!rebuild[step.Key()] || c.isDriver()) {
				step.Disruptive = true
				c.policies.add(dormant.sorted()...)
			}
		}
	}
	if c.isDriver() {
		p.awaitDriver(c)
	}
	c.frozen = p.mustLeaveAlone(c)
	for _, step := range c.toWanted.steps {
		if why := p.forbidden(step); why != nil && len(c.running) == 0 {
			p.refuseStep(c, step, *why)
		}
	}
	possible := p.permitted(c.toWanted.steps)
	c.stuck = divisions(possible) < divisions(c.toWanted.steps) || p.cannotWork(c, possible)
	if c.frozen || c.stuck {
		return
	}
	c.possible = possible
	for _, step := range c.possible {
		p.out.Steps = append(p.out.Steps, step)
		if step.Disruptive {
			c.needsSlot = true
			p.addOwners(c, step)
		}
	}
	p.chargeLosses(c)
}

// requireSlot makes a card need a slot for all that it is to do, though none of that disturbs a unit on offer.
func (p *planner) requireSlot(c *card) {
	c.needsSlot = true
	for _, step := range c.possible {
		p.addOwners(c, step)
	}
}

// refuseStep reports a step that is forbidden. A clean-up that cannot be done fails no change.
func (p *planner) refuseStep(c *card, step device.Step, why v1alpha1.Problem) {
	if p.cleansUp(step) && !step.Spec.Divides() {
		p.findings.add(about(why, step.Policy))
	} else {
		p.refuse(c, about(why, step.Policy))
	}
}

// rebuildSteps returns the keys of the steps that only make a card what it is in force, as after a reboot.
func rebuildSteps(c *card) set[string] {
	return keysOf(slices.DeleteFunc(slices.Clone(c.toOld.steps), func(step device.Step) bool { return step.Restoring }))
}

// onHostsCard reports whether a step is on a card that the host itself uses. Many drivers drop the link for it.
func onHostsCard(step device.Step) bool {
	return slices.ContainsFunc(withVFs(cmp.Or(step.Function.Parent, step.Function)), func(f *device.Function) bool { return f.InUse != "" })
}

// replacesDriver reports whether a step takes away a driver that Riser installed and that works, or
// keeps away the units of a change that has begun.
func (p *planner) replacesDriver(step device.Step) bool {
	if step.Action != device.ActionSwitchDriver {
		return false
	}
	driver := p.driverOf(step.Function)
	return driver.Allowed != "" && driver.Ready || p.prolongsChange(step)
}

func divisions(steps []device.Step) int {
	count := 0
	for _, step := range steps {
		if step.Spec.Divides() {
			count++
		}
	}
	return count
}

func keysOf(steps []device.Step) set[string] {
	keys := set[string]{}
	for _, step := range steps {
		keys.add(step.Key())
	}
	return keys
}

// unsettledBy returns the functions that are not what they should be until the steps are done.
func unsettledBy(steps []device.Step) set[device.Ref] {
	refs := set[device.Ref]{}
	for _, step := range steps {
		for _, f := range step.Affects {
			if f == step.Function || step.Setting == device.SettingDriver || f.IsSlice() && f.Parent == step.Function {
				refs.add(f.Ref())
			}
		}
	}
	return refs
}

// disturbs reports whether a step affects a unit that is on offer or held. A clean-up whose units are
// withdrawn already takes nothing more away, and only waits for their holders to finish.
func (p *planner) disturbs(step device.Step, l layout) bool {
	return slices.ContainsFunc(step.Affects, func(f *device.Function) bool {
		cleanUp := p.cleansUp(step) && !slices.ContainsFunc(p.holds[f.Address], func(h hold) bool {
			return p.assigned(p.State.Offers[h.unit].Assignment.Policy)
		})
		return p.offered[f.Ref()] || !cleanUp && len(p.holders(step, f, l)) > 0
	})
}

// prolongsChange reports whether a step would keep away the units of a change that has begun. They
// are not on offer, but if the step went ahead unasked, the slot would be freed before they are back.
func (p *planner) prolongsChange(step device.Step) bool {
	change := p.begunChange()
	return change != nil && slices.ContainsFunc(step.Affects, func(f *device.Function) bool {
		c := p.cardOf(f)
		return change.includes(c) && len(c.toWanted.units) > 0
	})
}

func (p *planner) cleansUp(step device.Step) bool { return step.Restoring && !p.assigned(step.Policy) }

// addOwners notes the policies that own what a step affects, before it and after.
func (p *planner) addOwners(c *card, step device.Step) {
	c.policies.add(step.Policy)
	for _, f := range step.Affects {
		if offer, ok := p.State.Offers[f.Address]; ok && !p.retained(offer.Assignment.Policy) {
			c.policies.add(offer.Assignment.Policy)
		}
		for _, h := range p.holds[f.Address] {
			if offer, ok := p.State.Offers[h.unit]; ok {
				c.policies.add(offer.Assignment.Policy)
			}
		}
		if claim, ok := p.wanted.claims[f.Ref()]; ok {
			c.policies.add(claim.Policy)
		}
	}
	if step.Spec.Divides() {
		for _, f := range c.toWanted.units {
			if f.Parent == step.Function {
				c.policies.add(p.wanted.claims[f.Ref()].Policy)
			}
		}
	}
}

// forbidden says why a step would cut the host off, or cannot be known not to.
func (p *planner) forbidden(step device.Step) *v1alpha1.Problem {
	if step.Action == device.ActionSwitchDriver {
		return p.unprepared(step)
	}
	for _, f := range append([]*device.Function{step.Function}, step.TakesFromHost...) {
		if f.ReadError != "" {
			return new(unresponsive(f))
		}
	}
	for _, f := range step.TakesFromHost {
		if f.InUse != "" {
			return new(problem(v1alpha1.ReasonDeviceInUse,
				"Riser will not %s: the host uses %s (%s). Stop using it on the host, or change the policy.", step, f, f.InUse))
		}
	}
	return nil
}

func unresponsive(f *device.Function) v1alpha1.Problem {
	return problem(v1alpha1.ReasonDeviceUnresponsive,
		"%s is left alone: %s. Look in the node's kernel log (dmesg) for a stuck driver.", f, f.ReadError)
}

// permitted leaves out the steps that are forbidden, and those that could only follow one.
func (p *planner) permitted(steps []device.Step) []device.Step {
	return without(steps, func(step device.Step) bool { return p.forbidden(step) != nil })
}

// without leaves out the steps that stop, and each later one that awaits a step that was left out.
func without(steps []device.Step, stop func(device.Step) bool) []device.Step {
	var kept []device.Step
	var holdup device.BlockedSteps
	for _, step := range steps {
		if holdup.Blocks(step) || stop(step) {
			holdup.Add(step)
		} else {
			kept = append(kept, step)
		}
	}
	return kept
}
