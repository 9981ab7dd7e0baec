package checks

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
)

// Note is what the rollout controller knows about a change and the objects do not show: which
// budget is used up, or what refused an eviction. Without one, the checks repeat what the
// DeviceNode's Ready condition says on the matter.
type Note struct {
	// Hash and Phase are those of the change that the note is about.
	Hash    string
	Phase   v1alpha1.ChangePhase
	Reason  v1alpha1.Reason
	Message string
}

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
func (s State) checkChange(note Note) Check {
	concerns := func(policies []string) bool { return s.policy == "" || slices.Contains(policies, s.policy) }
	changes, slot := s.DeviceNode.Status.Changes(), s.Spec().Slot
	i := slices.IndexFunc(changes, func(c v1alpha1.Change) bool { return concerns(c.Policies) })
	switch {
	case i >= 0 && s.AwaitsApproval(&changes[i]):
		return s.askForApproval(&changes[i])
	case slot != nil && slot.Soak != nil && concerns(slot.Policies):
		return checkSoak(slot.Soak)
	case i < 0:
		return pass("Change", "No disruptive change is pending.")
	case i > 0 && !changes[0].Intact:
		return fail("Change", v1alpha1.ReasonWaitingForSlot, "The change waits for the node to finish one of policy "+List(changes[0].Policies)+".")
	case slot != nil && slot.Soak != nil:
		return fail("Change", v1alpha1.ReasonWaitingForSlot, "The change waits for the end of the node's soak for policy "+List(slot.Policies)+".")
	case i > 0:
		return fail("Change", v1alpha1.ReasonWaitingForSlot, NoRoom(changes[i].Policies))
	}
	change := s.Change()
	switch change.Phase {
	case v1alpha1.ChangeWaiting:
		return s.explain(note, v1alpha1.ReasonWaitingForSlot, NoRoom(change.Policies))
	case v1alpha1.ChangeDraining:
		return s.checkDrain(note)
	case v1alpha1.ChangeRebooting:
		return fail("Change", v1alpha1.ReasonRebooting, "The node is rebooting for a change"+summary(change))
	case v1alpha1.ChangeFailed:
		if problems := s.DeviceNode.Status.Problems; len(problems) > 0 {
			return failWith("Change", problems[0])
		}
		return fail("Change", v1alpha1.ReasonConfigurationFailed, "The agent's log says why this change failed"+summary(change))
	default:
		message := "The agent is making a change" + summary(change)
		if problems := s.DeviceNode.Status.Problems; len(problems) > 0 && problems[0].Reason == v1alpha1.ReasonDriverPending {
			message += " " + problems[0].Message
		}
		return fail("Change", v1alpha1.ReasonConfiguring, message)
	}
}

func checkSoak(soak *v1alpha1.Soak) Check {
	if soak.Fault != "" {
		return fail("Change", v1alpha1.ReasonSoakFailed, "The rollout stops here, because of a new fault after the change. "+
			"Revert the policy, clear the fault, or remove rollout.soak to go on. "+soak.Fault)
	}
	return fail("Change", v1alpha1.ReasonSoaking,
		"The change is made, and the node takes pods. It keeps its slot until "+soak.Until.UTC().Format(time.RFC3339)+", for rollout.soak.")
}

func (s State) askForApproval(change *v1alpha1.Change) Check {
	command := "`riser approve " + s.Node.Name + "`"
	if change.Held != "" {
		return fail("Change", v1alpha1.ReasonEditHeld, Sentence(change.Held)+" Correct the policy or, if it is meant so, run "+command+".")
	}
	return fail("Change", v1alpha1.ReasonApprovalRequired, "rollout.drain is Manual. Run "+command+" to approve the change"+summary(change))
}

func (s State) checkDrain(note Note) Check {
	change := s.Change()
	if i := slices.IndexFunc(change.Holders, func(h v1alpha1.Holder) bool { return !h.IsPod() && !h.WaitOnly }); i >= 0 {
		return fail("Change", v1alpha1.ReasonDrainBlocked, fmt.Sprintf(
			"%s is held by %s, which Riser cannot evict. Stop it on the node, or revert the policy.",
			change.Holders[i].Device, change.Holders[i]))
	}
	var holders []string
	for _, holder := range change.Holders {
		holders = append(holders, holder.String())
	}
	return s.explain(note, v1alpha1.ReasonDraining, WaitingFor(holders))
}

// explain prefers the note, then the stored condition, to the plain reason and message.
func (s State) explain(note Note, reason v1alpha1.Reason, message string) Check {
	if change := s.Change(); note.Hash == change.Hash && note.Phase == change.Phase {
		return fail("Change", note.Reason, note.Message)
	}
	stored := meta.FindStatusCondition(s.DeviceNode.Status.Conditions, v1alpha1.ConditionReady)
	if stored != nil && stored.ObservedGeneration == s.DeviceNode.Generation {
		was := v1alpha1.Reason(stored.Reason)
		if was == reason || (was == v1alpha1.ReasonDrainBlocked && reason == v1alpha1.ReasonDraining) {
			return fail("Change", was, stored.Message)
		}
	}
	return fail("Change", reason, message)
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
