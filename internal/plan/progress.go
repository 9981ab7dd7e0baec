package plan

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// progress is how the parts of a change stand.
type progress struct {
	cards []*card
	// steps are those that are left, and disruptive those of them that need the slot.
	steps, disruptive []device.Step
	// awaited are further holders, which are never evicted.
	awaited []v1alpha1.Holder
	// open is true while some part is not done.
	open, needsSlot, running, failed bool
}

func (now *progress) addCard(c *card) {
	now.cards = append(now.cards, c)
	for _, step := range c.possible {
		now.steps = append(now.steps, step)
		if step.Disruptive {
			now.disruptive = append(now.disruptive, step)
		}
	}
}

// progress says how the change that has begun stands.
func (p *planner) progress(change *Change) progress {
	var now progress
	if change.reboots() {
		now = p.rebootProgress()
	}
	for _, c := range p.cards {
		// What a reboot or a driver was for is not done until the cards are.
		if !p.reaches(change, c) {
			continue
		}
		own, short := change.includes(c), p.reportShortfall(change, c)
		undecided := c.needsSlot && !c.granted || len(c.running) > 0 || p.Usage.Unknown != ""
		troubled := (own || change.reboots()) && change.troubles(c)
		unfinished := troubled || own && (len(c.possible) > 0 || c.waiting)
		now.open = now.open || undecided || unfinished || short || p.hasWork(c) || c.failed
		now.needsSlot = now.needsSlot || c.needsSlot
		comingBack := c.waiting && (own || short) && !p.leftDriverless(change, c.devices[0])
		now.running = now.running || len(c.running) > 0 || c.frozen || comingBack
		now.failed = now.failed || c.failed
		now.addCard(c)
		if own {
			// A clean-up needs no slot once its units are withdrawn, and still waits for their holders.
			now.awaited = append(now.awaited, p.holdersOf(p.wanted, c.possible...)...)
		}
		if short {
			now.awaited = append(now.awaited, c.awaited...)
		}
	}
	return now
}

// troubles reports whether a card cannot be what one of the change's policies wants. A policy that was
// in trouble there before the change began does not make it fail.
func (c *Change) troubles(card *card) bool {
	return slices.ContainsFunc(card.troubled.sorted(), func(policy string) bool {
		return policy == "" || slices.Contains(c.Policies, policy) && !slices.Contains(c.Refused, policy)
	})
}

// hasWork reports whether a policy that is still assigned waits for one of a card's steps. It does
// for the clean-up after another policy too, if that keeps one of its units withdrawn.
func (p *planner) hasWork(c *card) bool {
	claimed := func(f *device.Function) bool {
		_, ok := p.wanted.claims[f.Ref()]
		return ok
	}
	return slices.ContainsFunc(c.toWanted.steps, func(step device.Step) bool {
		return !p.cleansUp(step) || slices.ContainsFunc(step.Affects, claimed)
	})
}

// reportChange closes the change that has begun if nothing is left of it, and otherwise says how far it has come.
func (p *planner) reportChange() {
	if p.change == nil || p.outgrown {
		return
	}
	p.recordExpectations(p.change)
	now := p.progress(p.change)
	if !now.open {
		p.change = nil
		return
	}
	report := p.describeChange(p.change, now)
	awaitsDrain := p.reboot.step != nil && p.change.reboots() && !p.drainedForReboot()
	switch {
	case !p.granted && now.needsSlot:
		report.Phase = v1alpha1.ChangeWaiting
	case now.failed:
		report.Phase = v1alpha1.ChangeFailed
	case len(report.Holders) > 0, p.awaitsApproval(p.change) && now.needsSlot, awaitsDrain:
		report.Phase = v1alpha1.ChangeDraining
	case p.rebooting():
		report.Phase = v1alpha1.ChangeRebooting
	case len(now.steps) > 0 || now.running:
		report.Phase = v1alpha1.ChangeApplying
	default:
		report.Phase = v1alpha1.ChangeFailed
	}
	p.out.Change = &report
	p.out.Poll = p.out.Poll || len(report.Holders) > 0 || report.Phase == v1alpha1.ChangeWaiting
}

// reportQueue describes the changes that have not begun.
func (p *planner) reportQueue() {
	for _, queued := range p.queue {
		var now progress
		if queued.request.reboot {
			now = p.rebootProgress()
		}
		for _, c := range queued.request.cards {
			now.addCard(c)
			now.awaited = append(now.awaited, p.holdersOfLosses(c)...)
		}
		report := p.describeChange(queued.Change, now)
		report.Phase, report.Intact = v1alpha1.ChangeWaiting, true
		if queued.replaces {
			report.Replaces = p.State.Change.Hash
		}
		p.out.Queued, p.out.Poll = append(p.out.Queued, report), true
	}
}

func (p *planner) describeChange(change *Change, now progress) v1alpha1.Change {
	holders := p.holdersOf(p.wanted, now.disruptive...)
	for _, holder := range now.awaited {
		if !slices.ContainsFunc(holders, func(listed v1alpha1.Holder) bool { return listed.String() == holder.String() }) {
			holder.WaitOnly = true
			holders = append(holders, holder)
		}
	}
	summary := describe(device.Fold(now.steps))
	if losses := some(p.describeLosses(now.cards)); summary == "" {
		summary = losses
	} else if losses != "" {
		summary = losses + ", and " + summary
	}
	if summary == "" && len(now.awaited) > 0 {
		summary = "move the units that are still held to their new pool"
	}
	return v1alpha1.Change{
		Hash: change.Hash, Policies: change.Policies, Drain: p.drain(change.Policies), Held: change.Held,
		Reboot: change.reboots() && p.reboot.step != nil, Summary: summary, Holders: holders[:min(len(holders), v1alpha1.MaxHolders)],
	}
}

// recordChanges puts the changes in the plan and its memory. If none is under way, the first that is queued takes its place.
func (p *planner) recordChanges() {
	out := p.out
	out.State.Change = p.change
	for _, queued := range p.queue {
		out.State.Queued = append(out.State.Queued, *queued.Change)
	}
	if p.change == nil && len(p.queue) > 0 {
		out.State.Change, out.State.Queued = &out.State.Queued[0], out.State.Queued[1:]
		out.Change, out.Queued = &out.Queued[0], out.Queued[1:]
		out.Change.Replaces = ""
	}
	out.Queued = out.Queued[:min(len(out.Queued), v1alpha1.MaxQueuedChanges)]
}
