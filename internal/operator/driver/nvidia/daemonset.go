package nvidia

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/driver/variant"
)

const (
	// readyFile tells the agent, and NVIDIA's own tools, that the driver is up. The image leaves it to the probe.
	readyFile = "/run/nvidia/validations/.driver-ctr-ready"
	// daemonsFile is where the image says how persistenced and Fabric Manager stand.
	daemonsFile = "/run/nvidia/validations/.driver-daemons-status"

	probeScript = "set -e; test -e /sys/module/nvidia/refcnt; " +
		"if test -e " + daemonsFile + "; then grep -qx Ready " + daemonsFile + "; fi; " +
		"nvidia-smi >/dev/null; mkdir -p /run/nvidia/validations; touch " + readyFile

	// peermemScript passes while mlx5_core is absent, since the image then leaves nvidia-peermem out.
	peermemScript = "test ! -e /sys/module/mlx5_core || test -e /sys/module/nvidia_peermem/refcnt"

	// annotationTemplate holds a hash of the pod template, which a new release of Riser may change.
	annotationTemplate = "riser.io/driver-template"
)

func daemonSet(namespace string, v variant.Variant) *appsv1.DaemonSet {
	pod := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: v.Labels(variant.Component)},
		Spec: corev1.PodSpec{
			NodeSelector: variant.Selector(v.Name, v.Digest),
			// The label alone decides. A taint that evicted this pod would unload the driver under its users.
			Tolerations:                  []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			PriorityClassName:            "system-node-critical",
			ServiceAccountName:           v.ServiceAccount(),
			HostPID:                      true,
			AutomountServiceAccountToken: new(false),
			ImagePullSecrets:             v.PullSecrets,
		},
	}
	mounts := slices.Concat(mountHost(&pod, v), mountParameters(&pod, v.Config.NVIDIA.ModuleParameters), mountTrustedCA(&pod, v))
	pod.Spec.Containers = []corev1.Container{driverContainer(v, mounts)}
	if needsToolkit(v) {
		addToolkit(&pod.Spec, v)
	}
	addUsersFiles(&pod.Spec, v)
	addSidecars(&pod.Spec, v, mounts)
	switch {
	case forVMs(v):
		// The vGPU Manager removes every VF before it unloads, which takes longer than the usual 30 seconds.
		pod.Spec.TerminationGracePeriodSeconds = new(int64(120))
	case v.Config.NVIDIA.RDMA:
		pod.Spec.InitContainers = []corev1.Container{mofedContainer(v, mounts)}
		pod.Spec.Containers = append(pod.Spec.Containers, peermemContainer(v, mounts))
	}
	meta := v.Meta(namespace)
	template, _ := json.Marshal(pod) // Plain data always encodes.
	meta.Annotations[annotationTemplate] = variant.Hash(string(template))
	return &appsv1.DaemonSet{
		ObjectMeta: meta,
		Spec: appsv1.DaemonSetSpec{
			Selector:       &metav1.LabelSelector{MatchLabels: map[string]string{variant.LabelName: v.Name, variant.LabelComponent: variant.Component}},
			UpdateStrategy: appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType},
			Template:       pod,
		},
	}
}

func forVMs(v variant.Variant) bool { return v.Config.NVIDIA.Module == v1alpha1.ModuleVGPUManager }

func driverContainer(v variant.Variant, mounts []corev1.VolumeMount) corev1.Container {
	c := container("driver", "init", v, mounts)
	probe := probeScript
	if forVMs(v) {
		probe = "test -e /sys/module/nvidia_vgpu_vfio/refcnt || exit 1; " + probe
	}
	// Twenty minutes, since the image may first download headers and compile.
	c.StartupProbe = &corev1.Probe{
		ProbeHandler:        corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", probe}}},
		InitialDelaySeconds: 60, PeriodSeconds: 10, TimeoutSeconds: 60, FailureThreshold: 120,
	}
	c.Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"rm", "-f", readyFile, daemonsFile}}}}
	return c
}

// mofedContainer holds the driver back until MOFED is up, on a node that has a Mellanox device. An
// nvidia-peermem that was compiled without MOFED's sources never loads.
func mofedContainer(v variant.Variant, mounts []corev1.VolumeMount) corev1.Container {
	sign := "/run/mellanox/drivers/.driver-ready"
	if v.Config.NVIDIA.UseHostMOFED {
		sign = "/sys/module/mlx5_core"
	}
	c := container("wait-for-mofed", "", v, slices.DeleteFunc(slices.Clone(mounts), func(m corev1.VolumeMount) bool { return m.Name != mofedVolume }))
	c.Command, c.Args = []string{"sh", "-c"}, []string{
		"trap 'exit 1' TERM; grep -qsx 0x15b3 /sys/bus/pci/devices/*/vendor || exit 0; " +
			"until test -e " + sign + "; do echo 'Waiting for MOFED: there is no " + sign + "'; sleep 5; done",
	}
	return c
}

// peermemContainer loads nvidia-peermem, and is restarted to do so again if a reload of MOFED takes it away.
func peermemContainer(v variant.Variant, mounts []corev1.VolumeMount) corev1.Container {
	mounts = slices.DeleteFunc(slices.Clone(mounts), func(m corev1.VolumeMount) bool { return m.Name == firmwareVolume })
	c := container("peermem", "reload_nvidia_peermem", v, mounts)
	loaded := corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", peermemScript}}}
	c.StartupProbe = &corev1.Probe{ProbeHandler: loaded, PeriodSeconds: 10, TimeoutSeconds: 10, FailureThreshold: 150}
	c.LivenessProbe = &corev1.Probe{ProbeHandler: loaded, PeriodSeconds: 30, TimeoutSeconds: 10, FailureThreshold: 1}
	return c
}

func container(name, action string, v variant.Variant, mounts []corev1.VolumeMount) corev1.Container {
	config := v.Config.NVIDIA
	field := func(path string) *corev1.EnvVarSource {
		return &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}
	}
	return corev1.Container{
		Name: name, Image: v.Image, ImagePullPolicy: corev1.PullIfNotPresent,
		Command: []string{"nvidia-driver"}, Args: []string{action},
		Env: append([]corev1.EnvVar{
			{Name: "NODE_NAME", ValueFrom: field("spec.nodeName")},
			{Name: "NODE_IP", ValueFrom: field("status.hostIP")},
			{Name: "KERNEL_MODULE_TYPE", Value: cmp.Or(strings.ToLower(config.KernelModuleType), "auto")},
			{Name: "GPU_DIRECT_RDMA_ENABLED", Value: strconv.FormatBool(config.RDMA)},
			{Name: "USE_HOST_MOFED", Value: strconv.FormatBool(config.UseHostMOFED)},
			// A pod that finds its own digest's modules loaded leaves them so.
			{Name: "DRIVER_CONFIG_DIGEST", Value: v.Digest},
		}, usersEnv(v)...),
		EnvFrom:                  usersSecretEnv(v),
		VolumeMounts:             mounts,
		SecurityContext:          &corev1.SecurityContext{Privileged: new(true), SELinuxOptions: &corev1.SELinuxOptions{Level: "s0"}},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}
