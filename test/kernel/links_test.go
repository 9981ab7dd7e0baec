//go:build kernel

package kernel

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/guest"
)

// faultCodes returns the codes of all the node's faults, each once.
func (l lab) faultCodes() (codes []v1alpha1.FaultCode) {
	l.Helper()
	for _, fault := range l.deviceNode().Status.Faults {
		codes = append(codes, fault.Code)
	}
	slices.Sort(codes)
	return slices.Compact(codes)
}

// withdrawsWhile returns a step in which one fault, and no other, keeps every VF of the igb card off offer until the link is steady.
func withdrawsWhile(code v1alpha1.FaultCode, cause func(lab)) func(lab) {
	return func(l lab) {
		await := func(allocatable counts, codes ...v1alpha1.FaultCode) {
			l.eventually(func() error { return differ("the node's faults", l.faultCodes(), codes) })
			l.eventually(func() error { return differ("allocatable", l.allocatable(), allocatable) })
		}
		makesPools(l)
		l.equal("the number of faults after the card was set up", len(l.faultCodes()), 0)
		cause(l)
		await(counts{"example.com/display": 1}, code)
		await(units(4))
		l.remove(l.policy(mainPolicy))
	}
}

func poison(l lab) { l.ok(l.guest.InjectAER(l.Context(), "POISON_TLP")) }

func flap(l lab) {
	await := func(carrier string) {
		l.eventually(func() error { return differ("the carrier", l.attribute(guest.IGB, "net/*/carrier"), carrier) })
	}
	await("1")
	for range 3 {
		l.ok(l.guest.SetCable(l.Context(), false))
		await("0")
		l.ok(l.guest.SetCable(l.Context(), true))
		await("1")
	}
}

// followsHealth has the kubelet show, in a pod's status, that the display which the pod has claimed is quarantined and then released.
func followsHealth(l lab, pod string) {
	shows := func(want corev1.ResourceHealthStatus) {
		l.Helper()
		l.eventually(func() error {
			var health []corev1.ResourceHealthStatus
			for _, claim := range l.pod(pod).Status.ContainerStatuses[0].AllocatedResourcesStatus {
				health = append(health, claim.Resources[0].Health)
			}
			return differ("the health in the pod's status", health, []corev1.ResourceHealthStatus{want})
		})
	}
	annotate := func(key string) {
		l.Helper()
		patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, key, guest.Display)
		l.ok(l.client.Patch(l.Context(), l.deviceNode(), client.RawPatch(types.MergePatchType, patch)))
	}
	annotate(v1alpha1.AnnotationQuarantine)
	shows(corev1.ResourceHealthStatusUnhealthy)
	annotate(v1alpha1.AnnotationRelease)
	shows(corev1.ResourceHealthStatusHealthy)
}
