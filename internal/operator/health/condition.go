package health

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// The reasons of the Events. The first is also that of the Node's condition.
const (
	reasonFault   = "DeviceFault"
	reasonCleared = "DeviceFaultCleared"
	// reasonDegraded is for a fault that costs no units.
	reasonDegraded = "DeviceDegraded"
)

// Leftover reports whether the Node has a condition or an annotation that is due to be removed.
func Leftover(s checks.State) bool {
	marked := condition(s.Node).Message != "" || s.Node.Annotations[v1alpha1.AnnotationDegraded] != ""
	return marked && s.StatusTrusted() && len(Faults(s.DeviceNode)) == 0
}

// Faults returns a node's faults. Without a policy it has none, whatever its agent last said.
func Faults(node *v1alpha1.DeviceNode) []v1alpha1.DeviceFault {
	if node.Spec == nil || len(node.Spec.Policies) == 0 {
		return nil
	}
	return node.Status.Faults
}

// byCost returns the faults that cost units, and the others.
func byCost(faults []v1alpha1.DeviceFault) (costly, others []v1alpha1.DeviceFault) {
	for _, fault := range faults {
		if fault.CostsUnits() {
			costly = append(costly, fault)
		} else {
			others = append(others, fault)
		}
	}
	return costly, others
}

// condition returns Riser's condition, which is zero if the Node has none.
func condition(node *corev1.Node) corev1.NodeCondition {
	own, _ := fleet.First(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == v1alpha1.NodeConditionUnhealthy })
	return own
}

func devicesOf(faults []v1alpha1.DeviceFault) (devices []string) {
	for _, fault := range faults {
		if !slices.Contains(devices, fault.Device) {
			devices = append(devices, fault.Device)
		}
	}
	return devices
}

// describe names the devices and then, as far as there is room, each kind of fault that they have. Without faults, the text is empty.
func describe(heading string, faults []v1alpha1.DeviceFault) string {
	if len(faults) == 0 {
		return ""
	}
	sentences := []string{heading + ": " + strings.Join(devicesOf(faults), ", ") + "."}
	for i, fault := range faults {
		if !slices.ContainsFunc(faults[:i], func(f v1alpha1.DeviceFault) bool { return f.Device == fault.Device && f.Code == fault.Code }) {
			sentences = append(sentences, checks.Fault(fault))
		}
	}
	return checks.Clip(strings.Join(sentences, " "))
}
