package simhost

import (
	"fmt"
	"slices"
	"strconv"
)

// This file holds what a person does to the machine. None of it is recorded or intercepted.

// Plug adds cards to the running machine. They are still there after a reboot.
func (h *Host) Plug(devices ...Device) error {
	return h.update(func(k *kernel) error {
		for _, device := range devices {
			if err := k.plug(device); err != nil {
				return err
			}
			h.hardware.Devices = append(slices.Clip(h.hardware.Devices), device)
		}
		return nil
	})
}

// Unplug removes a card's function and its VFs. It blocks while a process holds one through VFIO.
func (h *Host) Unplug(address string) error {
	return h.update(func(k *kernel) error {
		remaining := slices.DeleteFunc(slices.Clone(h.hardware.Devices), func(d Device) bool { return d.Address == address })
		if len(remaining) == len(h.hardware.Devices) {
			return fmt.Errorf("there is no card at %s", address)
		}
		h.hardware.Devices = remaining
		return k.withDevice(address, k.remove)
	})
}

// SetNumVFs gives a card count VFs, in place of those that it has, and then sets its port up, as a boot script does.
// A program's write to sriov_numvfs leaves the port as it is.
func (h *Host) SetNumVFs(address string, count int) error {
	return h.editDevice(address, func(k *kernel, f *function) error {
		if f.SRIOV == nil {
			return fmt.Errorf("%s cannot have VFs", address)
		}
		if err := k.removeVFs(f); err != nil {
			return err
		}
		if f.link != nil && count > 0 {
			f.link.up = true
		}
		return k.setNumVFs(f, strconv.Itoa(count))
	})
}

// Rebind moves a function to vfio-pci, to its own driver, or with "" to none, as driverctl does.
func (h *Host) Rebind(address, driver string) error {
	return h.editDevice(address, func(k *kernel, f *function) error {
		if err := k.detach(f); err != nil {
			return err
		}
		f.override = ""
		if driver == "" {
			return nil
		}
		if err := k.loadModule(driver); err != nil {
			return err
		}
		if driver != f.Driver {
			f.override = driver
		}
		return k.attach(f, driver)
	})
}

// SetMTU sets an interface's MTU.
func (h *Host) SetMTU(name string, mtu int) error {
	return h.update(func(*kernel) error { return h.apply(Write{Op: OpMTU, Target: name, Value: strconv.Itoa(mtu)}) })
}

// SetLinkUp sets an interface administratively up or down.
func (h *Host) SetLinkUp(name string, up bool) error {
	return h.editLink(name, func(l *link) { l.up = up })
}

func (h *Host) editDevice(address string, edit func(*kernel, *function) error) error {
	return h.update(func(k *kernel) error {
		if err := k.withDevice(address, func(f *function) error { return edit(k, f) }); err != nil {
			return fmt.Errorf("changing %s: %w", address, err)
		}
		// A person is slower than any driver.
		for _, f := range k.functions {
			k.finishStarting(f)
		}
		return nil
	})
}
