package rollout

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// pins remembers which pod each holder's name first stood for. During a drain the affected units
// are withdrawn, so a later pod of the same name cannot hold one.
type pins map[types.NamespacedName]types.UID

// resolve returns the holder's pod among those of its node, or nil if it is not there.
func (p pins) resolve(holder v1alpha1.Holder, pods []corev1.Pod) *corev1.Pod {
	uid := holder.PodUID
	if uid == "" {
		name := types.NamespacedName{Namespace: holder.Namespace, Name: holder.Pod}
		if _, pinned := p[name]; !pinned {
			p[name] = ""
			for i := range pods {
				if pod := &pods[i]; pod.Namespace == name.Namespace && pod.Name == name.Name && requestsDevices(pod) {
					p[name] = pod.UID
				}
			}
		}
		uid = p[name]
	}
	for i := range pods {
		// The kubelet knows a static pod by a UID of its own, which the mirror pod quotes.
		if mirrors := uid != "" && pods[i].Annotations[corev1.MirrorPodAnnotationKey] == string(uid); pods[i].UID == uid || mirrors {
			return &pods[i]
		}
	}
	return nil
}

// requestsDevices reports whether the kubelet can have given the pod a device, which is how an
// agent comes to know a holder by name alone.
func requestsDevices(pod *corev1.Pod) bool {
	return len(pod.Spec.ResourceClaims) > 0 ||
		slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
			for name := range c.Resources.Limits {
				if strings.Contains(string(name), "/") {
					return true
				}
			}
			return false
		})
}

// unrequested protects the pods for which opensUnrequested is true.
var unrequested = checks.Guard{Protects: "a pod that has a device open without requesting any", WayOut: "Let it finish, or delete it."}

// opensUnrequested reports whether evicting a holder would take a pod that riser plan cannot have named. The
// plan goes by requests, and names every pod for a reboot. A node's own pods have a guard that says more.
func opensUnrequested(holder *corev1.Pod, change *v1alpha1.Change) bool {
	leaving := holder.DeletionTimestamp != nil || checks.PodEnded(holder)
	return !change.Reboot && !requestsDevices(holder) && checks.Evictable(holder) && !leaving
}

// describe names a pod, and the VM that it runs if it is KubeVirt's.
func describe(pod *corev1.Pod) string {
	name := "pod " + pod.Namespace + "/" + pod.Name
	if vm := checks.VirtualMachine(pod); vm != "" {
		return "VM " + pod.Namespace + "/" + vm + " (" + name + ")"
	}
	return name
}
