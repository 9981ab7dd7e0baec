package amd

import (
	"cmp"
	"fmt"
	"strconv"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// hwmon counts power in microwatts.
const microwattsPerMilliwatt = 1000

// powerCapFile returns the attribute that limits a card with all its partitions. Its directory's number changes with each bind.
func powerCapFile(r host.Reader, address string) (string, error) {
	monitors, err := host.List(r, pci.Path(address, "hwmon"))
	return pci.Path(address, "hwmon/"+cmp.Or(monitors...)+"/power1_cap"), err
}

// describePower is readPower, but leaves the limit unknown for a capture that lacks it, as the machine itself may not.
func (s *session) describePower(address string) *v1alpha1.PowerStatus {
	power := readPower(s.site.Reader, address)
	if s.site.Machine == nil && !power.Adjustable() {
		return nil
	}
	return power
}

// readPower returns nil while the driver refuses to tell a card's power limit, as during a reset.
func readPower(r host.Reader, address string) *v1alpha1.PowerStatus {
	file, listErr := powerCapFile(r, address)
	info, statErr := r.Stat(file)
	if cmp.Or(listErr, host.IgnoreAbsent(statErr)) != nil {
		return nil
	}
	// A VF, as in a cloud's VM, has the attribute only for reading.
	if statErr != nil || info.Mode()&0o200 == 0 {
		return &v1alpha1.PowerStatus{}
	}
	limit, limitErr := readMilliwatts(r, file)
	least, leastErr := readMilliwatts(r, file+"_min")
	most, mostErr := readMilliwatts(r, file+"_max")
	if cmp.Or(limitErr, leastErr, mostErr) != nil {
		return nil
	}
	return &v1alpha1.PowerStatus{LimitMilliwatts: limit, MinMilliwatts: least, MaxMilliwatts: most}
}

// readMilliwatts returns 0 for an attribute that is empty, as it is where the firmware has no such limit.
func readMilliwatts(r host.Reader, file string) (int32, error) {
	text, err := host.Attribute(r, file)
	microwatts, _ := strconv.ParseUint(text, 10, 64)
	return clamp(microwatts / microwattsPerMilliwatt), err
}

// limitPower gives a card a value of device.SettingPowerLimit, and reads it back.
func limitPower(m host.Machine, address, value string) error {
	milliwatts, valueErr := device.Milliwatts(value)
	file, fileErr := powerCapFile(m, address)
	if err := cmp.Or(valueErr, fileErr); err != nil {
		return err
	}
	if err := m.WriteAttribute(file, strconv.FormatInt(int64(milliwatts)*microwattsPerMilliwatt, 10)); err != nil {
		return fmt.Errorf("the driver refused: %w. %s", host.Cause(err), pci.SeeKernelLog)
	}
	switch now, err := readMilliwatts(m, file); {
	case err != nil:
		return fmt.Errorf("reading the limit back: %w. The GPU may be in a reset", host.Cause(err))
	case now != milliwatts:
		return fmt.Errorf("the driver accepted the write, but the limit is %s. %s", device.PowerValue(now), pci.SeeKernelLog)
	default:
		return nil
	}
}
