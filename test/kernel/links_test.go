//go:build kernel

package kernel

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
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

// awaitLinkFault waits until a fault, and no other, keeps every VF of the igb card off offer.
func (l lab) awaitLinkFault(code v1alpha1.FaultCode) {
	l.Helper()
	l.eventually(func() error {
		if err := differ("the node's faults", l.faultCodes(), []v1alpha1.FaultCode{code}); err != nil {
			return err
		}
		return differ("allocatable", l.allocatable(), counts{"example.com/display": 1})
	})
}

// awaitSteadyLink waits for the VFs' return. That takes half a minute, which other steps can use.
func (l lab) awaitSteadyLink(numVFs int) {
	l.Helper()
	l.eventually(func() error { return differ("allocatable", l.allocatable(), units(numVFs)) })
	l.eventually(func() error { return differ("the node's faults", l.faultCodes(), []v1alpha1.FaultCode{}) })
}

func withdrawsOnPCIeErrors(l lab) {
	l.equal("the faults after the card was set up", l.faultCodes(), []v1alpha1.FaultCode{})
	l.ok(l.guest.InjectAER(l.Context(), "POISON_TLP"))
	l.awaitLinkFault(device.FaultPCIeErrors)
}

func withdrawsOnFlaps(l lab) {
	l.equal("the faults after the number of VFs has changed", l.faultCodes(), []v1alpha1.FaultCode{})
	for range 3 {
		for _, carrier := range []string{"1", "0"} {
			l.ok(l.guest.SetCable(l.Context(), carrier == "1"))
			l.eventually(func() error { return differ("the carrier", l.attribute(guest.IGB, "net/*/carrier"), carrier) })
		}
	}
	l.ok(l.guest.SetCable(l.Context(), true))
	l.awaitLinkFault(device.FaultLinkFlap)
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
