package checks

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
)

// doNotDisrupt are the annotations with which a pod's owner tells autoscalers to leave it alone.
var doNotDisrupt = []struct{ key, value string }{
	{"karpenter.sh/do-not-disrupt", "true"},
	{"cluster-autoscaler.kubernetes.io/safe-to-evict", "false"},
}

// Guard is why a drain leaves a pod alone.
type Guard struct {
	// Protects is the kind of pod, as in "a pod that has no controller".
	Protects string
	// WayOut is a sentence that says what an admin can do.
	WayOut string
}

// GuardOf returns what keeps drain: Evict from taking a pod, or nil if it may be evicted. The instance
// is the one that VirtualMachine names. Without it, a VM counts as one that cannot migrate. A pod that has
// just ended is guarded like any other, since an eviction would delete its logs and its data.
func GuardOf(pod *corev1.Pod, instance *virtv1.VirtualMachineInstance, alsoEvict []v1alpha1.FragilePods) *Guard {
	switch {
	case DaemonSet(pod) != "":
		return &Guard{"a pod of DaemonSet " + DaemonSet(pod), "Delete the pod, or take the node out of the DaemonSet."}
	case !Evictable(pod):
		return &Guard{"a static pod", "Remove its manifest from the node."}
	}
	for _, mark := range doNotDisrupt {
		if pod.Annotations[mark.key] == mark.value {
			return &Guard{"a pod that is marked " + mark.key + "=" + mark.value, "Let it finish, or remove the annotation."}
		}
	}
	if VirtualMachine(pod) != "" {
		// Every launcher has emptyDirs of KubeVirt's own, so only the VM's fate counts.
		return guardOfVM(instance, alsoEvict)
	}

	bare := metav1.GetControllerOf(pod) == nil && !slices.Contains(alsoEvict, v1alpha1.BarePods)
	local := slices.ContainsFunc(pod.Spec.Volumes, onLocalDisk) && !slices.Contains(alsoEvict, v1alpha1.LocalData)
	const wayOut = "Let it finish, delete it, or add "
	switch {
	case bare && local:
		return &Guard{"a pod that has no controller, and an emptyDir on disk", wayOut + "BarePods and LocalData to rollout.alsoEvict."}
	case bare:
		return &Guard{"a pod that has no controller", wayOut + "BarePods to rollout.alsoEvict."}
	case local:
		return &Guard{"a pod that has an emptyDir on disk", wayOut + "LocalData to rollout.alsoEvict."}
	default:
		return nil
	}
}

func onLocalDisk(volume corev1.Volume) bool {
	return volume.EmptyDir != nil && volume.EmptyDir.Medium == corev1.StorageMediumDefault
}

func guardOfVM(instance *virtv1.VirtualMachineInstance, alsoEvict []v1alpha1.FragilePods) *Guard {
	switch {
	case Migrates(instance):
		return nil
	case evictionStrategy(instance) == virtv1.EvictionStrategyLiveMigrate:
		// KubeVirt refuses this eviction, whatever the policy allows.
		return &Guard{"a VM that has evictionStrategy: LiveMigrate and cannot migrate", "Stop the VM."}
	case slices.Contains(alsoEvict, v1alpha1.VirtualMachines):
		return nil
	default:
		return &Guard{"a VM that would be stopped and not migrated", "Stop or migrate the VM, or add VirtualMachines to rollout.alsoEvict."}
	}
}

// Migrates reports whether KubeVirt answers an eviction by moving the running VM. Under the strategy
// None it stops even a VM that could migrate, and under External it leaves that to the VM's owner.
func Migrates(instance *virtv1.VirtualMachineInstance) bool {
	strategy := evictionStrategy(instance)
	tries := strategy == virtv1.EvictionStrategyLiveMigrate || strategy == virtv1.EvictionStrategyLiveMigrateIfPossible
	return tries && instance.IsMigratable()
}

// Evacuated reports whether KubeVirt refuses a VM's eviction, and marks the VM to be moved by itself or by its owner.
func Evacuated(instance *virtv1.VirtualMachineInstance) bool {
	return Migrates(instance) || evictionStrategy(instance) == virtv1.EvictionStrategyExternal
}

// evictionStrategy needs no look at the cluster's default, which KubeVirt copies into each new instance.
func evictionStrategy(instance *virtv1.VirtualMachineInstance) virtv1.EvictionStrategy {
	if instance == nil {
		return virtv1.EvictionStrategyNone
	}
	return ptr.Deref(instance.Spec.EvictionStrategy, virtv1.EvictionStrategyNone)
}

// VirtualMachine returns the name of the VirtualMachineInstance that a pod runs, or "".
func VirtualMachine(pod *corev1.Pod) string {
	if pod.Labels[virtv1.AppLabel] != "virt-launcher" {
		return ""
	}
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == virtv1.VirtualMachineInstanceGroupVersionKind.Kind {
		return owner.Name
	}
	return pod.Annotations[virtv1.DomainAnnotation]
}

// RequestsResource reports whether one of a pod's containers asks for an extended resource. The API server
// accepts such a request only with a limit that equals it.
func RequestsResource(pod *corev1.Pod, resource string) bool {
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return !c.Resources.Limits.Name(corev1.ResourceName(resource), "").IsZero()
	})
}

// MayHold reports whether a pod asks for units of a pool. Any claim counts as a claim on each DRA pool.
func MayHold(pod *corev1.Pod, resource string, api v1alpha1.API) bool {
	claims := api == v1alpha1.APIDRA && len(pod.Spec.ResourceClaims) > 0
	return claims || RequestsResource(pod, resource)
}

// PodReady reports whether a pod is Ready, and is not being deleted.
func PodReady(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// PodEnded reports whether a pod has stopped for good.
func PodEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// StoppedByReboot is false for the pods that have ended, and those that belong to the node itself.
func StoppedByReboot(pod *corev1.Pod) bool {
	// KubeVirt refuses to evict the pod that attaches a VM's disk, and removes it with the VM.
	return Evictable(pod) && !PodEnded(pod) && pod.Labels[virtv1.AppLabel] != "hotplug-disk"
}

// Evictable reports whether a pod would stay away once it is evicted.
func Evictable(pod *corev1.Pod) bool {
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return !static && DaemonSet(pod) == ""
}

// DaemonSet returns the name of the one that controls a pod, or "".
func DaemonSet(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "DaemonSet" {
		return owner.Name
	}
	return ""
}
