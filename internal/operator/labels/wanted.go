package labels

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// wanted returns the labels that a Node should have, and a sentence for each that no Node can have.
func wanted(s checks.State) (labels map[string]string, invalid []string) {
	if len(s.Spec().Policies) == 0 {
		return nil, nil
	}
	labels = map[string]string{}
	for key, value := range s.DeviceNode.Status.Labels {
		if !own(key) && !vendors.MatchString(key) {
			continue
		}
		if len(validation.IsQualifiedName(key)) == 0 && len(validation.IsValidLabelValue(value)) == 0 {
			labels[key] = value
		} else {
			invalid = append(invalid, fmt.Sprintf("The agent asks for %q, which is not a valid label.", key+"="+value))
		}
	}
	slices.Sort(invalid)
	// The rollout controller takes the label away with the write that taints the Node, and gives it back likewise.
	if changing := s.Spec().Slot.InUse() && s.Tainted(v1alpha1.TaintChanging); NVIDIASteady(s) && !changing {
		labels[v1alpha1.LabelNVIDIASteady] = "true"
	}
	keep(s, labels)
	return labels, invalid
}

// NVIDIASteady reports whether a Node is to have v1alpha1.LabelNVIDIASteady while it is not tainted for a change.
func NVIDIASteady(s checks.State) bool {
	return len(s.Spec().Policies) > 0 && s.DeviceNode.Status.Labels["nvidia.com/gpu.present"] == "true" && steady(s, v1alpha1.VendorNVIDIA)
}

// steady reports whether a vendor's driver is up, and no step could be waiting for it to be closed.
// The report does not say which devices a step affects, so any step counts.
func steady(s checks.State, vendor v1alpha1.Vendor) bool {
	spec, status := s.Spec(), &s.DeviceNode.Status
	installation := spec.Installation(vendor)
	up := slices.ContainsFunc(status.Drivers, func(d v1alpha1.DriverStatus) bool {
		loaded := d.Allowed == "" || installation.Ready
		return d.Vendor == vendor && d.Ready && d.Allowed == installation.Installed && loaded
	})
	stepping := s.HasProblem(v1alpha1.ReasonConfiguring, v1alpha1.ReasonVFIOBindingPending, v1alpha1.ReasonRestoring, v1alpha1.ReasonDeviceHeld) ||
		s.HasRepair(v1alpha1.RepairResetting)
	// A GPU that is sliced on demand changes its MIG mode without a step, and fails to while it is open.
	slicing := spec.SlicesOnDemand() && s.HasProblem(v1alpha1.ReasonPartitionFailed)
	return up && !stepping && !slicing
}

// keep adds to labels those that a vendor's GPUs had, while the agent cannot describe any of them, or
// a repair has taken some out of their pools. Without the label that it selects, a DaemonSet's pod is
// deleted at once, and any other fails when its kubelet restarts.
func keep(s checks.State, labels map[string]string) {
	repairing := s.HasRepair(v1alpha1.RepairResetting, v1alpha1.RepairRebooting, v1alpha1.RepairChecking, v1alpha1.RepairTesting)
	for _, driver := range s.DeviceNode.Status.Drivers {
		ofVendor := func(key string) bool { return strings.Contains(key, string(driver.Vendor)+".com/") }
		undescribed := interrupted(s, driver) && !slices.ContainsFunc(slices.Collect(maps.Keys(labels)), ofVendor)
		if !undescribed && !repairing {
			continue
		}
		for key, value := range recorded(s.Node) {
			if _, given := labels[key]; !given && ofVendor(key) {
				labels[key] = value
			}
		}
	}
}

// interrupted reports whether a vendor's GPUs may be out of their pools only for a change or a repair, until
// their holders under another name have finished, or for want of a driver that a policy waits for.
func interrupted(s checks.State, driver v1alpha1.DriverStatus) bool {
	awaitsDriver := !driver.Ready && s.HasProblem(v1alpha1.ReasonDriverPending, v1alpha1.ReasonDriverFailed)
	return s.Spec().Slot.InUse() || s.HasProblem(v1alpha1.ReasonDeviceHeld) || awaitsDriver || s.HasRepair(v1alpha1.RepairPending, v1alpha1.RepairWaiting)
}
