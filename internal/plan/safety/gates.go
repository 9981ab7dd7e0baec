package safety

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// forbidden says why a step would cut the host off or cannot be known not to, or why the node must not
// be drained for a driver yet.
func (k *checker) forbidden(step device.Step) *v1alpha1.Problem {
	switch driver := k.node.Drivers[step.Vendor]; {
	case !step.OnDriver() || driver.Config == "":
	case driver.Obstacle != "":
		return new(model.Problem(v1alpha1.ReasonDriverFailed, "%s", driver.Obstacle))
	case driver.Installation.Prepared != driver.Config:
		return new(driver.Awaited("preparing"))
	}
	for _, f := range append([]*device.Function{step.Function}, step.TakesFromHost...) {
		if f != nil && f.ReadError != "" {
			return new(model.Unresponsive(f))
		}
	}
	for _, f := range step.TakesFromHost {
		if f.InUse != "" {
			return new(model.Problem(v1alpha1.ReasonDeviceInUse,
				"Riser will not %s: the host uses %s (%s). Stop using it on the host, or change the policy.", step, f, f.InUse))
		}
	}
	return nil
}

func (k *checker) isForbidden(step device.Step) bool { return k.forbidden(step) != nil }

func divisions(steps []device.Step) int {
	return len(slices.DeleteFunc(slices.Clone(steps), func(step device.Step) bool { return !step.Spec.Divides() }))
}

// mustLeaveAlone reports whether a card's steps could pull a device from under someone whom
// Riser cannot see, or cannot stop from taking it.
func (k *checker) mustLeaveAlone(c *model.Verdict) bool {
	n, w := k.node, k.wanted
	if n.Usage.Unknown != "" || len(c.ToWanted.Steps) == 0 {
		return n.Usage.Unknown != ""
	}
	units := c.ToWanted.Units
	if c.IsDriver() {
		units = n.Driven(c.Vendor)
	}
	return slices.ContainsFunc(units, func(f *device.Function) bool { return w.Withheld.Has(w.Assignments[f.Ref()].Resource) }) ||
		slices.ContainsFunc(c.Keys, func(address string) bool { return w.Withheld.Has(w.Divisions[address].Resource) }) ||
		slices.ContainsFunc(c.ToWanted.Steps, func(step device.Step) bool {
			return slices.ContainsFunc(step.Affects, func(f *device.Function) bool { return n.ServedElsewhere(f, k.cardOf(f).Policies, &k.found) })
		})
}

// cannotWork reports whether a card would be disturbed for a policy that it cannot satisfy, or that is
// in conflict with another there. Such a card stays as it is.
func (k *checker) cannotWork(c *model.Verdict, steps []device.Step) bool {
	if len(c.Losses) == 0 && !device.Run(steps).Disruptive() {
		return false
	}
	if k.begun != nil && k.begun.Includes(c.Card) && !k.node.Policies.CanKeepToGrant(k.begun) {
		return false // The card is being changed as it was granted.
	}
	refused := k.wanted.Refused[c.Index]
	if c.IsDriver() {
		for _, f := range k.node.Driven(c.Vendor) {
			if driven := k.cardOf(f); driven.Gate.Is(model.Unreachable) {
				refused = refused.Union(k.wanted.Refused[driven.Index])
			}
		}
	}
	return len(refused.Intersection(c.Initiators)) > 0
}

// reportTies tells each policy that does not get its way which other policy it disagrees with.
func (k *checker) reportTies() {
	type pair struct{ waiting, other string }
	var pairs []pair
	subjects := map[pair][]string{}
	for _, tie := range k.wanted.Ties {
		firstWaits := slices.ContainsFunc(k.cards, func(c *model.Verdict) bool {
			concerned := tie.Card == nil || tie.Card == c.Card
			return concerned && c.Gate.Is(model.Unreachable) && c.Initiators.Has(tie.First)
		})
		between := pair{tie.Second, tie.First}
		if firstWaits {
			between = pair{tie.First, tie.Second}
		}
		if subjects[between] == nil {
			pairs = append(pairs, between)
		}
		if !slices.Contains(subjects[between], tie.What) {
			subjects[between] = append(subjects[between], tie.What)
		}
	}
	for _, between := range pairs {
		k.found.Add(model.Problem(v1alpha1.ReasonPolicyConflict,
			"Policy %s disagrees with policy %s, which has the same priority, about %s. Nothing is taken from either. "+
				"Give one of them a higher spec.priority, or make them agree.", between.waiting, between.other, model.FirstFew(subjects[between])), between.waiting)
	}
}
