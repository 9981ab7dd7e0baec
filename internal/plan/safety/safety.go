// Package safety decides what may be done to each card: which steps are forbidden, which need a slot and
// from whose budget, and which edits look like a mistake.
package safety

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// Check returns a verdict for each card.
func Check(n *model.Node, w *model.Wanted, diffs []*model.Diff) ([]*model.Verdict, model.Findings) {
	k := checker{node: n, wanted: w, begun: n.State.Begun()}
	for _, d := range diffs {
		k.cards = append(k.cards, &model.Verdict{Diff: d, Budgets: sets.New[string]()})
	}
	for _, c := range k.cards {
		k.judge(c)
	}
	k.guardOperation()
	k.holdEdits()
	k.reportTies()
	return k.cards, k.found
}

type checker struct {
	node   *model.Node
	wanted *model.Wanted
	// begun is the operation under way, or nil.
	begun *model.Operation
	cards []*model.Verdict
	found model.Findings
}

func (k *checker) cardOf(f *device.Function) *model.Verdict { return k.cards[k.node.CardOf(f).Index] }

func (k *checker) judge(c *model.Verdict) {
	steps, inForce := slices.Clone(c.ToWanted.Steps), model.KeysOf(c.ToInForce.Steps)
	for i, step := range steps {
		// After a reboot nothing is on offer yet, but only what stood before the reboot comes back unasked.
		var affected sets.Set[string]
		if !inForce.Has(step.Key()) {
			affected = k.suspendedBy(step)
		}
		dropsHostsLink := onHostsCard(step) && !c.Rebuilds.Has(step.Key())
		steps[i].Disruptive = k.disturbs(step, k.wanted.Layout) || k.replacesDriver(step) || dropsHostsLink || len(affected) > 0
		c.Budgets = c.Budgets.Union(affected)
	}
	if k.mustLeaveAlone(c) {
		c.Gate = model.Blocked
	} else {
		c.InterimSteps = k.interimSteps(c)
	}
	for _, step := range steps {
		switch why := k.forbidden(step); {
		case why == nil || len(c.Running) > 0:
		case k.node.Policies.CleansUp(step) && !step.Spec.Divides():
			k.found.Add(*why, step.Policy) // A clean-up that cannot be done fails no operation.
		default:
			c.Refuse(&k.found, model.About(*why, step.Policy))
		}
	}
	allowed := model.Without(steps, k.isForbidden)
	if divisions(allowed) < divisions(steps) || k.cannotWork(c, allowed) {
		c.Gate |= model.Unreachable
	}
	if c.Gate != model.Open {
		return
	}
	c.Steps = allowed
	for _, step := range c.Steps {
		if step.Disruptive {
			k.requireSlot(c, step)
		}
	}
	// A loss needs a slot from the policy that has the unit, and from those that get it.
	for _, loss := range c.Losses {
		k.requireSlot(c)
		c.Budgets.Insert(loss.Assignment.Policy).Insert(loss.Displacers...)
		if next, kept := k.wanted.Assignments[loss.Ref]; kept {
			c.Budgets.Insert(next.Policy)
		}
	}
}

// interimSteps returns the steps that a card may take while it keeps serving as it did.
func (k *checker) interimSteps(c *model.Verdict) []device.Step {
	harmless := model.Without(model.Without(c.ToInForce.Steps, k.isForbidden), func(step device.Step) bool {
		dropsHostsLink := step.Restoring && onHostsCard(step)
		return dropsHostsLink || k.disturbs(step, k.node.InForce)
	})
	return slices.DeleteFunc(harmless, func(step device.Step) bool { return step.Restoring && !k.node.Policies.CleansUp(step) })
}

// suspendedBy returns the policies whose suspended units a step would keep away.
func (k *checker) suspendedBy(step device.Step) sets.Set[string] {
	policies, reached := sets.New[string](), step.Affects
	if step.Spec.Divides() {
		reached = step.Touches()
	}
	for _, f := range reached {
		policies.Insert(k.cardOf(f).Suspended.UnsortedList()...)
	}
	return policies
}

// onHostsCard reports whether a step is on a card that the host itself uses. Many drivers drop the link for such a step.
func onHostsCard(step device.Step) bool {
	return step.Function != nil && cmp.Or(step.Function.Parent, step.Function).UsedByHost()
}

// replacesDriver reports whether a step takes away a driver that Riser installed and that works, or keeps
// away the units of the operation under way. Those are not on offer, but if the step went ahead unasked,
// the slot would be freed before they are back.
func (k *checker) replacesDriver(step device.Step) bool {
	if !step.OnDriver() {
		return false
	}
	if driver := k.node.Drivers[step.Vendor]; driver.Allowed != "" && driver.Ready {
		return true
	}
	return k.begun != nil && slices.ContainsFunc(step.Affects, func(f *device.Function) bool {
		return k.begun.Includes(k.cardOf(f).Card) && len(k.cardOf(f).ToWanted.Units) > 0
	})
}

// disturbs reports whether a step affects a unit that is on offer or held. A clean-up whose units are
// withdrawn already takes nothing more away, and only waits for their holders to finish.
func (k *checker) disturbs(step device.Step, l model.Layout) bool {
	n := k.node
	return slices.ContainsFunc(step.Affects, func(f *device.Function) bool {
		onlyWaits := n.Policies.CleansUp(step) && !slices.ContainsFunc(n.Holds[f.Address], func(h model.Hold) bool {
			return !n.Policies.Left(n.State.Offers[h.Unit].Assignment.Policy)
		})
		held := !onlyWaits && len(n.Holders(l, step, f)) > 0
		return held || k.cardOf(f).Offered.Has(f.Ref())
	})
}

// requireSlot makes a card need a slot, from the policies that own what some steps affect, before them and after.
func (k *checker) requireSlot(c *model.Verdict, steps ...device.Step) {
	n := k.node
	c.NeedsSlot = true
	for _, step := range steps {
		c.Budgets.Insert(step.Policy)
		for _, f := range step.Affects {
			if offer, ok := n.State.Offers[f.Address]; ok && !n.Policies.Retained(offer.Assignment.Policy) {
				c.Budgets.Insert(offer.Assignment.Policy)
			}
			for _, h := range n.Holds[f.Address] {
				if offer, ok := n.State.Offers[h.Unit]; ok {
					c.Budgets.Insert(offer.Assignment.Policy)
				}
			}
			if to, ok := k.wanted.Assignments[f.Ref()]; ok {
				c.Budgets.Insert(to.Policy)
			}
		}
		for _, f := range c.ToWanted.Units {
			if step.Spec.Divides() && f.Parent == step.Function {
				c.Budgets.Insert(k.wanted.Assignments[f.Ref()].Policy)
			}
		}
	}
}
