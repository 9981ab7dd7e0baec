package gpu

import (
	"cmp"
	"slices"

	"riser.io/riser/internal/device"
)

// PowerGoals asks for the power limit of the pool that has a GPU, or its slices. The slices' limits differ only
// where a refused edit has left some as they were, and the lowest then holds.
func PowerGoals(f *device.Function, want device.Want) []device.Goal {
	if !f.IsWholeGPU() {
		return nil
	}
	assignments := slices.Clone(want.VFs)
	if want.Assignment != nil {
		assignments = append(assignments, *want.Assignment)
	}
	assignments = slices.DeleteFunc(assignments, func(to device.PoolAssignment) bool { return to.PowerLimitWatts == 0 })
	if len(assignments) == 0 {
		return nil
	}
	to := slices.MinFunc(assignments, func(a, b device.PoolAssignment) int { return cmp.Compare(a.PowerLimitWatts, b.PowerLimitWatts) })
	value := device.PowerValue(int32(to.PowerLimitWatts * device.MilliwattsPerWatt))
	return []device.Goal{{Setting: device.SettingPowerLimit, Value: value, Policy: to.Policy}}
}
