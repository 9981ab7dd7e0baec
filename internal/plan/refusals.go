package plan

import (
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// refuseEntry reports that a card cannot be what a pool asks. Whatever else the pool's policy would take
// away on that card then waits until the policy is corrected.
func (p *planner) refuseEntry(c *card, e *entry, why v1alpha1.Problem) {
	c.refusedFor.add(e.policy)
	p.refuse(c, about(why, e.policy))
}

// refuseEverywhere is refuseEntry for a pool that can have no device at all.
func (p *planner) refuseEverywhere(e *entry, why v1alpha1.Problem) {
	for _, c := range p.cards {
		c.refusedFor.add(e.policy)
	}
	p.findings.add(about(why, e.policy))
}

// refuse reports that a part of a card's wanted layout cannot be had, or not yet.
func (p *planner) refuse(c *card, why v1alpha1.Problem) {
	switch {
	case why.Reason.Progressing():
		c.waiting = true
	case len(why.Policies) == 0:
		c.troubled.add("")
	default:
		c.troubled.add(why.Policies...)
	}
	c.failed = c.failed || why.Reason == v1alpha1.ReasonDriverFailed && len(c.toWanted.steps) == 0
	if len(why.Policies) == 0 {
		why = about(why, p.policiesOn(c)...)
	}
	p.findings.add(why)
}

// policiesOn returns the policies that have, or want, something of a card.
func (p *planner) policiesOn(c *card) []string {
	policies := set[string]{}
	for _, d := range []difference{c.toOld, c.toWanted} {
		for _, f := range d.units {
			policies.add(d.claims[f.Ref()].Policy)
		}
		for _, step := range d.steps {
			policies.add(step.Policy)
		}
		for _, dev := range c.devices {
			policies.add(d.divisions[dev.Address].Policy, d.drivers[dev.Address].policy)
		}
	}
	delete(policies, "")
	return policies.sorted()
}

// initiators returns the policies for whose sake a card is to become other than it is in force.
func (p *planner) initiators(c *card) set[string] {
	policies, rebuild := set[string]{}, rebuildSteps(c)
	for _, step := range c.toWanted.steps {
		if !rebuild[step.Key()] {
			policies.add(step.Policy)
		}
	}
	for _, f := range c.toWanted.units {
		if claim := p.wanted.claims[f.Ref()]; claim != p.old.claims[f.Ref()] {
			policies.add(claim.Policy)
		}
	}
	for _, offer := range c.losses {
		if !p.takenByAnother(offer) {
			policies.add(offer.Assignment.Policy)
		}
		policies.add(p.displacers(offer)...)
	}
	// Without a driver, a GPU's division has neither steps nor units yet.
	for _, dev := range c.devices {
		if division, divided := p.wanted.divisions[dev.Address]; divided && division.Policy != p.old.divisions[dev.Address].Policy {
			policies.add(division.Policy)
		}
	}
	return policies
}

// cannotWork reports whether a card would be disturbed for a policy that it cannot satisfy, or that is
// in conflict with another there. Such a card stays as it is.
func (p *planner) cannotWork(c *card, possible []device.Step) bool {
	if len(c.losses) == 0 && !slices.ContainsFunc(possible, func(step device.Step) bool { return step.Disruptive }) {
		return false
	}
	if change := p.begunChange(); change != nil && change.includes(c) && !p.canKeepTo(change) {
		return false // The card is being changed as it was granted.
	}
	refused := maps.Clone(c.refusedFor)
	if c.isDriver() {
		for _, f := range p.driven(c.devices[0]) {
			if driven := p.cardOf(f); driven.stuck {
				maps.Copy(refused, driven.refusedFor)
			}
		}
	}
	return p.initiators(c).intersects(refused)
}
