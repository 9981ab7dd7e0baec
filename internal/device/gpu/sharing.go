package gpu

import (
	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// SharingGoals asks for the compute mode of a GPU that is shared with limits. A policy that left with Retain leaves
// that mode behind, so any other use of such a GPU asks for the default mode.
func SharingGoals(f *device.Function, want device.Want) []device.Goal {
	var policy, mode string
	switch {
	case f.Kind != v1alpha1.KindGPU || f.Parent != nil:
	case want.Assignment != nil:
		policy, mode = want.Assignment.Policy, want.Assignment.ComputeMode()
	case want.Division != nil:
		policy = want.Division.Policy
	}
	if found, _ := want.Found(f, device.SettingComputeMode); mode == "" && device.LimitedReplicas(found) > 0 {
		mode = device.ComputeModeDefault
	}
	if policy == "" || mode == "" {
		return nil
	}
	return []device.Goal{{Setting: device.SettingComputeMode, Value: mode, Policy: policy}}
}
