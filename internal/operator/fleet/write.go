package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
)

// Fields is an object in a JSON merge patch. A nil value removes its key.
type Fields map[string]any

// Patch is a JSON merge patch. It names what it changes, because a difference between trimmed
// objects could erase what was trimmed away.
type Patch struct {
	Metadata Fields `json:"metadata"`
	Spec     Fields `json:"spec,omitempty"`
	Status   Fields `json:"status,omitempty"`
}

// Write applies the patch, to the status subresource if it has a Status, and returns the result.
// It fails with a conflict if the object has changed since it was read, so that nothing is ever
// written from a stale cache.
func Write[T any, P interface {
	*T
	client.Object
}](ctx context.Context, c client.Client, read P, patch Patch) (P, error) {
	if patch.Metadata == nil {
		patch.Metadata = Fields{}
	}
	patch.Metadata["resourceVersion"] = read.GetResourceVersion()
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, fmt.Errorf("encoding a patch: %w", err)
	}

	written := P(new(T))
	written.SetNamespace(read.GetNamespace())
	written.SetName(read.GetName())
	raw := client.RawPatch(types.MergePatchType, body)
	if patch.Status != nil {
		err = c.Status().Patch(ctx, written, raw)
	} else {
		err = c.Patch(ctx, written, raw)
	}
	if err != nil {
		return nil, err
	}
	return written, nil
}

// RemoveTaint removes every taint with that key from the Node. Other taints stay as they are.
func RemoveTaint(ctx context.Context, c client.Client, node *corev1.Node, key string) error {
	taints := slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool { return t.Key == key })
	if len(taints) == len(node.Spec.Taints) {
		return nil
	}
	if _, err := Write(ctx, c, node, Patch{Spec: Fields{"taints": taints}}); err != nil {
		return fmt.Errorf("removing the taint %s of Node %s: %w", key, node.Name, err)
	}
	return nil
}

// Refused reports whether a request failed for what it holds, or for a quota or a webhook.
func Refused(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsInternalError(err)
}

// ManagedBy is the value of v1alpha1.LabelManagedBy on what the operator makes.
const ManagedBy = "riser-operator"

// OwnedBy returns the owners of what is to be deleted with an object of one of Riser's kinds.
func OwnedBy(owner client.Object, kind string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: v1alpha1.GroupVersion.String(), Kind: kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true)}}
}
