package fleet

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// Summary is a judgement on one of Riser's objects, from which its conditions follow.
type Summary struct {
	Ready   bool
	Reason  v1alpha1.Reason
	Message string
	// more are the conditions that Add has given.
	more []metav1.Condition
}

// Add gives the summary a further condition, unless the message is empty.
func (s *Summary) Add(kind string, status metav1.ConditionStatus, reason v1alpha1.Reason, message string) {
	if message != "" {
		s.more = append(s.more, metav1.Condition{Type: kind, Status: status, Reason: string(reason), Message: message})
	}
}

// Summarise returns the summary of something that is Ready, with that message, unless it has a problem.
func Summarise(problem *v1alpha1.Problem, ready string) Summary {
	if problem != nil {
		return Summary{Reason: problem.Reason, Message: problem.Message}
	}
	return Summary{Ready: true, Reason: v1alpha1.ReasonReady, Message: ready}
}

// Problemf returns a problem with a formatted message.
func Problemf(reason v1alpha1.Reason, format string, args ...any) *v1alpha1.Problem {
	return &v1alpha1.Problem{Reason: reason, Message: checks.Clip(fmt.Sprintf(format, args...))}
}

// Stalled reports whether an admin must act.
func (s Summary) Stalled() bool { return !s.Ready && !s.Reason.Progressing() }

// Conditions returns the conditions as kstatus expects them: Ready always, and the others only
// while they are true. A condition whose status is the same as in old keeps its transition time, and
// the conditions that other controllers own stay as they are.
func (s Summary) Conditions(old []metav1.Condition, generation int64, now time.Time) []metav1.Condition {
	conditions := []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, Reason: string(s.Reason), Message: s.Message}}
	if !s.Ready {
		cause := conditions[0]
		if cause.Type = v1alpha1.ConditionReconciling; s.Stalled() {
			cause.Type = v1alpha1.ConditionStalled
		}
		conditions[0].Status = metav1.ConditionFalse
		conditions = append(conditions, cause)
	}
	conditions = append(conditions, s.more...)
	for i := range conditions {
		c := &conditions[i]
		c.Message, c.ObservedGeneration, c.LastTransitionTime = checks.Clip(c.Message), generation, metav1.NewTime(now).Rfc3339Copy()
		if was := meta.FindStatusCondition(old, c.Type); was != nil && was.Status == c.Status {
			c.LastTransitionTime = was.LastTransitionTime
		}
	}
	return append(conditions, slices.DeleteFunc(slices.Clone(old), func(c metav1.Condition) bool { return !slices.Contains(ownedTypes, c.Type) })...)
}

// warningTypes are the conditions that an admin is warned of. The others are progress, or reach Ready anyway.
var warningTypes = []string{
	v1alpha1.ConditionStalled, v1alpha1.ConditionDegraded, v1alpha1.ConditionOverridden,
	v1alpha1.ConditionUnlabelled, v1alpha1.ConditionClaimsOnly, v1alpha1.ConditionMMIOWindowTooSmall, v1alpha1.ConditionRepairsHalted,
}

// Warn records a Warning Event for each condition that means trouble and is new, or has a new reason.
func (e Env) Warn(object runtime.Object, old, current []metav1.Condition) {
	for _, condition := range current {
		was := meta.FindStatusCondition(old, condition.Type)
		if isNew := was == nil || was.Reason != condition.Reason; isNew && slices.Contains(warningTypes, condition.Type) {
			e.Events.Eventf(object, nil, corev1.EventTypeWarning, condition.Reason, "Check", "%s", condition.Message)
		}
	}
}

// ownedTypes are the conditions that each have a controller of their own. Ready is derived from them.
var ownedTypes = []string{
	v1alpha1.ConditionUnlabelled, v1alpha1.ConditionDriverNotReady, v1alpha1.ConditionMachineConfigMissing, v1alpha1.ConditionRolloutWaiting,
	v1alpha1.ConditionClaimsOnly, v1alpha1.ConditionDeviceClassesReady, v1alpha1.ConditionAllowListReady, v1alpha1.ConditionMachineConfigsReady,
	v1alpha1.ConditionRepairsHalted,
}

// SetNodeCondition gives a DeviceNode a controller's own condition while there is a problem, and returns the DeviceNode
// as it is afterwards. A healthy node has no such condition, and so costs no write. Nor does a new generation alone.
func (e Env) SetNodeCondition(ctx context.Context, node *v1alpha1.DeviceNode, kind string, problem *v1alpha1.Problem) (*v1alpha1.DeviceNode, error) {
	if reflect.DeepEqual(checks.State{DeviceNode: node}.Condition(kind), problem) {
		return node, nil
	}
	written, err := PatchStatus(ctx, e.Client, node, "writing the condition "+kind, func(node *v1alpha1.DeviceNode) {
		e.setCondition(&node.Status.Conditions, node.Generation, kind, metav1.ConditionTrue, problem)
	})
	if err == nil {
		e.Warn(node, node.Status.Conditions, written.Status.Conditions)
	}
	return written, err
}

// setCondition gives a condition the reason and message of a problem, or removes the condition if the problem is nil.
func (e Env) setCondition(conditions *[]metav1.Condition, generation int64, kind string, status metav1.ConditionStatus, why *v1alpha1.Problem) {
	if why == nil {
		meta.RemoveStatusCondition(conditions, kind)
		return
	}
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: kind, Status: status, Reason: string(why.Reason), Message: why.Message,
		ObservedGeneration: generation, LastTransitionTime: metav1.NewTime(e.Clock.Now()),
	})
}

// lostCondition reports whether a controller's condition has gone. If someone else removed it, the owner must put it back.
func lostCondition(was, is []metav1.Condition) bool {
	return slices.ContainsFunc(was, func(c metav1.Condition) bool {
		return slices.Contains(ownedTypes, c.Type) && meta.FindStatusCondition(is, c.Type) == nil
	})
}
