package device

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
)

// The actions of a repair.
const (
	ActionReset Action = "Reset"
	ActionCheck Action = "Check"
)

// ResetStep returns the step that resets the first of some GPUs, and with it the others. The attempt's name keeps
// the outcome of an earlier step from counting for this one.
func ResetStep(gpus []*Function, vendor v1alpha1.Vendor, attempt string) Step {
	step := Step{Action: ActionReset, Function: gpus[0], Vendor: vendor, Goal: Goal{Value: attempt}, Spec: SettingSpec{Timeout: ResetTimeout + SysfsTimeout}}
	for _, gpu := range gpus {
		step.Affects = append(step.Affects, gpu.WithParts()...)
	}
	return step
}

// CheckStep returns the step that checks a GPU.
func CheckStep(gpu *Function, vendor v1alpha1.Vendor, attempt string) Step {
	return Step{
		Action: ActionCheck, Function: gpu, Vendor: vendor, Goal: Goal{Value: attempt}, Affects: gpu.WithParts(),
		Spec: SettingSpec{Timeout: CheckTimeout + SysfsTimeout},
	}
}

// RepairRebootStep returns the step that reboots a node for the GPU at an address.
func RepairRebootStep(address string, affects []*Function) Step {
	step := RebootStep(address)
	step.Affects = affects
	return step
}

// ForRepair reports whether the step is a reset or a check.
func (s Step) ForRepair() bool { return s.Action == ActionReset || s.Action == ActionCheck }

// TouchesDevice reports whether the step is on the device at an address, or affects it. A step that is
// running was planned from an earlier inventory, so its functions cannot be compared with a later one's.
func (s Step) TouchesDevice(address string) bool {
	return slices.ContainsFunc(s.Touches(), func(f *Function) bool { return f.Ref().Device() == address })
}

// WholeGPUs returns the GPUs that the step affects, without their slices and VFs.
func (s Step) WholeGPUs() []*Function {
	return slices.DeleteFunc(slices.Clone(s.Affects), func(f *Function) bool { return !f.IsWholeGPU() })
}

// IsNamed reports whether an admin's word is the function's address or ID.
func (f *Function) IsNamed(name string) bool {
	byID := f.GPU != nil && name == f.GPU.ID
	return byID || NormalAddress(name) == f.Address
}

// OrPartIsNamed is IsNamed for the function or any of its VFs and slices.
func (f *Function) OrPartIsNamed(name string) bool {
	return slices.ContainsFunc(f.WithParts(), func(part *Function) bool { return part.IsNamed(name) })
}
