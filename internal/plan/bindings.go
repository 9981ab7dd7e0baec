package plan

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// A GPU's driver comes and goes by Riser's own doing, so the one that Restore binds it to is not
// always the one that it was seen on. Its original is then device.DriverDefault.

// leftUnbound reports whether a GPU's lack of a driver says nothing of how it was found: Riser has
// read its division through one, or the one that Riser installs is not up.
func (p *planner) leftUnbound(f *device.Function) bool {
	return isWholeGPU(f) && f.Driver == "" && f.Override == "" && (p.dividedByRiser(f) || p.betweenDrivers(f))
}

// outlivesItsDriver reports whether a GPU was found as the kernel had left it, with a driver or for
// want of one, and its vendor's driver is now coming or going.
func (p *planner) outlivesItsDriver(ref device.Ref) bool {
	f, found := p.byRef[ref], p.originals[ref].Settings
	driver := found[device.SettingDriver].Value
	return f != nil && isWholeGPU(f) && p.betweenDrivers(f) &&
		found[device.SettingOverride].Value == "" && (driver == "" || device.IsHostDriver(driver))
}

func (p *planner) betweenDrivers(f *device.Function) bool {
	return p.driverReplaced(f) && !p.driverOf(f).Ready
}

// restored returns the value that Restore gives a setting.
func (p *planner) restored(f *device.Function, setting device.Setting) string {
	if setting == device.SettingDriver && p.foundNoDriver(f) {
		return "" // One that is loaded later takes it.
	}
	return p.originals[f.Ref()].Settings[setting].Value
}

// foundNoDriver reports whether a GPU has been let go to whichever driver there is, and none is up.
func (p *planner) foundNoDriver(f *device.Function) bool {
	return isWholeGPU(f) && f.Driver == "" && !p.driverOf(f).Ready &&
		p.originals[f.Ref()].Settings[device.SettingDriver].Value == device.DriverDefault
}

// parksAgain reports whether a step takes a function off its host driver, because it was found so.
func parksAgain(step device.Step) bool {
	return step.Restoring && step.Setting == device.SettingDriver && !device.IsHostDriver(step.Value)
}

// awaitsReadBack reports whether a step would take a GPU from its driver before its division has
// been seen to be back, which only that driver can show.
func (c *card) awaitsReadBack(step device.Step) bool {
	return parksAgain(step) && slices.ContainsFunc(c.active, func(other device.Step) bool {
		return other.Spec.DividesGPU() && slices.Contains(other.Touches(), step.Function)
	})
}

func isWholeGPU(f *device.Function) bool { return f.Kind == v1alpha1.KindGPU && f.Parent == nil }
