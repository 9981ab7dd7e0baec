package inventory

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/gpu"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/timelimit"
)

// Config is what a scan must know of the policies and the journal. With the zero value it writes nothing.
type Config struct {
	// Spec is nil for a scan that must write nothing.
	Spec *v1alpha1.DeviceNodeSpec
	// Serving holds the vendors of whose GPUs Riser serves or has changed some.
	Serving map[v1alpha1.Vendor]bool
	// Features are those that units have been offered with. They stay while an edit that drops them waits for its slot.
	Features device.Features
	// Tested are the addresses of the GPUs whose repair has come to the pod of health.test.
	Tested []string
	// Faults come from the journal, by boot ID and then by address.
	Faults map[string]map[string][]device.Fault
	// Blocked holds the vendors that have released something for a step which is overdue. A stale
	// observation then counts as no answer, since it would hide a new fault for as long as the step blocks.
	Blocked map[v1alpha1.Vendor]bool
}

// wantsDriver reports whether a policy asks Riser to install a vendor's driver.
func (c Config) wantsDriver(vendor v1alpha1.Vendor) bool {
	if c.Spec == nil || c.Spec.DriverPolicy(vendor) == nil {
		return false
	}
	digest, _ := c.Spec.DriverPolicy(vendor).Drivers.Config(vendor)
	return digest != ""
}

// goalFor returns the goal for a vendor, given the driver that the host's record allows.
func (c Config) goalFor(vendor v1alpha1.Vendor, allowed string) device.HostGoal {
	goal, changing := device.HostGoal{HostPaths: v1alpha1.DefaultHostPaths()}, false
	if c.Spec != nil {
		goal = device.HostGoal{Use: device.UseClean, SealedEtc: c.Spec.OpenShift != nil, HostPaths: c.Spec.HostPaths(), Health: c.Spec.Health()}
		if c.Serving[vendor] {
			goal.Use = device.UseServe
		}
		// A driver that was retained is no longer the operator's to vouch for.
		installation := c.Spec.Installation(vendor)
		retained := !c.Serving[vendor] && installation.Installed == ""
		changing = installation.Lags(allowed) && !retained
	}
	switch {
	case changing && allowed != "":
		goal.Driver = device.DriverInstalling
	case changing:
		goal.Driver = device.DriverRemoving
	case allowed != "":
		goal.Driver = device.DriverInstalled
	case c.wantsDriver(vendor):
		goal.Driver = device.DriverRequested
	}
	return goal
}

// vendorState is a vendor's session, and what the scanner remembers of it.
type vendorState struct {
	device.Session
	// last names the vendor in its Driver once the session has been asked.
	last device.Observation
	// allowed is the driver's record as it was last read.
	allowed string
}

// Session returns the session with a vendor, or nil. Unlike the scanner's other methods, it may be called from any goroutine.
func (s *Scanner) Session(vendor v1alpha1.Vendor) device.Session {
	if state := s.states[vendor]; state != nil {
		return state.Session
	}
	return nil
}

// Close ends the vendors' sessions.
func (s *Scanner) Close() error {
	var errs []error
	for _, state := range s.states {
		errs = append(errs, state.Close())
	}
	return errors.Join(errs...)
}

// addVendor adds to an inventory what a vendor says of its driver and its GPUs.
func (s *Scanner) addVendor(ctx context.Context, inv *device.Inventory, vendor device.Vendor, config Config) error {
	name, state := vendor.Name(), s.states[vendor.Name()]
	gpus := slices.DeleteFunc(inv.Functions(), func(f *device.Function) bool { return device.Vendors{vendor}.Of(f) == nil })
	allowed, err := gpu.Allowed(s.limited, name)
	if err == nil {
		state.allowed = allowed
	}
	absent, neverAsked := len(gpus) == 0 && state.allowed == "", state.last.Driver.Vendor == ""
	// Without the record, a session could load the host's driver in place of Riser's.
	if skip := absent || err != nil; skip && neverAsked {
		return err
	}
	goal, journalled := config.goalFor(name, state.allowed), withoutLinks(config.Faults[inv.BootID])
	if config.Spec != nil {
		goal.Features, goal.Tested = device.WantedFeatures(config.Spec, vendor).Union(config.Features), config.Tested
	}
	found, answered := s.observe(ctx, name, gpus, goal, journalled)
	if absent {
		state.last = device.Observation{} // The session was asked only so that it lets go.
		return err
	}
	found.Driver.Allowed, found.Driver.Blacklisted = state.allowed, found.Driver.Blacklisted && config.wantsDriver(name)
	if blocked := found.Stale && config.Blocked[name]; blocked || !answered {
		found.Driver.Ready, found.Faults, answered = false, journalled, false
		found.Driver.Message = "The " + string(name) + " driver does not answer. Look in the node's kernel log (dmesg)."
	}
	if goal.Driver.Changing() {
		found.Driver.Ready, found.GPUs = false, nil
	}
	inv.Drivers, inv.Awaited = append(inv.Drivers, found.Driver), append(inv.Awaited, found.Awaited...)
	for _, f := range gpus {
		if f.Faults, f.Stale = found.Faults[f.Address], found.Stale; found.GPUs[f.Address] == nil || !f.OnHostDriver() {
			continue
		}
		if !answered {
			f.ReadError = cmp.Or(f.ReadError, "its driver does not answer")
		}
		f.SetGPU(found.GPUs[f.Address])
	}
	return err
}

// withoutLinks leaves out the faults of links, which are no vendor's.
func withoutLinks(journalled map[string][]device.Fault) map[string][]device.Fault {
	rest := map[string][]device.Fault{}
	for address, faults := range journalled {
		if faults = slices.DeleteFunc(slices.Clone(faults), device.Fault.OfLink); len(faults) > 0 {
			rest[address] = faults
		}
	}
	return rest
}

// observe brings the host to a goal and returns a vendor's observation, or its last observation if the vendor does not answer in time.
func (s *Scanner) observe(
	ctx context.Context, vendor v1alpha1.Vendor, gpus []*device.Function, goal device.HostGoal, journalled map[string][]device.Fault,
) (_ device.Observation, answered bool) {
	state := s.states[vendor]
	// The session gets copies, as its call may outlast the scan that goes on to fill in the originals.
	copies := make([]*device.Function, len(gpus))
	for i, f := range gpus {
		if copies[i] = new(*f); f.ReadError == "" {
			continue
		}
		// A blocked unbind holds the lock that driver_override needs, but the driver link can still be read.
		// Once that link has gone, the session can watch the other GPUs again.
		if driver, err := host.LinkName(s.limited, pci.Path(f.Address, "driver")); err == nil {
			copies[i].Driver = driver
		}
	}
	found, err := timelimit.Call(s.slowLimit, string(vendor), func() (device.Observation, error) {
		if _, live := s.host.(host.Machine); live && goal.Use != device.UseInspect {
			state.EnsureHost(ctx, copies, goal)
		}
		return state.Observe(ctx, copies, goal, journalled), nil
	})
	if err == nil {
		state.last = found
	}
	state.last.Driver.Vendor = vendor
	return state.last, err == nil
}
