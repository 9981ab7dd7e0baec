package match

import (
	"slices"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// sharingObstacle says why a unit cannot be shared as an entry asks, and the way out, or returns "".
func sharingObstacle(n *model.Node, e *entry, f *device.Function) string {
	switch obstacle := n.Vendors.TraitsOf(f).SharingObstacle; {
	case assignmentTo(e.Entry).ComputeMode() == "":
		return ""
	case obstacle == nil || f.Parent != nil:
		return "its driver cannot limit those who share it. Match other GPUs, or use strategy: TimeSlicing"
	default:
		return obstacle(f, n.DriverOf(f).DriverStatus)
	}
}

// canHaveSlices reports whether a GPU shows any setting by which it could be sliced.
func canHaveSlices(n *model.Node, dev *device.Function) bool {
	return slices.ContainsFunc(n.Vendors.TraitsOf(dev).Settings, func(s device.SettingSpec) bool {
		return s.Divides() && s.Name != device.SettingComputeMode && dev.Knows(s.Name)
	})
}
