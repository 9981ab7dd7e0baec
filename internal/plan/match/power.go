package match

import (
	"cmp"
	"fmt"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// powerObstacle says why the card of a unit cannot have a pool's power limit.
func powerObstacle(e *entry, f *device.Function) *v1alpha1.Problem {
	card := f.Whole()
	if unknown := card.IsWholeGPU() && !powerKnown(card); unknown || e.PowerLimitWatts == nil {
		return nil
	}
	if !card.IsWholeGPU() || !card.GPU.Power.Adjustable() {
		return new(model.Problem(v1alpha1.ReasonUnsupportedDevice,
			"%s cannot join the %s: its driver lets no power limit be set. Remove powerLimitWatts, or match other GPUs.", card, e))
	}
	if power, wanted := card.GPU.Power, *e.PowerLimitWatts*device.MilliwattsPerWatt; wanted < power.MinMilliwatts || wanted > power.MaxMilliwatts {
		return new(model.Problem(v1alpha1.ReasonUnsupportedDevice,
			"%s cannot have the power limit %d W of the %s: it allows %s. Correct powerLimitWatts.", card, *e.PowerLimitWatts, e, device.PowerRange(power)))
	}
	return nil
}

func powerKnown(card *device.Function) bool { return card.GPU != nil && card.GPU.Power != nil }

// powerLimit returns the limit that a pool gives the card of one of its units, or 0. A card has one limit for all its
// slices, which the first pool that names a limit decides.
func (a assigner) powerLimit(e *entry, f *device.Function) int {
	if e.PowerLimitWatts == nil {
		return 0
	}
	card, b, wanted := f.Whole(), a.builder, *e.PowerLimitWatts
	if card.GPU != nil && !powerKnown(card) { // The lack of a driver is reported anyway.
		b.found.Merge(model.Findings{Problems: []v1alpha1.Problem{e.Blame(model.PowerUnknown(card))}, Partial: true, Poll: true})
	}
	first := cmp.Or(a.limiters[card.Address], e)
	a.limiters[card.Address] = first
	switch decided := *first.PowerLimitWatts; {
	case wanted == decided:
		return int(wanted)
	case e.Policy == first.Policy:
		b.refuse(card, e, model.Problem(v1alpha1.ReasonPoolConflict,
			"The %s asks for %d W on %s, where the earlier pool %s asks for %d W. A card has one power limit, so give them the same powerLimitWatts.",
			e, wanted, card, first.ResourceName, decided))
	default:
		b.conflicts.record(e.Policy, first.Policy, a.node.CardOf(card), fmt.Sprintf("the power limit of %s (%d W, not %d W)", card, decided, wanted))
	}
	return 0
}
