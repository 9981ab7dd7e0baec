// Package driver is the state machine of each vendor's driver: where it stands, which steps come next,
// and whether a new one works.
package driver

import (
	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// States returns the driver of each vendor whose GPUs the node has. The first policy that sets a driver decides,
// unless the host has a driver of its own.
func States(in model.Input) map[v1alpha1.Vendor]model.Driver {
	drivers, policies := map[v1alpha1.Vendor]model.Driver{}, model.Policies{Spec: &in.Spec}
	for _, status := range in.Inventory.Drivers {
		d := model.Driver{DriverStatus: status, Installation: in.Spec.Installation(status.Vendor)}
		if owner := in.State.Drivers[d.Vendor]; !policies.Retained(owner) {
			d.Owner = owner
		}
		if policy := in.Spec.DriverPolicy(d.Vendor); policy != nil {
			d.WantedBy, d.Wanted = policy.Name, in.Inventory.Vendors.Named(d.Vendor).Traits().Driver(policy.Drivers)
			d.Config, _ = policy.Drivers.Config(d.Vendor)
		}
		if d.KeepsOwn() {
			d.Config, d.Wanted = "", device.ManagedDriver{}
		}
		d.State, d.Steps = stateOf(d), stepsOf(d)
		drivers[d.Vendor] = d
	}
	return drivers
}

func stateOf(d model.Driver) model.DriverState {
	switch {
	case d.Installation.Lags(d.Allowed):
		return model.DriverSwitching
	case d.WantedBy != "" && d.Config != d.Allowed:
		return model.DriverOutdated
	case d.Ready:
		return model.DriverReady
	case d.Allowed != "":
		return model.DriverDown
	default:
		return model.DriverAbsent
	}
}

// stepsOf goes from one configuration to another by way of none, so that the operator has removed the
// old driver before the host is made ready for the new.
func stepsOf(d model.Driver) (steps []device.Step) {
	unmanaged := d.WantedBy == "" && d.Owner == ""
	if unmanaged || d.Config == d.Allowed {
		return nil
	}
	if d.Allowed != "" {
		remove := device.DriverStep(d.Vendor, "", d.Version, d.WantedBy)
		if d.WantedBy == "" {
			remove.Policy, remove.Restoring = d.Owner, true
		}
		steps = append(steps, remove)
	}
	if d.Config != "" {
		steps = append(steps, device.DriverStep(d.Vendor, d.Config, d.Wanted.Version, d.WantedBy))
	}
	return steps
}
