// Package gpu is the family of GPUs on their vendor's driver. It holds what is the same for every vendor.
package gpu

import (
	"context"
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

// Family implements device.Family.
type Family struct{}

// Discover leaves GPUs to their vendor's session, which sees them all at once.
func (Family) Discover(host.Reader, *device.Function) error { return nil }

// Goals asks for a GPU's division, and for its vendor's driver if it is for containers.
func (Family) Goals(f *device.Function, want device.Want) []device.Goal {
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
	}
	return goals
}

// Access gives a container what the vendor's session says that it needs.
func (Family) Access(f *device.Function, assignment device.PoolAssignment, _ v1alpha1.HostStatus) (device.Access, error) {
	if !f.KnownByDriver(assignment.Mode) {
		return device.Access{}, nil
	}
	return f.GPU.Access, nil
}

// Apply leaves a GPU's steps to its vendor's session.
func (Family) Apply(context.Context, host.Machine, device.Step) error { return device.ErrNotMine }
