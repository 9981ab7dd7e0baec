package match

import (
	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// imexObstacle says why a unit can never come with a pool's IMEX channel.
func imexObstacle(n *model.Node, e *entry, f *device.Function) *v1alpha1.Problem {
	if !e.IMEXChannel || n.Vendors.TraitsOf(f).Features != nil {
		return nil
	}
	return new(model.Problem(v1alpha1.ReasonUnsupportedDevice,
		"%s cannot join the %s: its driver has no IMEX channels. Remove imexChannel, or set match.vendors: [nvidia].", f.Whole(), e))
}

// driverFeatures returns the features that a unit gets from the policies that set its driver.
func driverFeatures(n *model.Node, e *entry, f *device.Function) device.Features {
	if vendor := n.Vendors.Of(f); vendor != nil && e.Mode == v1alpha1.ModeContainer {
		return device.DriverFeatures(&n.Spec, vendor)
	}
	return device.Features{}
}
