package labels

import (
	"fmt"
	"slices"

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
	if labels["nvidia.com/gpu.present"] == "true" && steady(s, v1alpha1.VendorNVIDIA) {
		labels[v1alpha1.LabelNVIDIASteady] = "true"
	}
	keep(s, labels)
	return labels, invalid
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
	stepping := s.HasProblem(v1alpha1.ReasonConfiguring, v1alpha1.ReasonVFIOBindingPending, v1alpha1.ReasonRestoring, v1alpha1.ReasonDeviceHeld)
	return up && !stepping && !spec.Slot.InUse()
}
