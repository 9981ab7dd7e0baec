package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
)

func patchOf[T any, P Object[T]](t *testing.T, read P, edit func(P)) string {
	t.Helper()
	before := read.DeepCopyObject()
	data, err := Difference(read, edit)
	require.NoError(t, err)
	require.Equal(t, before, read, "the cached object is unchanged")
	return string(data)
}

func TestAPatchNeverErasesWhatTheCacheHasTrimmed(t *testing.T) {
	gpus := corev1.ResourceList{"example.com/gpu": {}}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "a", ResourceVersion: "7", Annotations: map[string]string{"own": "x"}},
		Status:     corev1.NodeStatus{Capacity: gpus, Allocatable: gpus},
	}
	require.JSONEq(t, `{"metadata": {"resourceVersion": "7", "annotations": {"own": null}},
		"status": {"capacity": {"example.com/gpu": null}, "allocatable": {"example.com/gpu": null}}}`,
		patchOf(t, node, func(node *corev1.Node) {
			delete(node.Annotations, "own")
			delete(node.Status.Capacity, "example.com/gpu")
			delete(node.Status.Allocatable, "example.com/gpu")
		}))

	deviceNode := &v1alpha1.DeviceNode{ObjectMeta: node.ObjectMeta}
	deviceNode.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionUnlabelled}}
	require.JSONEq(t, `{"metadata": {"resourceVersion": "7"}, "status": {"conditions": null}}`,
		patchOf(t, deviceNode, func(node *v1alpha1.DeviceNode) { node.Status.Conditions = nil }))
}
