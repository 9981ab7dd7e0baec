package attach

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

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

// apply leaves other drivers' entries alone, and fails for a later claim of the same name. It is an update because
// a patch re-encodes the allocation's opaque parameters, which the API server then refuses as a change.
func (w *worker) apply(ctx context.Context, devices []resourcev1.AllocatedDeviceStatus) error {
	client, err := w.client()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	claims := client.ResourceV1().ResourceClaims(w.record.Namespace)
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		claim, err := claims.Get(ctx, w.record.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if claim.UID != w.uid {
			return errors.New("the claim has been deleted and made anew")
		}
		claim.Status.Devices = slices.DeleteFunc(claim.Status.Devices, func(entry resourcev1.AllocatedDeviceStatus) bool {
			return entry.Driver == v1alpha1.DRADriver && entry.Pool == w.NodeName
		})
		claim.Status.Devices = append(claim.Status.Devices, devices...)
		_, err = claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
		return err
	})
}
