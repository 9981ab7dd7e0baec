// Package health shows the faults that agents report: as a Node condition and as Events.
package health

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

type controller struct{ fleet.Env }

// Register adds the controller to the manager.
func Register(env fleet.Env) error {
	return env.NodeController("health", fleet.NoParts).Complete(env.PerNode(controller{env}.reconcile))
}

// reconcile brings one Node's condition in line with its faults.
func (c controller) reconcile(ctx context.Context, s checks.State) (time.Duration, error) {
	if !s.StatusTrusted() {
		return 0, nil
	}
	faults, others := byCost(Faults(s.DeviceNode))
	old, message, devices, degraded := condition(s.Node), describe("Unhealthy", faults), devicesOf(faults), devicesOf(others)
	// The annotations are the controller's only memory, so a new leader neither repeats an Event nor misses one.
	announced, announcedDegraded := checks.Listed(s.Node, v1alpha1.AnnotationUnhealthy), checks.Listed(s.Node, v1alpha1.AnnotationDegraded)
	if old.Message == message && slices.Equal(announced, devices) && slices.Equal(announcedDegraded, degraded) {
		return 0, nil
	}
	if err := c.write(ctx, s.Node, old, message, devices, degraded); err != nil {
		return 0, fmt.Errorf("writing the condition %s of Node %s: %w", v1alpha1.NodeConditionUnhealthy, s.Node.Name, err)
	}
	if old.Message != message {
		c.announce(s.Node, announced, faults)
	}
	if fresh := without(others, announcedDegraded); len(fresh) > 0 {
		c.Events.Eventf(s.Node, nil, corev1.EventTypeWarning, reasonDegraded, "Check", "%s", describe("Degraded", fresh))
	}
	return 0, nil
}

// conditionPatch is a strategic merge patch of one of a Node's conditions, which leaves the kubelet's alone.
type conditionPatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Annotations     map[string]*string `json:"annotations"`
	} `json:"metadata"`
	Status struct {
		Conditions [1]struct {
			corev1.NodeCondition
			Directive string `json:"$patch,omitempty"`
		} `json:"conditions"`
	} `json:"status"`
}

// write sets the condition and the annotations in one request. Whichever is empty is removed.
func (c controller) write(ctx context.Context, node *corev1.Node, old corev1.NodeCondition, message string, devices, degraded []string) error {
	var patch conditionPatch
	patch.Metadata.ResourceVersion = node.ResourceVersion
	patch.Metadata.Annotations = map[string]*string{v1alpha1.AnnotationUnhealthy: listOrNull(devices), v1alpha1.AnnotationDegraded: listOrNull(degraded)}
	entry, now := &patch.Status.Conditions[0], metav1.NewTime(c.Clock.Now())
	entry.NodeCondition = corev1.NodeCondition{
		Type: v1alpha1.NodeConditionUnhealthy, Status: corev1.ConditionTrue, Reason: reasonFault, Message: message,
		LastHeartbeatTime: now, LastTransitionTime: now,
	}
	if message == "" {
		entry.Directive = "delete"
	} else if old.Status == corev1.ConditionTrue {
		entry.LastTransitionTime = old.LastTransitionTime
	}
	body, _ := json.Marshal(patch) // Plain data always encodes.
	target := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}
	return c.Client.Status().Patch(ctx, target, client.RawPatch(types.StrategicMergePatchType, body))
}

func listOrNull(devices []string) *string {
	if len(devices) == 0 {
		return nil
	}
	return new(strings.Join(devices, ","))
}

// without returns the faults of all but these devices.
func without(faults []v1alpha1.DeviceFault, devices []string) []v1alpha1.DeviceFault {
	return slices.DeleteFunc(slices.Clone(faults), func(f v1alpha1.DeviceFault) bool { return slices.Contains(devices, f.Device) })
}

// announce records one Event for the faults that are new, and one for the devices that had one before.
func (c controller) announce(node *corev1.Node, before []string, faults []v1alpha1.DeviceFault) {
	if fresh := without(faults, before); len(fresh) > 0 {
		c.Events.Eventf(node, nil, corev1.EventTypeWarning, reasonFault, "Check", "%s", describe("Unhealthy", fresh))
	}
	cleared := slices.DeleteFunc(before, func(device string) bool { return slices.Contains(devicesOf(faults), device) })
	if len(cleared) > 0 {
		c.Events.Eventf(node, nil, corev1.EventTypeNormal, reasonCleared, "Check", "%s",
			checks.Clip("No longer listed as unhealthy: "+checks.List(cleared)+"."))
	}
}
