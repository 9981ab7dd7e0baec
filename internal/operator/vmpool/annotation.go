package vmpool

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// annotation returns the record that an annotation holds as JSON, or nil if that is missing or garbled.
func annotation[T any](object metav1.Object, key string) (record *T) {
	if json.Unmarshal([]byte(object.GetAnnotations()[key]), &record) != nil {
		return nil
	}
	return record
}

// setAnnotation stores a record as JSON, or with nil removes the annotation.
func setAnnotation[T any](object *metav1.ObjectMeta, key string, record *T) {
	if record == nil {
		delete(object.Annotations, key)
		return
	}
	text, _ := json.Marshal(record) // Plain data always encodes.
	metav1.SetMetaDataAnnotation(object, key, string(text))
}

// annotate is setAnnotation for a VM in the cluster.
func annotate[T any](ctx context.Context, c client.Client, vm *virtv1.VirtualMachine, key string, record *T) error {
	before := vm.DeepCopy()
	setAnnotation(&vm.ObjectMeta, key, record)
	if err := c.Patch(ctx, vm, client.MergeFrom(before)); err != nil {
		return fmt.Errorf("annotating VM %s: %w", vm.Name, err)
	}
	return nil
}
