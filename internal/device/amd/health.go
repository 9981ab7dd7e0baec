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

// The codes of the faults that only AMD's GPUs have.
const (
	FaultBadPagePending v1alpha1.FaultCode = "BadPagePending"
	FaultBadPageFailed  v1alpha1.FaultCode = "BadPageFailed"
	FaultBadPageLimit   v1alpha1.FaultCode = "BadPageLimit"
	FaultXGMI           v1alpha1.FaultCode = "XGMI"
	FaultThrottled      v1alpha1.FaultCode = "Throttled"
)

// addHealth adds to the findings the faults of a card that answers.
func (s *session) addHealth(found *findings, c *card, cards []*card) {
	found.addFaults(c.address, readRAS(s.site.Reader, c.address, s.earlierFaults(found, c.address))...)
	found.addFaults(c.address, readBadPages(s.site.Reader, c)...)
	for _, fault := range linkFaults(c, cards) {
		s.addSuspect(found, c.address, fault, linkDownAfter)
	}
	if s.heat[c.address] == nil {
		s.heat[c.address] = &heat{}
	}
	found.addFaults(c.address, s.heat[c.address].faults(c.metrics)...)
}

// linkFaults returns the fault of a card that has too few XGMI links up to reach the rest of its hive. A link
// to a GPU that is lost, in a reset or on another driver may be down, and that is not this card's fault.
// The attribute xgmi_error is of no use: reading it clears it, for other programs too.
func linkFaults(c *card, cards []*card) []device.Fault {
	peers := 0
	for _, other := range cards {
		answers := other != c && other.err == nil && len(other.nodes) > 0 && other.metrics.err == nil
		if answers && c.nodes[0].hive != 0 && other.nodes[0].hive == c.nodes[0].hive {
			peers++
		}
	}
	if c.metrics.linksDown == 0 || c.metrics.linksUp >= peers {
		return nil
	}
	return []device.Fault{{Code: FaultXGMI, Detail: "an XGMI link to another GPU is down", Recovery: v1alpha1.RecoveryReset}}
}

// resetting reports whether a read failed because the driver is resetting the GPU, or recovering it.
func resetting(err error) bool { return errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.EBUSY) }

func hasCode(faults []device.Fault, code v1alpha1.FaultCode) bool {
	return slices.ContainsFunc(faults, func(fault device.Fault) bool { return fault.Code == code })
}

// lost returns the fault of a GPU that is out of reach.
func lost(how string) device.Fault {
	return device.Fault{Code: device.FaultLost, Detail: how, Recovery: v1alpha1.RecoveryReboot}
}

func silentFirmware(m metrics) device.Fault {
	return lost("its firmware does not answer: " + m.err.Error())
}

// readRAS returns the fault of a GPU that has counted an uncorrectable error. While a counter
// cannot be read, as during the reset that such an error brings, an earlier fault stands unless the others have passed it.
func readRAS(r host.Reader, address string, earlier []device.Fault) []device.Fault {
	counts, complete := readCounters(r, address)
	var blocks []string
	var total uint64
	for _, block := range slices.Sorted(maps.Keys(counts)) {
		blocks, total = append(blocks, fmt.Sprintf("%s=%d", block, counts[block])), total+counts[block]
	}
	if i := slices.IndexFunc(earlier, func(f device.Fault) bool { return f.Code == device.FaultRAS && f.Count >= total }); i >= 0 && !complete {
		return earlier[i : i+1]
	}
	if total == 0 {
		return nil
	}
	return []device.Fault{{Code: device.FaultRAS, Detail: strings.Join(blocks, ", "), Count: total, Recovery: v1alpha1.RecoveryReset}}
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
