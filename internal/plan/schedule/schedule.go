// Package schedule picks the layout that each card follows in this plan, and the steps that can start now.
package schedule

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// Steps returns what the node does now.
func Steps(n *model.Node, w *model.Wanted, cards []*model.Verdict, reboot model.Reboot, repairs *model.Repairs, d model.Decision) (*model.Schedule, model.Findings) {
	s := scheduler{node: n, wanted: w, decision: d, out: &model.Schedule{Reboot: reboot, Withdrawn: sets.New[device.Ref](), Suspended: sets.New[device.Ref]()}}
	for _, v := range cards {
		c := &model.CardSchedule{Verdict: v, Path: &v.ToWanted, Active: v.Steps, AwaitsSlot: v.NeedsSlot && !d.Grants(v)}
		if c.Gate != model.Open || c.AwaitsSlot {
			c.Path, c.Active = &v.ToInForce, v.InterimSteps
		}
		s.out.Cards = append(s.out.Cards, c)
	}
	s.admit(repairs)
	withdrawing, resetting := slices.Clone(n.Running), s.startReset()
	for _, c := range s.out.Cards {
		s.report(c)
		withdrawing = append(withdrawing, c.Active...)
		if batch := s.batch(c); len(batch) > 0 && !slices.Contains(resetting, c) {
			c.Batch, s.out.Batches = batch, append(s.out.Batches, batch)
		}
	}
	s.startChecks()
	s.startRepairReboot()
	if reboot.Step != nil {
		s.out.RebootFailed = s.reportFailure(*reboot.Step)
	}
	if d.GrantsReboot(reboot) {
		withdrawing = append(withdrawing, *reboot.Step)
		s.rebootIfDrained(*reboot.Step)
	}
	for _, step := range withdrawing {
		for _, f := range step.Affects {
			s.out.Withdrawn.Insert(f.Ref())
		}
	}
	return s.out, s.found
}

type scheduler struct {
	node     *model.Node
	wanted   *model.Wanted
	decision model.Decision
	out      *model.Schedule
	found    model.Findings
}

func (s *scheduler) cardOf(f *device.Function) *model.CardSchedule {
	return s.out.Cards[s.node.CardOf(f).Index]
}

// batch returns those of a card's active steps that can start now.
func (s *scheduler) batch(c *model.CardSchedule) []device.Step {
	n := s.node
	awaitsApproval := c.NeedsSlot && !c.AwaitsSlot && n.Policies.AwaitApproval(s.decision.Operation)
	if len(c.Running) > 0 || awaitsApproval {
		return nil
	}
	return model.Without(c.Active, func(step device.Step) bool {
		if n.Attempts[step.Key()].BackingOff || len(n.HoldersOf(c.Path.Layout, step)) > 0 {
			return true
		}
		if step.OnDriver() {
			return s.driverMustWait(step)
		}
		// What cannot be read yet cannot be journalled, and is left to the next plan.
		return !step.Function.Knows(step.Setting) || s.fabricMayGrow(step) || awaitsReadBack(c, step)
	})
}

// driverMustWait reports whether a driver's step is due only after something else has ended.
func (s *scheduler) driverMustWait(step device.Step) bool {
	driver := s.node.Drivers[step.Vendor]
	busy := slices.ContainsFunc(step.Affects, func(f *device.Function) bool { return len(s.cardOf(f).Running)+len(s.cardOf(f).Batch) > 0 })
	// Only a driver can put a GPU's division back, so a driver that is coming up does that before it goes.
	comingUp := !driver.Ready && !driver.Installation.Failed
	hasToRestore := comingUp && s.node.Policies.CleansUp(step) && slices.ContainsFunc(step.Affects, s.node.DividedByRiser)
	oldOneRemains := step.Value != "" && driver.Allowed+driver.Installation.Installed != ""
	return busy || hasToRestore || oldOneRemains
}

// fabricMayGrow reports whether a step on a whole fabric should wait for a GPU that is just coming
// back to its driver, and may turn out to be a member.
func (s *scheduler) fabricMayGrow(step device.Step) bool {
	n := s.node
	return step.Spec.Scope == device.ScopeFabric && slices.ContainsFunc(s.out.Cards, func(c *model.CardSchedule) bool {
		return slices.ContainsFunc(c.Steps, func(other device.Step) bool {
			allowed := !other.Disruptive || !c.AwaitsSlot
			return other.Action == device.ActionBindDriver && n.Vendors.Of(other.Function) == n.Vendors.Of(step.Function) &&
				allowed && n.Attempts[other.Key()].Failure == "" && len(n.HoldersOf(s.wanted.Layout, other)) == 0
		})
	})
}

// awaitsReadBack reports whether a step would take a GPU from its driver before its division has
// been seen to be back, which only that driver can show.
func awaitsReadBack(c *model.CardSchedule, step device.Step) bool {
	return step.RestoresNonHostDriver() && slices.ContainsFunc(c.Active, func(other device.Step) bool {
		return other.Spec.DividesGPU() && slices.Contains(other.Touches(), step.Function)
	})
}

// rebootIfDrained starts a granted reboot once the operator has moved every pod off the node, and nothing else is going on.
func (s *scheduler) rebootIfDrained(step device.Step) {
	n := s.node
	busy := len(n.Running)+len(s.out.Batches) > 0 || n.Attempts[step.Key()].BackingOff
	mayBeHeld := n.Usage.Unknown != "" || len(n.HoldersOf(s.wanted.Layout, step)) > 0
	if s.decision.Slot.Drained && !busy && !mayBeHeld && !n.Policies.AwaitApproval(s.decision.Operation) {
		s.out.Reboot.From, s.out.Batches = n.Inventory.BootID, [][]device.Step{{step}}
	}
}
