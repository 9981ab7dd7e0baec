package checks

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
)

// NoRoom is the message for a node that waits for a slot from these policies.
func NoRoom(policies []string) string {
	return "The change waits for its turn under rollout.maxUnavailable of policy " + List(policies) + "."
}

// WaitingFor is the message for a drain that waits for these holders to end.
func WaitingFor(holders []string) string {
	if len(holders) == 0 {
		return "The affected devices are withdrawn, and the change is about to start."
	}
	return "The change waits for " + List(holders) + " to end."
}

// Listed returns the words of an annotation that is a list with commas.
func Listed(object metav1.Object, annotation string) []string {
	return strings.FieldsFunc(object.GetAnnotations()[annotation], func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// Approved reports whether an admin has approved the change with that hash.
func (s State) Approved(hash string) bool {
	if slot := s.Spec().Slot; slot != nil && slot.Change == hash && slot.Approved {
		return true
	}
	return slices.Contains(Listed(s.DeviceNode, v1alpha1.AnnotationApprove), hash)
}

// AwaitsApproval reports whether one of the node's changes stands still until an admin approves it.
func (s State) AwaitsApproval(change *v1alpha1.Change) bool {
	ahead := change.Phase == v1alpha1.ChangeWaiting || change.Phase == v1alpha1.ChangeDraining
	return ahead && change.NeedsApproval() && !s.Approved(change.Hash)
}

// checkChange judges the soak, or else the first change, that concerns the state's policy.
func (s State) checkChange() Check {
	concerns := func(policies []string) bool { return s.policy == "" || slices.Contains(policies, s.policy) }
	changes, slot := s.DeviceNode.Status.Changes(), s.Spec().Slot
	i := slices.IndexFunc(changes, func(c v1alpha1.Change) bool { return concerns(c.Policies) })
	switch {
	case i >= 0 && s.AwaitsApproval(&changes[i]):
		return s.askForApproval(&changes[i])
	case slot != nil && slot.Soak != nil && concerns(slot.Policies):
		return s.checkSoak(slot.Soak)
	case i < 0:
		return pass("Change", "No disruptive change is pending.")
	case i > 0 && !changes[0].Intact:
		return fail("Change", v1alpha1.ReasonWaitingForSlot, "The change waits for the node to finish one of policy "+List(changes[0].Policies)+".")
	case slot != nil && slot.Soak != nil:
		return fail("Change", v1alpha1.ReasonWaitingForSlot, "The change waits until the node has finished the rollout.soak of policy "+List(slot.Policies)+".")
	case i > 0:
		return fail("Change", v1alpha1.ReasonWaitingForSlot, NoRoom(changes[i].Policies))
	}
	change := s.Change()
	switch change.Phase {
	case v1alpha1.ChangeWaiting, v1alpha1.ChangeDraining:
		return s.checkWait(change)
	case v1alpha1.ChangeRebooting:
		return fail("Change", v1alpha1.ReasonRebooting, "The node is rebooting for a change"+summary(change))
	case v1alpha1.ChangeFailed:
		if problems := s.DeviceNode.Status.Problems; len(problems) > 0 {
			return failWith("Change", s.withDriverCause(problems[0]))
		}
		return fail("Change", v1alpha1.ReasonConfigurationFailed, "The agent's log says why this change failed"+summary(change))
	default:
		message := "The agent is making a change" + summary(change)
		if problems := s.DeviceNode.Status.Problems; len(problems) > 0 && problems[0].Reason == v1alpha1.ReasonDriverPending {
			message += " " + s.withDriverCause(problems[0]).Message
		}
		return fail("Change", v1alpha1.ReasonConfiguring, message)
	}
}

func (s State) checkSoak(soak *v1alpha1.Soak) Check {
	if failure := s.SoakFailure(); failure != "" {
		return fail("Change", v1alpha1.ReasonSoakFailed, failure)
	}
	return fail("Change", v1alpha1.ReasonSoaking,
		"The change is made, and the node takes pods. Because of rollout.soak, it counts against rollout.maxUnavailable until "+soak.Until.UTC().Format(time.RFC3339)+", for rollout.soak.")
}

func (s State) askForApproval(change *v1alpha1.Change) Check {
	command := "`riser approve " + s.Node.Name + "`"
	if change.Held != "" {
		return fail("Change", v1alpha1.ReasonEditHeld, Sentence(change.Held)+" Correct the policy or, if you meant this, run "+command+".")
	}
	return fail("Change", v1alpha1.ReasonApprovalRequired, "rollout.drain is Manual. Run "+command+" to approve the change"+summary(change))
}

// checkWait judges a change in the phase Waiting or Draining.
func (s State) checkWait(change *v1alpha1.Change) Check {
	i := slices.IndexFunc(change.Holders, func(h v1alpha1.Holder) bool { return !h.IsPod() && !h.WaitOnly })
	if i >= 0 && change.Phase == v1alpha1.ChangeDraining {
		return fail("Change", v1alpha1.ReasonDrainBlocked, fmt.Sprintf(
			"%s is held by %s, which Riser cannot evict. Stop it on the node, or revert the policy.",
			change.Holders[i].Device, change.Holders[i]))
	}
	return failWith("Change", *cmp.Or(s.RolloutWait(change), PlainWait(change)))
}

// PlainWait says what a change in the phase Waiting or Draining waits for, as far as the agent's report shows.
func PlainWait(change *v1alpha1.Change) *v1alpha1.Problem {
	if change.Phase == v1alpha1.ChangeWaiting {
		return &v1alpha1.Problem{Reason: v1alpha1.ReasonWaitingForSlot, Message: NoRoom(change.Policies)}
	}
	var holders []string
	for _, holder := range change.Holders {
		holders = append(holders, holder.String())
	}
	return &v1alpha1.Problem{Reason: v1alpha1.ReasonDraining, Message: WaitingFor(holders)}
}

// RolloutWait returns what the rollout controller says that a change waits for, or nil. The condition
// lags behind the agent's report, so a reason that belongs to another phase does not count.
func (s State) RolloutWait(change *v1alpha1.Change) *v1alpha1.Problem {
	phases := map[v1alpha1.Reason]v1alpha1.ChangePhase{
		v1alpha1.ReasonWaitingForSlot: v1alpha1.ChangeWaiting,
		v1alpha1.ReasonDraining:       v1alpha1.ChangeDraining,
		v1alpha1.ReasonDrainBlocked:   v1alpha1.ChangeDraining,
	}
	if wait := s.Condition(v1alpha1.ConditionRolloutWaiting); wait != nil && phases[wait.Reason] == change.Phase {
		return wait
	}
	return nil
}

// SoakFailure says which new fault has stopped the node's soak, or returns "".
func (s State) SoakFailure() string {
	if slot := s.Spec().Slot; slot != nil && slot.Soak != nil {
		if wait := s.Condition(v1alpha1.ConditionRolloutWaiting); wait != nil && wait.Reason == v1alpha1.ReasonSoakFailed {
			return wait.Message
		}
	}
	return ""
}

func (s State) rebooting() bool {
	change := s.Change()
	return change != nil && change.Phase == v1alpha1.ChangeRebooting && s.Reported()
}

// summary ends a sentence about a change.
func summary(change *v1alpha1.Change) string {
	if change.Summary == "" {
		return "."
	}
	return ": " + Sentence(change.Summary)
}
