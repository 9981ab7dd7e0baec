package nvidia

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/driver/variant"
)

// sidecar is how one of NVIDIA's images compiles a further module against the driver's sources, and loads it.
type sidecar struct {
	module, program string
	// image is the default. It is no part of a driver's digest, so a newer one would reach a node only with its next driver pod.
	image v1alpha1.ModuleImage
	// toolkitAction hands the module's sources to the Driver Toolkit, which compiles them if it has toolkitVariable.
	toolkitAction, toolkitVariable string
}

// sidecars are by the feature that they provide, which is also the name of their container.
var sidecars = map[v1alpha1.DriverFeature]sidecar{
	v1alpha1.FeatureGDS: {
		module: "nvidia_fs", program: "nvidia-gds-driver", image: v1alpha1.ModuleImage{Image: "nvcr.io/nvidia/cloud-native/nvidia-fs", Version: "2.29.4"},
		toolkitAction: "nv-fs-ctr-run-with-dtk", toolkitVariable: "GDS_ENABLED",
	},
	v1alpha1.FeatureGDRCopy: {
		module: "gdrdrv", program: "nvidia-gdrcopy-driver", image: v1alpha1.ModuleImage{Image: "nvcr.io/nvidia/cloud-native/gdrdrv", Version: "v2.6"},
		toolkitAction: "gdrcopy-ctr-run-with-dtk", toolkitVariable: "GDRCOPY_ENABLED",
	},
}

// awaitDriver holds a sidecar back until the driver's container has loaded its modules and mounted its sources.
const awaitDriver = "trap 'exit 1' TERM; until test -e " + readyFile + "; do echo 'Waiting for the driver'; sleep 5; done"

// sidecarImages chooses the sidecars' images for a node. The error is a phrase for an admin.
func sidecarImages(config *v1alpha1.NVIDIADriver, os v1alpha1.OSRelease) (chosen []variant.Sidecar, err error) {
	add := func(feature v1alpha1.DriverFeature, named *v1alpha1.ModuleImage) {
		named = cmp.Or(named, &v1alpha1.ModuleImage{})
		repository, version := cmp.Or(named.Image, sidecars[feature].image.Image), cmp.Or(named.Version, sidecars[feature].image.Version)
		image, tagErr := string(repository)+"@"+version, error(nil)
		if !strings.HasPrefix(version, "sha256:") {
			image, tagErr = variant.Image(repository, version, osTag(os))
		}
		chosen, err = append(chosen, variant.Sidecar{Name: string(feature), Image: image}), cmp.Or(err, tagErr)
	}
	if config.GDS {
		add(v1alpha1.FeatureGDS, config.GDSImage)
	}
	if config.GDRCopy {
		add(v1alpha1.FeatureGDRCopy, config.GDRCopyImage)
	}
	return chosen, err
}

// addSidecars adds the variant's sidecars to the driver's pod. mounts are those of the driver's container.
func addSidecars(pod *corev1.PodSpec, v variant.Variant, mounts []corev1.VolumeMount) {
	for _, chosen := range v.Sidecars {
		s := sidecars[v1alpha1.DriverFeature(chosen.Name)]
		c := container(chosen.Name, "install", v, sidecarMounts(mounts))
		c.Image, c.Command = chosen.Image, []string{"sh", "-c", awaitDriver + `; exec "$@"`, "sh", s.program}
		// The images are built on CUDA's, which asks a runtime that has NVIDIA's hook for every GPU.
		c.Env = append(c.Env, corev1.EnvVar{Name: "NVIDIA_VISIBLE_DEVICES", Value: "void"})
		// The driver may take twenty minutes, and the module's compiler ten more.
		loaded := corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"test", "-e", "/sys/module/" + s.module + "/refcnt"}}}
		c.StartupProbe = &corev1.Probe{ProbeHandler: loaded, PeriodSeconds: 10, TimeoutSeconds: 10, FailureThreshold: 180}
		c.LivenessProbe = &corev1.Probe{ProbeHandler: loaded, PeriodSeconds: 30, TimeoutSeconds: 10, FailureThreshold: 3}
		if needsToolkit(v) {
			// The toolkit compiles this module before it hands over the driver's, so this sidecar cannot wait for the driver.
			c.Command, c.Args = []string{toolkitEntrypoint}, []string{s.toolkitAction}
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: toolkitVolume, MountPath: toolkitDir})
			toolkit := &pod.Containers[slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == toolkitContainer })]
			toolkit.Env = append(toolkit.Env, corev1.EnvVar{Name: s.toolkitVariable, Value: "true"})
		}
		mountUsersFiles(&c, v)
		pod.Containers = append(pod.Containers, c)
	}
}

// sidecarMounts returns the driver's mounts but for its firmware. A sidecar must see the driver's root come, and mounts nothing on the host.
func sidecarMounts(mounts []corev1.VolumeMount) []corev1.VolumeMount {
	mounts = slices.DeleteFunc(slices.Clone(mounts), func(m corev1.VolumeMount) bool { return m.Name == firmwareVolume })
	for i, m := range mounts {
		if m.MountPropagation != nil && *m.MountPropagation == corev1.MountPropagationBidirectional {
			mounts[i].MountPropagation = new(corev1.MountPropagationHostToContainer)
		}
	}
	return mounts
}

// splitSidecars returns two views of a driver's pod: one without the statuses of its sidecars, and one with only those.
func splitSidecars(pod corev1.Pod) (driver, rest corev1.Pod) {
	driver, rest = pod, pod
	driver.Status.ContainerStatuses, rest.Status = nil, corev1.PodStatus{}
	for _, c := range pod.Status.ContainerStatuses {
		if _, isSidecar := sidecars[v1alpha1.DriverFeature(c.Name)]; isSidecar {
			rest.Status.ContainerStatuses = append(rest.Status.ContainerStatuses, c)
		} else {
			driver.Status.ContainerStatuses = append(driver.Status.ContainerStatuses, c)
		}
	}
	return driver, rest
}

// upButForSidecars reports whether only a sidecar keeps a pod from being Ready. The GPUs work without the sidecar's
// module, and the agent tells of its absence.
func upButForSidecars(driver, rest corev1.Pod) bool {
	unready := func(c corev1.ContainerStatus) bool { return !c.Ready }
	return driver.DeletionTimestamp == nil && slices.ContainsFunc(rest.Status.ContainerStatuses, unready) &&
		!slices.ContainsFunc(driver.Status.ContainerStatuses, unready)
}
