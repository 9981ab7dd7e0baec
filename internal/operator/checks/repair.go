package checks

import (
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
)

// IsTestResource reports whether a resource name is one under which a GPU is offered to its test.
func IsTestResource(name string) bool { return strings.HasPrefix(name, v1alpha1.TestResourcePrefix) }

// HasRepair reports whether the agent's report has a repair or a check in one of the phases.
func (s State) HasRepair(phases ...v1alpha1.RepairPhase) bool {
	return slices.ContainsFunc(s.DeviceNode.Status.Repairs, func(device v1alpha1.DeviceRepairs) bool {
		return device.Current != nil && slices.Contains(phases, device.Current.Phase)
	})
}

// SoakApproval returns the word in riser.io/approve that lets a failed soak start again. Each start of a soak has its own word.
func SoakApproval(slot *v1alpha1.Slot) string {
	return fmt.Sprintf("%s-soak-%d", slot.Change, slot.Soak.Since.Unix())
}
