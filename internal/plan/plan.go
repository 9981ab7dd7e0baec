// Package plan decides what a node should do next. Make is a pure function of what was discovered, what was
// journalled and what is wanted; the agent and `riser plan` both call it.
//
// The work is done by stages, each a package here that imports no other stage. They pass each other the
// values that package model declares.
package plan

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/plan/advertise"
	"riser.io/riser/internal/plan/checks"
	"riser.io/riser/internal/plan/diff"
	"riser.io/riser/internal/plan/driver"
	"riser.io/riser/internal/plan/health"
	"riser.io/riser/internal/plan/match"
	"riser.io/riser/internal/plan/model"
	"riser.io/riser/internal/plan/progress"
	"riser.io/riser/internal/plan/reboot"
	"riser.io/riser/internal/plan/repair"
	"riser.io/riser/internal/plan/restore"
	"riser.io/riser/internal/plan/rollout"
	"riser.io/riser/internal/plan/safety"
	"riser.io/riser/internal/plan/schedule"
)

// Make returns the plan for one node.
func Make(in Input) *Plan {
	r := runStages(in)
	if r.decision.ExceedsGrant {
		r = keepToGrant(in, r)
	}
	r.found.Merge(match.Driverless(r.node, r.wanted))
	r.found.Merge(checks.Minimums(r.node, r.wanted, r.offering, r.found.Partial))
	r.found.Merge(checks.Host(r.node, r.wanted, r.offering))
	r.found.Merge(checks.NICs(r.node, r.wanted))
	if !r.found.Partial {
		marked, unmatched := health.Unmatched(r.state.Quarantines)
		r.state.Quarantines, r.found = marked, model.Merged(r.found, unmatched)
	}
	return r.plan(in.Spec.Policies)
}

func runStages(in Input) *results {
	drivers := driver.States(in)
	in.State = repair.Track(in, drivers, health.Assess(in).Observed)
	report := health.Assess(in) // Once more, since the repairs that began or ended decide which faults are kept.
	n := model.NewNode(in, drivers, report)

	wanted, matching := match.Layout(n)
	diffs, diffing := diff.Cards(n, wanted)
	verifying := model.Merged(driver.Verify(n, diffs), driver.Features(n, wanted, diffs))
	verdicts, checking := safety.Check(n, wanted, diffs)
	restart := reboot.Consider(n, wanted)
	if restart.Step != nil { // Riser reboots the node itself.
		matching.Problems = slices.DeleteFunc(matching.Problems, func(p v1alpha1.Problem) bool { return p.Reason == v1alpha1.ReasonRebootRequired })
	}
	repairs, repairing := repair.Consider(n, wanted, diffs)
	decision := rollout.Decide(n, wanted, verdicts, restart, repairs)
	work, scheduling := schedule.Steps(n, wanted, verdicts, restart, repairs, decision)
	faults := report.Records(n, wanted)
	offering, advertising := advertise.Pools(n, wanted, repairs, work, faults)
	originals, restoring := restore.Record(n, work)
	devices, shownRepairs := repair.Record(repairs, work)
	found := model.Merged(matching, diffing, verifying, checking, repairing, scheduling, advertising, restoring)
	current, tracking := progress.Current(n, wanted, decision, repairs, work, offering, found)

	return &results{
		node: n, wanted: wanted, decision: decision, work: work, offering: offering, found: model.Merged(found, tracking),
		repairs: repairs, shownRepairs: shownRepairs, current: current, queued: progress.Queued(n, wanted, decision, restart, repairs),
		state: State{
			Originals: originals, Drivers: restore.Drivers(n, work), Quarantines: report.Quarantines, Offers: offering.Offers, Faults: faults, Devices: devices,
			Numbering: n.Numbering,
		},
	}
}

// keepToGrant plans again, for the policies as they were when the operation under way was granted. From
// latest, which is for the spec as it is now, it keeps the queued operations and the problems.
func keepToGrant(in Input, latest *results) *results {
	grant := in.State.Begun().Granted
	in.Spec.Policies, in.Spec.Released = grant.Policies, grant.Released
	r := runStages(in)
	r.queued, r.found.Poll = latest.queued, true
	r.found.Problems = append(r.found.Problems, slices.DeleteFunc(latest.found.Problems, func(p v1alpha1.Problem) bool { return p.Reason.Progressing() })...)
	// No pod is evicted for what is no longer wanted.
	if len(r.current) > 0 && r.current[0].Change.Drain == v1alpha1.DrainEvict {
		r.current[0].Change.Drain = v1alpha1.DrainWait
	}
	return r
}
