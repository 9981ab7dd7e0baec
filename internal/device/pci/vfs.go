package pci

import (
	"errors"
	"fmt"
	"strconv"
	"syscall"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

// Goals asks for the number of VFs that the card's division has.
func Goals(want device.Want) []device.Goal {
	d := want.Division
	if d == nil || d.NumVFs == 0 {
		return nil
	}
	return []device.Goal{{Setting: device.SettingNumVFs, Value: strconv.Itoa(d.NumVFs), Policy: d.Policy, Named: d.Named}}
}

// SetNumVFs replaces a function's VFs by count new ones.
func SetNumVFs(m host.Machine, address, count string) error {
	a := attributes{r: m, address: address}
	// The kernel refuses to go from one number to another without passing through zero.
	if count != "0" && len(a.virtualFunctions()) > 0 {
		if err := writeNumVFs(m, address, "0"); err != nil {
			return err
		}
	}
	if err := writeNumVFs(m, address, count); err != nil {
		return err
	}
	if got := strconv.Itoa(len(a.virtualFunctions())); a.err == nil && got != count {
		return fmt.Errorf("the kernel accepted the write, but the card has %s VFs. %s", got, SeeKernelLog)
	}
	return a.err
}

func writeNumVFs(m host.Machine, address, count string) error {
	err := m.WriteAttribute(Path(address, "sriov_numvfs"), count)
	advice := SeeKernelLog
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOENT):
		advice = "The card needs a driver that supports SR-IOV"
	case errors.Is(err, syscall.ENOMEM):
		advice = "Enable SR-IOV and above-4G decoding in the firmware, or boot with pci=realloc"
	}
	return fmt.Errorf("writing %s to sriov_numvfs: %w. %s", count, host.Cause(err), advice)
}

const autoprobeAttribute = "sriov_drivers_autoprobe"

// SetAutoprobe says whether the kernel is to pick drivers for a card's VFs.
func SetAutoprobe(m host.Machine, address, value string) error {
	file := Path(address, autoprobeAttribute)
	if err := m.WriteAttribute(file, value); err != nil {
		return fmt.Errorf("the kernel refused: %w. %s", host.Cause(err), SeeKernelLog)
	}
	got, err := host.Attribute(m, file)
	if err == nil && got != value {
		return fmt.Errorf("the kernel accepted the write, but %s reads %s. %s", autoprobeAttribute, got, SeeKernelLog)
	}
	return err
}
