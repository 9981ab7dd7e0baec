package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/cache"
)

// Patch lets edit change a copy of an object, writes the difference, and returns the result. The write fails
// with a conflict if the object has changed since it was read, so nothing is ever written from a stale cache.
// An error begins with doing, as in "storing the slot of DeviceNode a".
func Patch[T any, P Object[T]](ctx context.Context, c client.Client, read P, doing string, edit func(P)) (P, error) {
	return write(read, doing, edit, func(target P, patch client.Patch) error { return c.Patch(ctx, target, patch) })
}

// PatchStatus is Patch for the status subresource.
func PatchStatus[T any, P Object[T]](ctx context.Context, c client.Client, read P, doing string, edit func(P)) (P, error) {
	return write(read, doing, edit, func(target P, patch client.Patch) error { return c.Status().Patch(ctx, target, patch) })
}

func write[T any, P Object[T]](read P, doing string, edit func(P), send func(P, client.Patch) error) (P, error) {
	data, err := Difference(read, edit)
	if err != nil {
		return nil, err
	}
	// The answer goes into a new object, since the edited one may share memory with the cache.
	written := P(new(T))
	written.SetNamespace(read.GetNamespace())
	written.SetName(read.GetName())
	if err := send(written, client.RawPatch(types.MergePatchType, data)); err != nil {
		return nil, fmt.Errorf("%s of %s %s: %w", doing, reflect.TypeFor[T]().Name(), read.GetName(), err)
	}
	return written, nil
}

// Difference returns the JSON merge patch that Patch would send.
func Difference[T any, P Object[T]](read P, edit func(P)) ([]byte, error) {
	base := P(new(*read))
	cache.PreparePatchBase(base)
	edited := base.DeepCopyObject().(P)
	edit(edited)
	base.SetResourceVersion("") // The version then counts as a difference, which makes it the patch's precondition.
	return client.MergeFrom(base).Data(edited)
}

// SetTaint replaces the Node's taints that have the taint's key, or removes them if it has no effect.
// Other taints stay as they are. The edits, if there are any, share the write.
func SetTaint(ctx context.Context, c client.Client, node *corev1.Node, taint corev1.Taint, edits LabelEdits) error {
	_, err := Patch(ctx, c, node, "changing the taint "+taint.Key, func(node *corev1.Node) {
		edits.Apply(node)
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == taint.Key })
		if taint.Effect != "" {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	})
	if err == nil {
		log.FromContext(ctx).Info("Changed a taint", "node", node.Name, "taint", taint.Key, "effect", cmp.Or(taint.Effect, "removed"))
	}
	return err
}

// SetOrDelete sets a key of an object's labels or annotations, or deletes the key if the value is empty.
func SetOrDelete(entries map[string]string, key, value string) {
	if entries[key] = value; value == "" {
		delete(entries, key)
	}
}

// LabelEdits has the new value of each label that is to change, or nil for a label that is to go.
type LabelEdits map[string]*string

// DiffLabels returns the edits that add the wanted labels. Of the existing ones it changes or removes only the owned.
func DiffLabels(have, want map[string]string, owned func(key string) bool) LabelEdits {
	edits := LabelEdits{}
	for key := range have {
		if _, keep := want[key]; !keep && owned(key) {
			edits[key] = nil
		}
	}
	for key, value := range want {
		old, present := have[key]
		if outdated := old != value && owned(key); outdated || !present {
			edits[key] = &value
		}
	}
	return edits
}

// String lists the edits as kubectl label takes them.
func (e LabelEdits) String() string {
	var words []string
	for _, key := range slices.Sorted(maps.Keys(e)) {
		if e[key] == nil {
			words = append(words, key+"-")
		} else {
			words = append(words, key+"="+*e[key])
		}
	}
	return strings.Join(words, " ")
}

// Apply makes the edits on a Node.
func (e LabelEdits) Apply(node *corev1.Node) {
	for key, value := range e {
		if value == nil {
			delete(node.Labels, key)
		} else {
			metav1.SetMetaDataLabel(&node.ObjectMeta, key, *value)
		}
	}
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
