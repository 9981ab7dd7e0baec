// Package gpu is the family of GPUs on their vendor's driver. It holds what is the same for every vendor.
package gpu

import (
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Goals asks for a GPU's division, and for its vendor's driver if it is for containers.
func Goals(f *device.Function, want device.Want) []device.Goal {
	if f.Kind != v1alpha1.KindGPU || f.IsSlice() {
		return nil
	}
	var goals []device.Goal
	var policy string
	if d := want.Division; d != nil && d.NumVFs == 0 {
		policy = d.Policy
		for _, setting := range slices.Sorted(maps.Keys(d.Settings)) {
			goals = append(goals, device.Goal{Setting: setting, Value: d.Settings[setting], Policy: policy})
		}
	}
	if want.Assignment != nil && want.Assignment.Mode == v1alpha1.ModeContainer {
		policy = want.Assignment.Policy
	}
	switch {
	case policy == "":
	case f.OnHostDriver():
		goals = append(goals, device.Goal{Setting: device.SettingDriver, Value: f.Driver, Policy: policy})
	case want.DriverReady:
		goals = append(goals, device.Goal{Setting: device.SettingDriver, Value: device.DriverDefault, Policy: policy})
	case freedForDriver(f, want):
		goals = append(goals, device.Goal{Setting: device.SettingDriver, Policy: policy})
	}
	return goals
}

// freedForDriver reports whether a GPU that was found on VFIO is to wait unbound for its driver, which cannot load without a free GPU.
func freedForDriver(f *device.Function, want device.Want) bool {
	found, changed := want.Original[device.SettingDriver]
	if !changed {
		found = f.Driver
	}
	waits := want.DriverIdle || f.Driver == ""
	return found == device.DriverVFIO && waits
}
