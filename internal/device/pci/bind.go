package pci

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

// SeeKernelLog is the advice for a failure that only the driver can explain.
const SeeKernelLog = "The node's kernel log (dmesg) may say why"

const (
	driversDir = "/sys/bus/pci/drivers/"
	// noOverride is what an empty driver_override reads as.
	noOverride = "(null)"
)

// Bind moves a function to a driver that would not pick it by itself, and leaves the override
// set so that no other driver takes it back. It avoids new_id, which would take every like device.
func Bind(m host.Machine, address, driver string) error {
	if !m.Exists(driversDir + driver) {
		return fmt.Errorf("the driver %s is not loaded. Load it on the node with modprobe", driver)
	}
	if err := SetOverride(m, address, driver); err != nil {
		return err
	}
	if err := unbind(m, address); err != nil {
		return err
	}
	err := writeToDriver(m, driver, "bind", address)
	return confirm(m, address, err, func(bound string) bool { return bound == driver })
}

// BindHostDriver takes a step that binds a function to a host driver, and leaves no override.
func BindHostDriver(m host.Machine, step device.Step) error {
	switch address := step.Function.Address; {
	case boundSincePlan(m, step):
		return SetOverride(m, address, "")
	case step.Value != device.DriverDefault:
		if err := Bind(m, address, step.Value); err != nil {
			return err
		}
		return SetOverride(m, address, "")
	case step.Restoring && step.Function.Driver != "":
		// The kernel may pick no driver. The next plan judges whether a driver should have bound.
		return probe(m, address, func(bound string) bool { return bound == "" || device.IsHostDriver(bound) })
	default:
		return probe(m, address, device.IsHostDriver)
	}
}

// boundSincePlan reports whether a GPU that had no driver has got the wanted one meanwhile, as when its module was being
// loaded. The step has drained nothing for an unbind, which can stop the jobs on the driver's other GPUs.
func boundSincePlan(r host.Reader, step device.Step) bool {
	if !step.Function.IsWholeGPU() || step.Function.Driver != "" {
		return false
	}
	bound, _ := host.LinkName(r, Path(step.Function.Address, "driver")) // The bind meets the same error.
	return bound == step.Value || step.Value == device.DriverDefault && device.IsHostDriver(bound)
}

func probe(m host.Machine, address string, wanted func(driver string) bool) error {
	if err := Release(m, address); err != nil {
		return err
	}
	err := m.WriteAttribute("/sys/bus/pci/drivers_probe", address)
	return confirm(m, address, err, wanted)
}

// Reprobe has a function's driver, if it has one, let go of it and take it again.
func Reprobe(m host.Machine, address string) error {
	if driver, err := host.LinkName(m, Path(address, "driver")); err != nil || driver == "" {
		return err
	}
	return probe(m, address, device.IsHostDriver)
}

// confirm judges a write by the driver link, since a write can succeed and bind nothing, or
// fail because the kernel had just bound the same driver by itself.
func confirm(m host.Machine, address string, writeErr error, wanted func(driver string) bool) error {
	bound, err := host.LinkName(m, Path(address, "driver"))
	switch {
	case err != nil:
		return fmt.Errorf("reading the driver link: %w", host.Cause(err))
	case wanted(bound):
		return nil
	case writeErr != nil:
		return fmt.Errorf("the kernel refused: %w. %s", host.Cause(writeErr), SeeKernelLog)
	case bound == "":
		return fmt.Errorf("the kernel accepted the write, but the device has no driver. %s", SeeKernelLog)
	default:
		return fmt.Errorf("the kernel accepted the write, but the device has the driver %s. %s", bound, SeeKernelLog)
	}
}

// Release leaves a function with neither a driver nor an override.
func Release(m host.Machine, address string) error {
	if err := SetOverride(m, address, ""); err != nil {
		return err
	}
	return unbind(m, address)
}

func unbind(m host.Machine, address string) error {
	driver, err := host.LinkName(m, Path(address, "driver"))
	if err != nil || driver == "" {
		return err
	}
	err = writeToDriver(m, driver, "unbind", address)
	return confirm(m, address, err, func(bound string) bool { return bound == "" })
}

// writeToDriver waits for a driver that is being loaded, as udev loads one for a boot's first VFs.
// The kernel gives it the files bind and unbind only after it has probed all of its devices.
func writeToDriver(m host.Machine, driver, file, address string) error {
	const attempts, interval = 150, 100 * time.Millisecond
	for attempt := 1; ; attempt++ {
		err := m.WriteAttribute(driversDir+driver+"/"+file, address)
		if loading := errors.Is(err, fs.ErrNotExist) && m.Exists(driversDir+driver); !loading || attempt == attempts {
			return err
		}
		time.Sleep(interval)
	}
}

// SetOverride names the only driver that may bind a function, or with "" lets any driver bind it.
func SetOverride(m host.Machine, address, driver string) error {
	file := Path(address, "driver_override")
	// The newline matters: the kernel ignores an empty write.
	if err := m.WriteAttribute(file, driver+"\n"); err != nil {
		return fmt.Errorf("writing driver_override: %w. %s", host.Cause(err), SeeKernelLog)
	}
	got, err := host.Attribute(m, file)
	if err == nil && cmp.Or(got, noOverride) != cmp.Or(driver, noOverride) {
		return fmt.Errorf("the kernel accepted the write, but driver_override reads %q. %s", got, SeeKernelLog)
	}
	return err
}
