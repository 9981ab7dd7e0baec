package gpu

import (
	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// SharingGoals asks for the compute mode of a GPU that is shared with limits. Two other GPUs need the default mode: one
// that is to have slices, which allow no other, and one that a policy has left shared with Retain.
func SharingGoals(f *device.Function, want device.Want) []device.Goal {
	var policy, mode string
	var sliced bool
	switch {
	case f.Kind != v1alpha1.KindGPU || f.Parent != nil:
	case want.Assignment != nil:
		policy, mode, sliced = want.Assignment.Policy, want.Assignment.ComputeMode(), want.Assignment.OnDemand != ""
	case want.Division != nil:
		policy, sliced = want.Division.Policy, want.Division.NumVFs == 0
	}
	found, known := want.Found(f, device.SettingComputeMode)
	hindersSlices, leftShared := sliced && known && found != device.ComputeModeDefault, mode == "" && device.LimitedReplicas(found) > 0
	if hindersSlices || leftShared {
		mode = device.ComputeModeDefault
	}
	if policy == "" || mode == "" {
		return nil
	}
	return []device.Goal{{Setting: device.SettingComputeMode, Value: mode, Policy: policy}}
}
