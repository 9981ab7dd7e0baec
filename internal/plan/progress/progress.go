// Package progress gives the operation under way its phase, closes it when nothing is left of it, and describes
// each operation for the status.
package progress

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// Reported is an operation, as the journal holds it and as the status shows it.
type Reported struct {
	Operation model.Operation
	Change    v1alpha1.Change
}

// Current returns the operation under way, unless it is done or the spec exceeds its grant.
// before is what the earlier stages found.
func Current(n *model.Node, w *model.Wanted, d model.Decision, repairs *model.Repairs, s *model.Schedule, o *model.Offering, before model.Findings) ([]Reported, model.Findings) {
	if d.Operation == nil || d.ExceedsGrant {
		return nil, model.Findings{}
	}
	if d.Operation.Reason == v1alpha1.ChangeForRepair {
		return currentRepair(n, d, repairs, s)
	}
	t := tracker{node: n, wanted: w, schedule: s, offering: o, before: before, op: new(*d.Operation)}
	t.recordExpectations()
	now := t.remainder()
	if !now.open {
		return nil, t.found
	}
	change, rebooting := describe(n, w, t.op, now), now.reboots && s.Reboot.From != ""
	drained := d.Slot != nil && d.Slot.Drained
	switch {
	case d.Slot == nil && now.needsSlot:
		t.op.Phase = v1alpha1.ChangeWaiting
	case now.failed:
		t.op.Phase = v1alpha1.ChangeFailed
	case len(change.Holders) > 0, now.needsSlot && n.Policies.AwaitApproval(t.op), now.reboots && !drained:
		t.op.Phase = v1alpha1.ChangeDraining
	case rebooting:
		t.op.Phase = v1alpha1.ChangeRebooting
	case len(now.steps) > 0 || now.running:
		t.op.Phase = v1alpha1.ChangeApplying
	default:
		t.op.Phase = v1alpha1.ChangeFailed
	}
	change.Phase, t.found.Poll = t.op.Phase, len(change.Holders) > 0 || t.op.Phase == v1alpha1.ChangeWaiting
	return []Reported{{*t.op, change}}, t.found
}

// Queued returns the operations that have not begun.
func Queued(n *model.Node, w *model.Wanted, d model.Decision, reboot model.Reboot, repairs *model.Repairs) (all []Reported) {
	for _, queued := range d.Queue {
		var now remainder
		if queued.Reboot {
			now.steps = []device.Step{*reboot.Step}
		}
		now.reboots = queued.Reboots() && reboot.Step != nil
		for _, c := range queued.Cards {
			now.cards, now.steps = append(now.cards, c), append(now.steps, c.Steps...)
			// Nothing is done to a unit that is only withdrawn, so its pods are waited for at most.
			for _, loss := range c.Losses {
				if f := n.ByRef[loss.Ref]; f != nil {
					now.awaited = append(now.awaited, n.Holders(w.Layout, device.Step{}, f)...)
				}
			}
		}
		change := describe(n, w, &queued.Operation, now)
		if queued.Reason == v1alpha1.ChangeForRepair {
			change = describeRepair(n, &queued.Operation, repairs.Job(queued.Device))
		}
		change.Phase, change.Intact = v1alpha1.ChangeWaiting, true
		if queued.TakesOver {
			change.Replaces = d.Operation.Hash
		}
		all = append(all, Reported{queued.Operation, change})
	}
	return all
}

// tracker follows the operation under way.
type tracker struct {
	node          *model.Node
	wanted        *model.Wanted
	schedule      *model.Schedule
	offering      *model.Offering
	before, found model.Findings
	op            *model.Operation
}

// remainder is what is left of an operation.
type remainder struct {
	cards []*model.Verdict
	steps []device.Step
	// awaited are holders besides those of the steps, which are never evicted.
	awaited []v1alpha1.Holder
	// open is true while some part is not done. Each of the others is true if it is so of any part.
	open, reboots, needsSlot, running, failed bool
}

func (t *tracker) remainder() (now remainder) {
	n, op, reboot := t.node, t.op, t.schedule.Reboot
	switch {
	case op.Reboots() && reboot.Step != nil:
		now = remainder{steps: []device.Step{*reboot.Step}, open: true, reboots: true, needsSlot: true, failed: t.schedule.RebootFailed}
	case op.Reboots() && reboot.Undecided:
		now = remainder{open: true, running: true}
	case op.Reboots() && reboot.From != "" && n.RebootedAlready():
		// A reboot that did not bring the IOMMU is a failed operation, which keeps its slot.
		now = remainder{open: true, failed: true}
	}
	for _, c := range t.schedule.Cards {
		// What a reboot or a driver was for is not done until the cards are.
		if !op.Reaches(c.Card) {
			continue
		}
		progress, refused := t.before.Progress(c.Card)
		own, short := op.Includes(c.Card), t.reportShortfall(c, progress == model.OnTrack && len(refused) == 0)
		// A policy that was refused something on the card before the operation began does not make it fail.
		troubled := refused.Delete(op.Refused...).HasAny(append([]string{""}, op.Policies...)...)
		unfinished := troubled || len(c.Steps) > 0 || progress == model.Waiting
		switch {
		case c.AwaitsSlot, len(c.Running) > 0, n.Usage.Unknown != "", short, progress == model.Failed, t.hasWork(c),
			own && unfinished, op.Reboots() && troubled:
			now.open = true
		}
		expected := own || short
		comingBack := expected && progress == model.Waiting && !t.leftDriverless(n.Drivers[c.Vendor])
		now.running = now.running || len(c.Running) > 0 || c.Gate.Is(model.Blocked) || comingBack
		now.needsSlot, now.failed = now.needsSlot || c.NeedsSlot, now.failed || progress == model.Failed
		now.cards, now.steps = append(now.cards, c.Verdict), append(now.steps, c.Steps...)
		if own {
			// A clean-up needs no slot once its units are withdrawn, and still waits for their holders.
			now.awaited = append(now.awaited, n.HoldersOf(t.wanted.Layout, c.Steps...)...)
		}
		if short {
			now.awaited = append(now.awaited, t.offering.Awaited[c.Card]...)
		}
	}
	return now
}

// hasWork reports whether a policy that is still assigned waits for one of a card's steps. A policy waits
// for the clean-up after another policy too, if that keeps one of its units withdrawn.
func (t *tracker) hasWork(c *model.CardSchedule) bool {
	assigned := func(f *device.Function) bool { return t.wanted.Assignments[f.Ref()].Resource != "" }
	return slices.ContainsFunc(c.ToWanted.Steps, func(step device.Step) bool {
		return !t.node.Policies.CleansUp(step) || slices.ContainsFunc(step.Affects, assigned)
	})
}
