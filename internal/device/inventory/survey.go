package inventory

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/gpu"
)

// surveyPatience is how many times a function's patience a vendor gets, for all its GPUs.
const surveyPatience = 4

// Config is what a scan must know of the policies and the journal. With the zero value it only looks.
type Config struct {
	// Spec is nil for a scan that must write nothing.
	Spec *v1alpha1.DeviceNodeSpec
	// Serving holds the vendors of whose GPUs Riser serves or has changed some.
	Serving map[v1alpha1.Vendor]bool
	// Faults are the journalled ones, by boot ID and then by address.
	Faults map[string]map[string][]device.Fault
	// Blocked holds the vendors whose sessions have let go of their GPUs for a step that is overdue.
	// Their surveys repeat the last one, which would hide a new fault for as long as that lasts.
	Blocked map[v1alpha1.Vendor]bool
}

func (c Config) forVendor(vendor v1alpha1.Vendor, allowed, bootID string) device.SurveyConfig {
	var health *v1alpha1.Health
	config := device.SurveyConfig{Managed: allowed != "", Faults: maps.Clone(c.Faults[bootID]), HostPaths: v1alpha1.DefaultHostPaths()}
	if c.Spec != nil {
		config.Serving = c.Serving[vendor]
		config.Tidy, config.SealedEtc = !config.Serving, c.Spec.OpenShift != nil
		if policy := c.Spec.DriverPolicy(vendor); policy != nil {
			digest, _ := policy.Drivers.Config(vendor)
			config.Wanted = digest != ""
		}
		// A driver that was retained is no longer the operator's to vouch for.
		installation := c.Spec.Installation(vendor)
		config.Paused = gpu.Paused(allowed, installation) && (config.Serving || installation.Installed != "")
		config.HostPaths = c.Spec.HostPaths()
		for _, policy := range c.Spec.Policies {
			health = cmp.Or(health, policy.Health)
		}
	}
	config.Health = *cmp.Or(health, &v1alpha1.Health{})
	return config
}

// surveyor keeps one vendor's session, and keeps it from holding up a scan.
type surveyor struct {
	device.Session
	last device.Survey
	// allowed is the driver's record as it was last read.
	allowed string
	// late is a survey that was given up on and has not been collected.
	late <-chan device.Survey
}

// Session returns the session with the vendor of a GPU or of a driver, or nil. Unlike the
// scanner's other methods, it may be called from any goroutine.
func (s *Scanner) Session(f *device.Function) device.Session {
	if vendor := s.vendors.Of(f); vendor != nil {
		return s.surveyors[vendor.Name()]
	}
	return nil
}

// Close ends the vendors' sessions.
func (s *Scanner) Close() error {
	var errs []error
	for _, surveyor := range s.surveyors {
		errs = append(errs, surveyor.Close())
	}
	return errors.Join(errs...)
}

// survey adds to an inventory what each vendor says of its GPUs.
func (s *Scanner) survey(ctx context.Context, inv *device.Inventory, config Config) error {
	var errs []error
	for _, vendor := range s.vendors {
		name := vendor.Name()
		gpus := slices.DeleteFunc(inv.Functions(), func(f *device.Function) bool { return device.Vendors{vendor}.Of(f) == nil })
		allowed, err := gpu.Allowed(s.limited, name)
		if err != nil {
			allowed, errs = s.surveyors[name].allowed, append(errs, err)
		}
		s.surveyors[name].allowed = allowed
		if len(gpus) == 0 && allowed == "" && s.surveyors[name].last.Driver.Vendor == "" {
			continue
		}
		vendorConfig := config.forVendor(name, allowed, inv.BootID)
		if err != nil && s.surveyors[name].last.Driver.Vendor == "" {
			continue // A survey that does not know whose the driver is could load another.
		}
		found, answered := s.ask(ctx, name, gpus, vendorConfig)
		if len(gpus) == 0 && allowed == "" {
			s.surveyors[name].last = device.Survey{} // That survey was for the session to let go.
			continue
		}
		found.Driver.Allowed, answered = allowed, answered && !config.Blocked[name]
		if !answered {
			found.Driver.Ready, found.Faults = false, vendorConfig.Faults
			found.Driver.Message = "The " + string(name) + " driver does not answer. Look in the node's kernel log (dmesg)."
		}
		if vendorConfig.Paused {
			found.Driver.Ready, found.GPUs = false, nil
		}
		inv.Drivers, inv.Awaited = append(inv.Drivers, found.Driver), append(inv.Awaited, found.Awaited...)
		for _, f := range gpus {
			addSurvey(f, found, answered)
		}
	}
	return errors.Join(errs...)
}

func addSurvey(f *device.Function, found device.Survey, answered bool) {
	f.Faults = found.Faults[f.Address]
	if found.GPUs[f.Address] == nil || !f.OnHostDriver() {
		return
	}
	if !answered {
		f.ReadError = cmp.Or(f.ReadError, "its driver does not answer")
	}
	f.SetGPU(found.GPUs[f.Address])
}

// ask returns a vendor's survey, or the last one if the vendor does not answer in time.
func (s *Scanner) ask(ctx context.Context, vendor v1alpha1.Vendor, gpus []*device.Function, config device.SurveyConfig) (_ device.Survey, answered bool) {
	v := s.surveyors[vendor]
	if v.late != nil {
		select {
		case v.last = <-v.late:
			v.late = nil
		default:
			return v.last, false
		}
	}
	// The survey gets copies, as it may outlast the scan that goes on to fill in the originals.
	copies := make([]*device.Function, len(gpus))
	for i, f := range gpus {
		copies[i] = new(*f)
	}
	result := make(chan device.Survey, 1)
	go func() { result <- v.Survey(ctx, copies, config) }()
	select {
	case v.last = <-result:
		answered = true
	case <-time.After(surveyPatience * s.patience):
		v.late = result
	case <-ctx.Done():
		v.late = result
	}
	v.last.Driver.Vendor = vendor
	return v.last, answered
}
