package cluster

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// GiveController makes a test's pod one that a drain may evict. Its namespace stands in for the
// controller, since the garbage collector deletes a pod whose owner does not exist.
func GiveController(ctx context.Context, reader client.Reader, pod *corev1.Pod) error {
	var namespace corev1.Namespace
	if err := reader.Get(ctx, client.ObjectKey{Name: pod.Namespace}, &namespace); err != nil {
		return fmt.Errorf("reading the namespace of pod %s: %w", pod.Name, err)
	}
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(&namespace, corev1.SchemeGroupVersion.WithKind("Namespace"))}
	return nil
}
