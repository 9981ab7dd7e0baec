package amd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// resetting reports whether a read failed because the driver is resetting the GPU, or recovering it.
func resetting(err error) bool { return errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.EBUSY) }

func hasCode(faults []device.Fault, code v1alpha1.FaultCode) bool {
	return slices.ContainsFunc(faults, func(fault device.Fault) bool { return fault.Code == code })
}

// lost returns the fault of a GPU that is out of reach.
func lost(how string) []device.Fault {
	return []device.Fault{{Code: device.FaultLost, Detail: how, Recovery: v1alpha1.RecoveryReboot}}
}

// readRAS returns the fault of a GPU that has counted an uncorrectable error. While a counter
// cannot be read, as during the reset that such an error brings, an earlier fault stands.
func readRAS(r host.Reader, address string, earlier []device.Fault) []device.Fault {
	counts, complete := readCounters(r, address)
	if !complete && hasCode(earlier, device.FaultRAS) {
		return earlier
	}
	if len(counts) == 0 {
		return nil
	}
	var blocks []string
	var total uint64
	for _, block := range slices.Sorted(maps.Keys(counts)) {
		blocks, total = append(blocks, fmt.Sprintf("%s=%d", block, counts[block])), total+counts[block]
	}
	return []device.Fault{{Code: device.FaultRAS, Detail: strings.Join(blocks, ", "), Count: total, Recovery: v1alpha1.RecoveryReboot}}
}

// readCounters returns the uncorrectable errors of each block that has any.
func readCounters(r host.Reader, address string) (counts map[string]uint64, complete bool) {
	names, err := host.List(r, pci.Path(address, "ras"))
	counts, complete = map[string]uint64{}, err == nil
	for _, name := range names {
		block, ok := strings.CutSuffix(name, "_err_count")
		if !ok {
			block, ok = strings.CutPrefix(name, "aca_")
		}
		if !ok {
			continue
		}
		count, ok := uncorrectable(host.Text(r, pci.Path(address, "ras/"+name)))
		complete = complete && ok
		if count > counts[block] {
			counts[block] = count
		}
	}
	return counts, complete
}

// uncorrectable finds the count in a RAS counter, which may instead say "Query currently inaccessible".
func uncorrectable(text string) (count uint64, ok bool) {
	for line := range strings.Lines(text) {
		if _, err := fmt.Sscanf(line, "ue:%d\n", &count); err == nil {
			return count, true
		}
	}
	return 0, false
}

// Measure implements device.Session.
func (s *session) Measure(_ context.Context, gpu *device.Function) (device.Readings, error) {
	// read returns the first of some attributes that the GPU has and can give now, in whole units.
	read := func(perUnit float64, names ...string) *float64 {
		for _, name := range names {
			if value, err := strconv.ParseFloat(host.Text(s.site.Reader, pci.Path(gpu.Address, name)), 64); err == nil {
				return new(value / perUnit)
			}
		}
		return nil
	}
	monitors, err := host.List(s.site.Reader, pci.Path(gpu.Address, "hwmon"))
	monitor := "hwmon/" + cmp.Or(monitors...) + "/"
	return device.Readings{
		Utilization: read(100, "gpu_busy_percent"), MemoryUsed: read(1, "mem_info_vram_used"), MemorySize: read(1, "mem_info_vram_total"),
		// An MI300 has no sensor at the edge, only at the junction.
		Temperature: read(1e3, monitor+"temp1_input", monitor+"temp2_input"),
		Power:       read(1e6, monitor+"power1_average", monitor+"power1_input"),
	}, err
}
