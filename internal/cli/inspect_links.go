package cli

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// linkFaults returns what one look at the links shows, and what the agent has seen of them over time in this boot.
func (m *machine) linkFaults() (found []v1alpha1.DeviceFault) {
	for _, f := range m.inventory.Functions() {
		for _, fault := range f.LinkFaults {
			found = append(found, v1alpha1.DeviceFault{
				Device: f.Address, ResourceName: m.journal.State.Offers[f.Address].Assignment.Resource, Code: fault.Code,
				Since: metav1.NewTime(fault.Since), Recovery: fault.Recovery, Degraded: fault.Degraded, Message: checks.Sentence(fault.String()),
			})
		}
	}
	return found
}

// checkLinks has a row for each fault of a link.
func checkLinks(faults []v1alpha1.DeviceFault) (rows [][]string) {
	for _, fault := range faults {
		state := " is unhealthy: "
		if fault.Degraded {
			state = " is degraded: "
		}
		rows = append(rows, []string{markFailed, "Links", fault.Device + state + fault.Message})
	}
	return rows
}
