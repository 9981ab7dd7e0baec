package checks

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"riser.io/riser/api/v1alpha1"
)

func TestADRAPoolIsNotCalledAllocatable(t *testing.T) {
	const name = "nvidia.com/gpu"
	gpu := resourcev1.Device{Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{v1alpha1.AttributeResourceName: {StringValue: new(name)}}}
	s := State{
		Node:       &corev1.Node{},
		DeviceNode: &v1alpha1.DeviceNode{Status: v1alpha1.DeviceNodeStatus{Pools: []v1alpha1.PoolStatus{{ResourceName: name, API: v1alpha1.APIDRA, Count: 1}}}},
		Slices:     []resourcev1.ResourceSlice{{Spec: resourcev1.ResourceSliceSpec{Devices: []resourcev1.Device{gpu}}}},
	}
	require.Equal(t, "In ResourceSlices: 1 of nvidia.com/gpu.", s.checkKubelet().Message)
}
