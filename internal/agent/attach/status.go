package attach

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"riser.io/riser/api/v1alpha1"
)

// report writes the outcome of a round to the claim's status, and reports whether that is up to date. A claim between
// two sandboxes keeps its last status, which the API server drops with the allocation, so a pod costs one write.
func (w *worker) report(ctx context.Context, failure error) bool {
	if failure == nil && !w.record.Attached {
		return true
	}
	devices := w.status(failure)
	if equality.Semantic.DeepEqual(devices, w.reported) {
		return true
	}
	if err := w.apply(ctx, devices); err != nil {
		slog.Warn("A claim's status cannot be written", "namespace", w.record.Namespace, "claim", w.record.Name, "error", err)
		return false
	}
	w.reported = devices
	return true
}

func (w *worker) status(failure error) (devices []resourcev1.AllocatedDeviceStatus) {
	for _, vf := range w.record.Interfaces {
		status := resourcev1.AllocatedDeviceStatus{Driver: v1alpha1.DRADriver, Pool: w.NodeName, Device: vf.Device}
		ready := metav1.Condition{
			Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, LastTransitionTime: w.record.Since,
			Reason: string(v1alpha1.ReasonNetworkAttached), Message: "The pod " + w.record.Pod.Name + " is on the network " + vf.Network + ".",
		}
		if at := vf.Attachment; failure == nil {
			status.NetworkData = &resourcev1.NetworkDeviceData{InterfaceName: at.Name, HardwareAddress: at.MAC, IPs: slices.Clone(at.IPs)}
		} else {
			ready.Status, ready.LastTransitionTime = metav1.ConditionFalse, w.failingSince()
			ready.Reason, ready.Message = string(v1alpha1.ReasonNetworkNotAttached), failure.Error()
		}
		status.Conditions = []metav1.Condition{ready}
		devices = append(devices, status)
	}
	return devices
}

func (w *worker) failingSince() metav1.Time {
	if len(w.reported) > 0 && w.reported[0].Conditions[0].Status == metav1.ConditionFalse {
		return w.reported[0].Conditions[0].LastTransitionTime
	}
	return metav1.Now().Rfc3339Copy()
}

// apply leaves other drivers' entries alone, and fails for a later claim of the same name.
func (w *worker) apply(ctx context.Context, devices []resourcev1.AllocatedDeviceStatus) error {
	client, err := w.client()
	if err != nil {
		return err
	}
	patch, _ := json.Marshal(map[string]any{ // Plain data always encodes.
		"apiVersion": resourcev1.SchemeGroupVersion.String(), "kind": "ResourceClaim",
		"metadata": map[string]any{"name": w.record.Name, "uid": w.uid}, "status": map[string]any{"devices": devices},
	})
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	options := metav1.PatchOptions{FieldManager: v1alpha1.DRADriver, Force: new(true)}
	_, err = client.ResourceV1().ResourceClaims(w.record.Namespace).Patch(ctx, w.record.Name, types.ApplyPatchType, patch, options, "status")
	return err
}
