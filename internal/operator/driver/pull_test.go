package driver

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/driver/nvidia"
)

func TestThePullerNeedsWhatTheDriversPodNeeds(t *testing.T) {
	config := &v1alpha1.NVIDIADriver{
		Source: v1alpha1.SourceContainer, Version: "595.91.07", SecretEnv: "proxy", RepoConfig: &v1alpha1.ConfigMapReference{Name: "mirror"},
	}
	v, err := (&nvidia.Installer{}).Variant(&v1alpha1.Drivers{NVIDIA: config}, v1alpha1.HostStatus{OS: v1alpha1.OSRelease{ID: "ubuntu", Version: "24.04"}})
	require.NoError(t, err)
	pod := puller("riser-system", &v1alpha1.DeviceNode{}, v).Spec
	require.Equal(t, "mirror", pod.Volumes[0].ConfigMap.Name)
	require.Equal(t, "proxy", pod.Volumes[1].Secret.SecretName)
	require.Len(t, pod.Containers[0].VolumeMounts, 2, "the kubelet passes over a volume that no container mounts")
}
