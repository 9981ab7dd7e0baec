package nvidia

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/internal/operator/driver/variant"
)

// needsToolkit reports whether the driver is compiled in OpenShift's Driver Toolkit, which has RHCOS's kernel headers.
func needsToolkit(v variant.Variant) bool { return v.CoreOS() && !v.Config.NVIDIA.Precompiled }

// The Driver Toolkit's container shares a directory with those whose modules it compiles, which all start from one script.
const (
	toolkitContainer, toolkitVolume = "toolkit", "toolkit"
	toolkitDir, toolkitEntrypoint   = "/mnt/shared-nvidia-driver-toolkit", "ocp_dtk_entrypoint"
)

// addToolkit has the driver's container hand its sources to a second one, and wait for the modules.
func addToolkit(pod *corev1.PodSpec, v variant.Variant) {
	mount := corev1.VolumeMount{Name: toolkitVolume, MountPath: toolkitDir}
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: mount.Name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})

	driver := &pod.Containers[0]
	driver.Command, driver.Args = []string{toolkitEntrypoint}, []string{"nv-ctr-run-with-dtk"}
	driver.VolumeMounts = append(slices.Clip(driver.VolumeMounts), mount)
	driver.Env = append(driver.Env, corev1.EnvVar{Name: "RHCOS_VERSION", Value: v.OS.Build})

	toolkit := *driver.DeepCopy()
	toolkit.Name, toolkit.Image = toolkitContainer, v.Build.Toolkit
	// The vGPU Manager is also installed and loaded in the second container, so only that one has nvidia-smi.
	bystander := &toolkit
	if forVMs(v) {
		bystander = driver
	}
	bystander.StartupProbe, bystander.Lifecycle = nil, nil
	toolkit.Command = []string{"bash", "-c"}
	toolkit.Args = []string{"while [ ! -f " + toolkitDir + "/dir_prepared ]; do sleep 2; done; exec " + toolkitDir + "/" + toolkitEntrypoint + " dtk-build-driver"}
	toolkit.Env = append(toolkit.Env, corev1.EnvVar{Name: "NVIDIA_VISIBLE_DEVICES", Value: "void"})
	pod.Containers = append(pod.Containers, toolkit)
}

// mountTrustedCA replaces the image's authorities by the cluster's, which OpenShift puts in the chart's ConfigMap.
// A policy's own certConfig goes to the same place, and wins.
func mountTrustedCA(pod *corev1.PodTemplateSpec, v variant.Variant) []corev1.VolumeMount {
	if !v.Build.TrustedCA || v.Config.NVIDIA.CertConfig != nil {
		return nil
	}
	mount := corev1.VolumeMount{Name: "trusted-ca", MountPath: "/etc/pki/ca-trust/extracted/pem", ReadOnly: true}
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: mount.Name, VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{
		LocalObjectReference: corev1.LocalObjectReference{Name: "riser-trusted-ca"},
		Items:                []corev1.KeyToPath{{Key: "ca-bundle.crt", Path: "tls-ca-bundle.pem"}},
	}}})
	return []corev1.VolumeMount{mount}
}
