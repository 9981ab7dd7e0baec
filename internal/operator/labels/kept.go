package labels

import (
	"maps"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// keep adds to labels those that a vendor's GPUs had, while the agent cannot describe any of them.
// Without the label that it selects, a DaemonSet's pod is deleted at once, and any other fails when
// its kubelet restarts.
func keep(s checks.State, labels map[string]string) {
	for _, driver := range s.DeviceNode.Status.Drivers {
		ofVendor := func(key string) bool { return strings.Contains(key, string(driver.Vendor)+".com/") }
		if !interrupted(s, driver) || slices.ContainsFunc(slices.Collect(maps.Keys(labels)), ofVendor) {
			continue
		}
		for key, value := range recorded(s.Node) {
			if ofVendor(key) {
				labels[key] = value
			}
		}
	}
}

// interrupted reports whether a vendor's GPUs may be out of their pools only for a change, until
// their holders under another name have finished, or for want of a driver that a policy waits for.
func interrupted(s checks.State, driver v1alpha1.DriverStatus) bool {
	awaitsDriver := !driver.Ready && s.HasProblem(v1alpha1.ReasonDriverPending, v1alpha1.ReasonDriverFailed)
	return s.Spec().Slot.InUse() || s.HasProblem(v1alpha1.ReasonDeviceHeld) || awaitsDriver
}
