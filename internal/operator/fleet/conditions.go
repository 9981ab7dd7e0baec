package fleet

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// Summary is a judgement on one of Riser's objects, from which its conditions follow.
type Summary struct {
	Ready   bool
	Reason  v1alpha1.Reason
	Message string
	// These are the messages of the conditions of the same names, and empty if they do not hold.
	Degraded, Overridden string
	// More are further conditions, of which the type, status, reason and message count.
	More []metav1.Condition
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
	var conditions []metav1.Condition
	add := func(kind string, status metav1.ConditionStatus, reason v1alpha1.Reason, message string) {
		since := metav1.NewTime(now).Rfc3339Copy()
		if was := meta.FindStatusCondition(old, kind); was != nil && was.Status == status {
			since = was.LastTransitionTime
		}
		conditions = append(conditions, metav1.Condition{
			Type: kind, Status: status, Reason: string(reason), Message: checks.Clip(message),
			ObservedGeneration: generation, LastTransitionTime: since,
		})
	}

	if s.Ready {
		add(v1alpha1.ConditionReady, metav1.ConditionTrue, s.Reason, s.Message)
	} else {
		add(v1alpha1.ConditionReady, metav1.ConditionFalse, s.Reason, s.Message)
	}
	if s.Stalled() {
		add(v1alpha1.ConditionStalled, metav1.ConditionTrue, s.Reason, s.Message)
	} else if !s.Ready {
		add(v1alpha1.ConditionReconciling, metav1.ConditionTrue, s.Reason, s.Message)
	}
	if s.Degraded != "" {
		add(v1alpha1.ConditionDegraded, metav1.ConditionTrue, v1alpha1.ReasonUnhealthyDevices, s.Degraded)
	}
	if s.Overridden != "" {
		add(v1alpha1.ConditionOverridden, metav1.ConditionTrue, v1alpha1.ReasonLostPrecedence, s.Overridden)
	}
	for _, more := range s.More {
		add(more.Type, more.Status, v1alpha1.Reason(more.Reason), more.Message)
	}
	return append(conditions, slices.DeleteFunc(slices.Clone(old), func(c metav1.Condition) bool { return !slices.Contains(ownedTypes, c.Type) })...)
}

// warningTypes are the conditions that an admin is warned of. The others are progress, or reach Ready anyway.
var warningTypes = []string{
	v1alpha1.ConditionStalled, v1alpha1.ConditionDegraded, v1alpha1.ConditionOverridden,
	v1alpha1.ConditionUnlabelled, v1alpha1.ConditionClaimsOnly, v1alpha1.ConditionMMIOWindowTooSmall,
}

// Warn records a Warning Event for each condition that means trouble and is new, or has a new reason.
func Warn(recorder events.EventRecorder, object runtime.Object, old, current []metav1.Condition) {
	for _, condition := range current {
		was := meta.FindStatusCondition(old, condition.Type)
		if isNew := was == nil || was.Reason != condition.Reason; isNew && slices.Contains(warningTypes, condition.Type) {
			recorder.Eventf(object, nil, corev1.EventTypeWarning, condition.Reason, "Check", "%s", condition.Message)
		}
	}
}
