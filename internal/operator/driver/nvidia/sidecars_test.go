package nvidia

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
)

func TestASidecarsImageCanBeNamed(t *testing.T) {
	digest := "sha256:" + strings.Repeat("0", 64)
	for fields, image := range map[string]string{
		"gds: true":     "nvcr.io/nvidia/cloud-native/nvidia-fs:2.29.4-ubuntu24.04",
		"gdrcopy: true": "nvcr.io/nvidia/cloud-native/gdrdrv:v2.6-ubuntu24.04",
		"gds: true, gdsImage: {image: mirror.example/fs}":          "mirror.example/fs:2.29.4-ubuntu24.04",
		"gdrcopy: true, gdrcopyImage: {version: '" + digest + "'}": "nvcr.io/nvidia/cloud-native/gdrdrv@" + digest,
	} {
		containers := podFor(t, ubuntu, fields).Spec.Containers
		require.Len(t, containers, 2)
		require.Equal(t, image, containers[1].Image)
	}
}

func TestASidecarGetsTheMirrorAndSeesTheDriversRootCome(t *testing.T) {
	pod := podFor(t, ubuntu, "gds: true, repoConfig: {name: mirror}").Spec
	sidecar := pod.Containers[1]
	require.Contains(t, sidecar.Command[2], "/etc/apt/sources.list.d")
	require.Equal(t, "nvidia-gds-driver", sidecar.Command[len(sidecar.Command)-1])
	require.Equal(t, []string{"install"}, sidecar.Args)
	require.Equal(t, "/run/nvidia", sidecar.VolumeMounts[0].MountPath)
	require.Equal(t, corev1.MountPropagationHostToContainer, *sidecar.VolumeMounts[0].MountPropagation)
	require.Equal(t, corev1.MountPropagationBidirectional, *pod.Containers[0].VolumeMounts[0].MountPropagation)
}

func TestTheToolkitCompilesTheSidecarsModulesOnRHCOS(t *testing.T) {
	containers := podFor(t, v1alpha1.OSRelease{ID: "rhcos", Version: "4.18"}, "gds: true, gdrcopy: true").Spec.Containers
	require.Subset(t, containers[1].Env, []corev1.EnvVar{{Name: "GDS_ENABLED", Value: "true"}, {Name: "GDRCOPY_ENABLED", Value: "true"}})
	for i, action := range []string{"nv-fs-ctr-run-with-dtk", "gdrcopy-ctr-run-with-dtk"} {
		sidecar := containers[2+i]
		require.Equal(t, []string{"ocp_dtk_entrypoint", action}, append(sidecar.Command, sidecar.Args...))
		require.Contains(t, sidecar.VolumeMounts, corev1.VolumeMount{Name: toolkitVolume, MountPath: toolkitDir})
	}
}
