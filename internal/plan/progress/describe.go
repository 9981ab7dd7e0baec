package progress

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// describe returns an operation as the status shows it, but for its phase.
func describe(n *model.Node, w *model.Wanted, op *model.Operation, now remainder) v1alpha1.Change {
	disruptive := model.Without(now.steps, func(step device.Step) bool { return !step.Disruptive })
	holders := n.HoldersOf(w.Layout, model.Without(disruptive, func(step device.Step) bool { return step.Spec.Live })...)
	for _, holder := range slices.Concat(now.awaited, n.HoldersOf(w.Layout, disruptive...)) {
		if !slices.ContainsFunc(holders, func(listed v1alpha1.Holder) bool { return listed.String() == holder.String() }) {
			holder.WaitOnly = true
			holders = append(holders, holder)
		}
	}
	steps, losses := model.Describe(device.Fold(now.steps)), model.FirstFew(describeLosses(now.cards))
	summary := losses + steps
	switch {
	case losses != "" && steps != "":
		summary = losses + ", and " + steps
	case summary == "" && len(now.awaited) > 0:
		summary = "move the units that are still held to their new pool"
	}
	return v1alpha1.Change{
		Hash: op.Hash, Reason: op.Reason, Policies: op.Policies, Drain: n.Policies.Drain(op.Policies), Held: op.Held,
		Reboot: now.reboots, Summary: summary, Holders: holders[:min(len(holders), v1alpha1.MaxHolders)],
	}
}

// describeLosses says, for each pool, what some cards stop offering.
func describeLosses(cards []*model.Verdict) (phrases []string) {
	type move struct{ from, to string }
	counts := map[move]int{}
	for _, c := range cards {
		for _, loss := range c.Losses {
			m := move{from: loss.Assignment.Resource}
			if next, kept := c.ToWanted.Assignments[loss.Ref]; kept && len(c.Steps) == 0 {
				m.to = offeredAs(loss.Assignment, next)
			}
			counts[m] += max(1, loss.Assignment.Replicas)
		}
	}
	for _, m := range slices.SortedFunc(maps.Keys(counts), func(a, b move) int { return cmp.Compare(a.from+" "+a.to, b.from+" "+b.to) }) {
		if m.to == "" {
			phrases = append(phrases, fmt.Sprintf("withdraw %d of %s", counts[m], m.from))
		} else {
			phrases = append(phrases, fmt.Sprintf("offer %d of %s %s", counts[m], m.from, m.to))
		}
	}
	return phrases
}

// offeredAs says how a unit's next assignment differs from the last.
func offeredAs(was, next device.PoolAssignment) string {
	switch {
	case was.Resource != next.Resource:
		return "as " + next.Resource
	case was.API != next.API:
		return "through " + string(cmp.Or(next.API, v1alpha1.APIDevicePlugin))
	case was.Mode != next.Mode:
		return "in mode " + string(next.Mode)
	case was.Replicas != next.Replicas, was.Strategy != next.Strategy:
		return "with other sharing"
	default:
		return "with fewer device files"
	}
}
