package simhost

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"syscall"
)

// OpPowerLimit is a write to an AMD GPU's power1_cap, or the call to NVIDIA's library that does the same.
const OpPowerLimit Op = "power1_cap"

const microwattsPerWatt = 1_000_000

// maxWatts is also an AMD GPU's default limit. An Instinct's lowest is 0.
func (f *function) maxWatts() int {
	if f.isMI300() {
		return 750
	}
	return 300
}

func renderPowerCap(t tree, f *function) {
	file := f.path + "/hwmon/hwmon0/power1_cap"
	t.attribute(file, cmp.Or(f.amd.powerCap, f.maxWatts())*microwattsPerWatt)
	t.attribute(file+"_default", f.maxWatts()*microwattsPerWatt)
	t.attribute(file+"_min", 0)
	t.attribute(file+"_max", f.maxWatts()*microwattsPerWatt)
}

// setPowerCap is amdgpu's, which drops all below a watt, and takes 0 for the limit that is in force.
func (f *function) setPowerCap(value string) error {
	microwatts, err := strconv.ParseUint(strings.TrimSpace(value), 10, 32)
	switch watts := int(microwatts / microwattsPerWatt); {
	case !f.onAMDGPU():
		return syscall.ENODEV
	case err != nil, f.pf != nil, watts > f.maxWatts():
		return syscall.EINVAL
	case f.hasAMDFault(FaultLost):
		return syscall.ETIME
	default:
		f.amd.powerCap = cmp.Or(watts, f.amd.powerCap)
		return nil
	}
}

// PowerLimit returns the power limit of a GPU that is on its vendor's driver, in watts, and otherwise 0.
func (h *Host) PowerLimit(address string) float64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.powerLimit(h.kernel.functions[address])
}

func (h *Host) powerLimit(f *function) float64 {
	switch {
	case f.onAMDGPU():
		return float64(cmp.Or(f.amd.powerCap, f.maxWatts()))
	case f.NVIDIAGPU != nil && f.bound == nvidiaDriver:
		return float64(h.nvml.PowerLimit(f.Address)) / 1000
	default:
		return 0
	}
}

// powerState describes a GPU's power limit for a Snapshot.
func (h *Host) powerState(f *function) string {
	if watts := h.powerLimit(f); watts > 0 {
		return fmt.Sprint(" watts=", watts)
	}
	return ""
}
