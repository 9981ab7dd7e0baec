package schedule

import (
	"slices"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// admit takes out the units of each repair that may go on. Their offers stay in force, so that they come back as they were.
func (s *scheduler) admit(repairs *model.Repairs) {
	for _, job := range repairs.Jobs {
		if !s.decision.Lets(job) {
			continue
		}
		s.out.Repairs = append(s.out.Repairs, job)
		for _, f := range job.Affects {
			s.out.Suspended.Insert(f.Ref(), f.Whole().Ref())
		}
	}
}

// startReset starts one reset, ahead of its cards' other steps, which may need a GPU that works. It returns
// those cards. A driver resets one GPU at a time, and a second reset would spend its time limit in waiting.
func (s *scheduler) startReset() []*model.CardSchedule {
	resetting := slices.ContainsFunc(s.node.Running, func(step device.Step) bool {
		return step.Action == device.ActionReset && s.node.Attempts[step.Key()].Failure == ""
	})
	for _, job := range s.out.Repairs {
		if resetting || job.Step == nil || job.Step.Action != device.ActionReset || !s.canStart(job) {
			continue
		}
		var cards []*model.CardSchedule
		for _, f := range job.Affects {
			cards = append(cards, s.cardOf(f))
		}
		if !slices.ContainsFunc(cards, func(c *model.CardSchedule) bool { return len(c.Running) > 0 }) {
			s.start(cards[0], *job.Step)
			return cards
		}
	}
	return nil
}

// startChecks starts each check whose GPU has its layout, or has failed to get it.
func (s *scheduler) startChecks() {
	for _, job := range s.out.Repairs {
		if job.Step == nil || job.Step.Action != device.ActionCheck || !s.canStart(job) {
			continue
		}
		changesGPU := func(step device.Step) bool {
			result := s.node.Attempts[step.Key()]
			gaveUp := result.Failure != "" && result.BackingOff
			return step.TouchesDevice(job.Address) && !gaveUp
		}
		if !slices.ContainsFunc(s.out.Cards, func(c *model.CardSchedule) bool {
			return slices.ContainsFunc(slices.Concat(c.Running, c.Batch, c.Active), changesGPU)
		}) {
			s.start(s.cardOf(job.Step.Function), *job.Step)
		}
	}
}

// startRepairReboot starts a granted reboot once the operator has moved every pod off the node. A reset or a
// check that hangs does not hold the reboot up, since nothing else would end it.
func (s *scheduler) startRepairReboot() {
	busy := len(s.out.Batches) > 0 || slices.ContainsFunc(s.node.Running, func(step device.Step) bool {
		return !step.ForRepair() || s.node.Attempts[step.Key()].Failure == ""
	})
	for _, job := range s.out.Repairs {
		if job.Reboots() && !busy && s.decision.Slot.Drained && s.canStart(job) {
			s.out.Batches = [][]device.Step{{*job.Step}}
		}
	}
}

func (s *scheduler) canStart(job *model.RepairJob) bool {
	n, result := s.node, s.node.Attempts[job.Step.Key()]
	awaitsApproval := job.NeedsSlot && n.Policies.AwaitApproval(s.decision.Operation)
	awaitsVerdict := result.Done && !job.Reboots()
	return n.Usage.Unknown == "" && len(job.Holders) == 0 && !awaitsApproval && !result.BackingOff && !awaitsVerdict
}

// start gives a step a batch of its own.
func (s *scheduler) start(c *model.CardSchedule, step device.Step) {
	c.Batch, s.out.Batches = append(slices.Clone(c.Batch), step), append(s.out.Batches, []device.Step{step})
}
