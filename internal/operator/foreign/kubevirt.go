package foreign

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/internal/operator/checks"
)

// InstanceOf returns the VirtualMachineInstance that a pod runs, or nil.
func (k *Kinds) InstanceOf(ctx context.Context, pod *corev1.Pod) (*virtv1.VirtualMachineInstance, error) {
	name := checks.VirtualMachine(pod)
	if name == "" {
		return nil, nil
	}
	found, err := k.List(ctx, virtv1.VirtualMachineInstanceGroupVersionKind.GroupKind(),
		client.InNamespace(pod.Namespace), client.MatchingFields{metav1.ObjectNameField: name})
	if len(found) == 0 {
		return nil, err
	}
	instance, err := Decode[virtv1.VirtualMachineInstance](&found[0])
	return &instance, err
}
