package schedule

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// report says which of a card's steps have failed, and what the card is doing or waiting for.
func (s *scheduler) report(c *model.CardSchedule) {
	running := slices.DeleteFunc(slices.Clone(c.Running), device.Step.ForRepair) // A repair has a status of its own.
	for _, step := range slices.Concat(running, c.Active) {
		// A step that has a holder is not tried again, so its last failure must not stop the drain.
		if len(s.node.HoldersOf(c.Path.Layout, step)) == 0 && s.reportFailure(step) {
			s.found.Fail(c.Card)
		}
	}
	steps := c.Active
	if len(steps) == 0 {
		steps = running
	}
	reason := v1alpha1.ReasonConfiguring
	switch {
	case len(steps) == 0:
		return
	case s.node.Policies.CleansUp(steps[0]):
		reason = v1alpha1.ReasonRestoring
	case steps[0].Action == device.ActionSwitchDriver:
		reason = v1alpha1.ReasonDriverPending
	case steps[0].Action == device.ActionBindVFIO:
		reason = v1alpha1.ReasonVFIOBindingPending
	}
	work := model.Describe(device.Fold(steps))
	pending := model.Problem(reason, "Riser is about to %s.", work)
	if holders := s.node.HoldersOf(c.Path.Layout, c.Active...); len(holders) > 0 {
		pending, s.found.Poll = model.Problem(reason, "Riser is waiting for %s to release the device, and will then %s.", model.Describe(holders), work), true
	}
	s.found.Add(pending, s.waitingFor(steps...)...)
}

// reportFailure reports whether a step failed when it was last tried, and says so.
func (s *scheduler) reportFailure(step device.Step) bool {
	failure := s.node.Attempts[step.Key()].Failure
	if failure != "" {
		reason := cmp.Or(step.Spec.Failure, v1alpha1.ReasonConfigurationFailed)
		if s.node.Attempts[step.Key()].NeedsReboot {
			reason = v1alpha1.ReasonRebootRequired
		}
		s.found.Add(model.Problem(reason, "Failed to %s: %s.", step, failure), s.waitingFor(step)...)
	}
	return failure != ""
}

// waitingFor returns the policies that want some steps, or whose units are off offer until those are done.
func (s *scheduler) waitingFor(steps ...device.Step) []string {
	policies := sets.New[string]()
	for _, step := range steps {
		policies.Insert(step.Policy)
		for _, f := range step.Affects {
			policies.Insert(s.wanted.Assignments[f.Ref()].Policy)
		}
		if step.Spec.Divides() && s.node.CardOf(step.Function) != nil {
			policies.Insert(s.cardOf(step.Function).Policies...)
		}
	}
	return policies.Delete("").UnsortedList()
}
