package plan

import (
	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// driverVersion returns the version that a step installs or removes, for those who approve it.
func (p *planner) driverVersion(step device.Step) string {
	if step.Action != device.ActionSwitchDriver {
		return ""
	}
	driver := p.driverOf(step.Function)
	if step.Value == "" {
		return driver.Version
	}
	switch policy := p.Spec.DriverPolicy(driver.Vendor); {
	case policy == nil:
		return ""
	case driver.Vendor == v1alpha1.VendorAMD:
		return policy.Drivers.AMD.Version
	default:
		return policy.Drivers.NVIDIA.Version
	}
}
