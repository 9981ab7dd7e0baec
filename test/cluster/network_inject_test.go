package cluster_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/operator/foreign"
)

func byDefaultOn(network string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Annotations = map[string]string{"v1.multus-cni.io/default-network": network}
	}
}

// podsGetWhatTheInjectorGaveThem needs Multus.
func podsGetWhatTheInjectorGaveThem(t *testing.T) {
	s := clustertest.New(t, lab)
	resource := own(s, "vf")
	for namespace, selector := range map[string]string{"default": "example.com/rack=a", "kube-system": "example.com/edge"} {
		s.Create(&unstructured.Unstructured{}, fmt.Sprintf(`{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition,
			metadata: {namespace: %s, name: %s, annotations: {%s: %s, k8s.v1.cni.cncf.io/nodeSelector: %q}}}`,
			namespace, s.ID, foreign.AnnotationResourceName, resource, selector))
	}
	admit := func(attach func(*corev1.Pod), selector map[string]string) (*corev1.Pod, error) {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: s.ID}, Spec: corev1.PodSpec{
			NodeSelector: selector, Containers: []corev1.Container{clustertest.Limits{}.Container("app"), clustertest.Limits{}.Container("helper")},
		}}
		attach(pod)
		return pod, lab.Client.Create(t.Context(), pod, client.DryRunAll)
	}

	pod, err := admit(attaching(s.ID), map[string]string{"own": "label"})
	require.NoError(t, err)
	require.Equal(t, map[string]string{"own": "label", "example.com/rack": "a"}, pod.Spec.NodeSelector)
	for _, container := range pod.Spec.Containers {
		require.Contains(t, container.VolumeMounts, corev1.VolumeMount{Name: "podnetinfo", MountPath: "/etc/podnetinfo", ReadOnly: true})
	}
	_, err = admit(attaching(s.ID), map[string]string{"example.com/rack": "b"})
	require.ErrorContains(t, err, "example.com/rack=a")

	t.Log("Multus looks for a default network in its own namespace")
	pod, err = admit(byDefaultOn(s.ID), nil)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"example.com/edge": ""}, pod.Spec.NodeSelector)
	require.Contains(t, pod.Spec.Containers[0].Resources.Limits, corev1.ResourceName(resource))
}
