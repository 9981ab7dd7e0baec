package nvidia

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/driver/variant"
)

const firmwareVolume, mofedVolume = "firmware", "mofed"

// hostPath is something of the host's that the image expects.
type hostPath struct {
	name, path string
	// at is the path in the container, if that differs.
	at          string
	kind        corev1.HostPathType
	readOnly    bool
	propagation corev1.MountPropagationMode
}

func hostPaths(v variant.Variant) []hostPath {
	const (
		made      = corev1.HostPathDirectoryOrCreate
		follow    = corev1.MountPropagationHostToContainer
		mofedCode = "/run/mellanox/drivers/usr/src"
	)
	mofed := hostPath{name: "mofed-source", path: mofedCode, at: mofedCode, kind: made, propagation: follow}
	if v.Config.NVIDIA.UseHostMOFED {
		mofed.path = "/usr/src"
	}
	paths := []hostPath{
		// The image binds its own root onto /run/nvidia/driver, where the host must see it.
		{name: "run-nvidia", path: "/run/nvidia", kind: made, propagation: corev1.MountPropagationBidirectional},
		{name: "fabric-manager", path: "/run/nvidia-fabricmanager", kind: made},
		{name: "topologyd", path: "/run/nvidia-topologyd", kind: made},
		{name: "var-log", path: "/var/log"},
		{name: "dev-log", path: "/dev/log"},
		{name: "system-devices", path: "/sys/devices/system", kind: corev1.HostPathDirectory},
		{name: "firmware-search-path", path: "/sys/module/firmware_class/parameters/path"},
		{name: firmwareVolume, path: "/run/nvidia/driver/lib/firmware", at: "/lib/firmware", kind: made},
		{name: "os-release", path: "/etc/os-release", at: "/host-etc/os-release", readOnly: true},
		{name: mofedVolume, path: "/run/mellanox/drivers", kind: made, propagation: follow},
		mofed,
	}
	if forVMs(v) {
		paths = append(paths, hostPath{name: "vfio", path: "/dev/vfio", kind: made}, hostPath{name: "sys", path: "/sys", kind: corev1.HostPathDirectory},
			hostPath{name: "cgroup", path: "/sys/fs/cgroup", kind: corev1.HostPathDirectory})
	}
	// A node that has a mirror may have no subscription, whose missing files would keep the pod from starting.
	mirrored := v.OS.ID == "rhel" && v.Config.NVIDIA.RepoConfig != nil
	if v.Config.NVIDIA.Precompiled || v.CoreOS() || mirrored {
		return paths
	}
	return append(paths, subscription(v.OS)...)
}

// subscription lends the image the host's right to download kernel headers.
func subscription(os v1alpha1.OSRelease) []hostPath {
	switch os.ID {
	case "rhel":
		return []hostPath{
			{name: "entitlement", path: "/etc/pki/entitlement", at: "/run/secrets/etc-pki-entitlement", kind: corev1.HostPathDirectory, readOnly: true},
			{name: "repositories", path: "/etc/yum.repos.d/redhat.repo", at: "/run/secrets/redhat.repo", kind: corev1.HostPathFile, readOnly: true},
			{name: "rhsm", path: "/etc/rhsm", at: "/run/secrets/rhsm", kind: corev1.HostPathDirectory, readOnly: true},
		}
	case "sles":
		return []hostPath{
			{name: "credentials", path: "/etc/zypp/credentials.d", kind: corev1.HostPathDirectory, readOnly: true},
			{name: "suse-connect", path: "/etc/SUSEConnect", kind: corev1.HostPathFileOrCreate, readOnly: true},
		}
	default:
		return nil
	}
}

// mountHost adds the host's paths to the pod, and returns their mounts.
func mountHost(pod *corev1.PodTemplateSpec, v variant.Variant) []corev1.VolumeMount {
	var mounts []corev1.VolumeMount
	for _, p := range hostPaths(v) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{
			Name: p.name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: p.path, Type: &p.kind}},
		})
		mounts = append(mounts, corev1.VolumeMount{
			Name: p.name, MountPath: cmp.Or(p.at, p.path), ReadOnly: p.readOnly,
			MountPropagation: new(cmp.Or(p.propagation, corev1.MountPropagationNone)),
		})
	}
	return mounts
}

// mountParameters gives the image a file for each module that has parameters. The files come from the
// pod's own annotations, so there is no ConfigMap that could change or go while the pod needs it.
func mountParameters(pod *corev1.PodTemplateSpec, all v1alpha1.NVIDIAModuleParameters) []corev1.VolumeMount {
	const volume = "module-parameters"
	var (
		mounts []corev1.VolumeMount
		files  []corev1.DownwardAPIVolumeFile
	)
	add := func(file string, parameters []string) {
		if len(parameters) == 0 {
			return
		}
		key := "riser.io/" + file
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, strings.Join(parameters, "\n")+"\n")
		files = append(files, corev1.DownwardAPIVolumeFile{Path: file, FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['" + key + "']"}})
		mounts = append(mounts, corev1.VolumeMount{Name: volume, SubPath: file, MountPath: "/drivers/" + file, ReadOnly: true})
	}
	add("nvidia.conf", all.NVIDIA)
	add("nvidia-uvm.conf", all.UVM)
	add("nvidia-modeset.conf", all.Modeset)
	add("nvidia-peermem.conf", all.Peermem)
	if files != nil {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{
			Name: volume, VolumeSource: corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{Items: files}},
		})
	}
	return mounts
}
