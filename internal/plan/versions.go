package plan

import (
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
	return p.managed(driver.Vendor).Version
}
