package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/operator/checks"
)

// gpuNotes says what the vendor's driver knows of a GPU, beyond its name in the PCI ID table.
func gpuNotes(gpu *v1alpha1.GPUStatus) []string {
	notes := []string{gpu.Name, memory(gpu)}
	if gpu.Serial != "" {
		notes = append(notes, "serial "+gpu.Serial)
	}
	for _, setting := range slices.Sorted(maps.Keys(gpu.Settings)) {
		if value := gpu.Settings[setting]; value != device.ComputeModeDefault {
			notes = append(notes, setting+" "+value)
		}
	}
	if power := gpu.Power; power.Adjustable() {
		notes = append(notes, "power limit "+device.PowerValue(power.LimitMilliwatts)+" ("+device.PowerRange(power)+")")
	}
	return slices.DeleteFunc(notes, func(note string) bool { return note == "" })
}

func memory(gpu *v1alpha1.GPUStatus) string {
	if gpu.MemoryMiB == 0 {
		return ""
	}
	return itoa(gpu.MemoryMiB) + " MiB"
}

// sliceBranches gives a branch to each run of slices that differ only in their IDs.
func sliceBranches(states []v1alpha1.DeviceState) []*branch {
	var branches []*branch
	for first := 0; first < len(states); {
		text, last := describeSlice(states[first]), first
		for last+1 < len(states) && describeSlice(states[last+1]) == text {
			last++
		}
		label := fmt.Sprintf("slices %d-%d", first, last)
		if first == last {
			label = "slice " + itoa(first)
		}
		branches = append(branches, &branch{label: label, cells: []string{string(v1alpha1.KindGPU), "", "", "", "", "", "", text}})
		first = last + 1
	}
	return branches
}

func describeSlice(state v1alpha1.DeviceState) string {
	if state.GPU == nil {
		return ""
	}
	var notes []string
	if size := memory(state.GPU); size != "" {
		notes = append(notes, size)
	}
	return product(state.GPU.Profile, state, notes)
}

// checkGPUs has a row for each vendor's driver, and one for each GPU that has a fault.
func checkGPUs(status *v1alpha1.DeviceNodeStatus) [][]string {
	var rows [][]string
	for _, driver := range status.Drivers {
		mark := markFailed
		if driver.Ready {
			mark = markOK
		}
		rows = append(rows, []string{mark, "GPUs", string(driver.Vendor) + " driver: " + driverState(driver)})
	}
	for _, dev := range status.Devices {
		hasLinkRow := slices.ContainsFunc(status.Faults, func(fault v1alpha1.DeviceFault) bool {
			return fault.Device == dev.Address && fault.Message == checks.Sentence(dev.Unhealthy)
		})
		if dev.Unhealthy != "" && !hasLinkRow {
			rows = append(rows, []string{markFailed, "GPUs", dev.Address + " is unhealthy: " + checks.Sentence(dev.Unhealthy)})
		}
	}
	return rows
}

// driverState gives a driver's version, and says whether it can be used and why not.
func driverState(driver v1alpha1.DriverStatus) string {
	state := "ready."
	if !driver.Ready {
		state = strings.TrimSpace("not ready. " + driver.Message)
	}
	if driver.Version == "" {
		return state
	}
	return driver.Version + ", " + state
}
