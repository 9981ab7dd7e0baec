package fleet

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// ownedTypes are the conditions that each have a controller of their own. Ready is derived from them.
var ownedTypes = []string{
	v1alpha1.ConditionUnlabelled, v1alpha1.ConditionDriverNotReady, v1alpha1.ConditionMachineConfigMissing, v1alpha1.ConditionRolloutWaiting,
	v1alpha1.ConditionClaimsOnly, v1alpha1.ConditionDeviceClassesReady, v1alpha1.ConditionAllowListReady, v1alpha1.ConditionMachineConfigsReady,
}

// Reporter lets a controller write its own condition, which is how other controllers learn of its work.
type Reporter struct {
	Client client.Client
	Events events.EventRecorder
	Clock  clock.PassiveClock
}

// OnNode gives a DeviceNode a condition while there is a problem, and returns the DeviceNode as it is afterwards.
// A healthy node has no such condition, and so costs no write. Nor does a new generation alone.
func (r Reporter) OnNode(ctx context.Context, node *v1alpha1.DeviceNode, kind string, problem *v1alpha1.Problem) (*v1alpha1.DeviceNode, error) {
	if reflect.DeepEqual(checks.State{DeviceNode: node}.Condition(kind), problem) {
		return node, nil
	}
	written, err := PatchStatus(ctx, r.Client, node, func(node *v1alpha1.DeviceNode) {
		r.set(&node.Status.Conditions, node.Generation, kind, metav1.ConditionTrue, problem)
	})
	if err != nil {
		return nil, fmt.Errorf("writing the condition %s of DeviceNode %s: %w", kind, node.Name, err)
	}
	Warn(r.Events, node, node.Status.Conditions, written.Status.Conditions)
	return written, nil
}

// set gives a condition the reason and message of a problem, or removes the condition if that is nil.
func (r Reporter) set(conditions *[]metav1.Condition, generation int64, kind string, status metav1.ConditionStatus, why *v1alpha1.Problem) {
	if why == nil {
		meta.RemoveStatusCondition(conditions, kind)
		return
	}
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: kind, Status: status, Reason: string(why.Reason), Message: why.Message,
		ObservedGeneration: generation, LastTransitionTime: metav1.NewTime(r.Clock.Now()),
	})
}

// lostCondition reports whether a controller's condition has gone. If someone else removed it, the owner must put it back.
func lostCondition(was, is []metav1.Condition) bool {
	return slices.ContainsFunc(was, func(c metav1.Condition) bool {
		return slices.Contains(ownedTypes, c.Type) && meta.FindStatusCondition(is, c.Type) == nil
	})
}
