package nvidia

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/host"
)

// fabricManager finds Fabric Manager's process. It is safe for concurrent use.
type fabricManager struct {
	// pid is where the process was last seen, which spares a search through all of them.
	pid atomic.Pointer[string]
}

// missing reports whether the machine has an NVSwitch of its own, and nothing that sets it up.
func (f *fabricManager) missing(r host.Reader) bool {
	runsAs := func(pid string) bool {
		return host.Text(r, "/proc/"+pid+"/comm") == "nv-fabricmanage" // The kernel keeps 15 characters.
	}
	if pid := f.pid.Load(); pid != nil && runsAs(*pid) {
		return false
	}
	if switches, _ := host.List(r, "/proc/driver/nvidia-nvswitch/devices"); len(switches) == 0 {
		return false
	}
	processes, _ := host.List(r, "/proc")
	i := slices.IndexFunc(processes, runsAs)
	if i >= 0 {
		f.pid.Store(new(processes[i]))
	}
	return i < 0
}

// usesFabric reports whether CUDA on a GPU depends on the NVSwitches. Under MIG the driver does not ask for them.
func usesFabric(gpu nvml.GPU) bool { return gpu.MIG == nil || !gpu.MIG.Enabled }

// checkFabric leaves out of found each GPU on which CUDA cannot start for want of Fabric Manager, and
// returns an error if that is all of them.
func checkFabric(gpus []nvml.GPU, unmanagedSwitch bool, found *device.Observation) error {
	const advice = "If this lasts, check the service nvidia-fabricmanager"
	var waiting []string
	for _, gpu := range gpus {
		registering := gpu.Fabric.State == nvml.FabricNotStarted || gpu.Fabric.State == nvml.FabricInProgress
		// A GPU before Hopper does not register, and takes new work only while Fabric Manager runs.
		abandoned := gpu.Fabric.State == "" && unmanagedSwitch
		if waits := registering || abandoned; waits && usesFabric(gpu) {
			waiting = append(waiting, gpu.Address)
			delete(found.GPUs, gpu.Address)
		}
	}
	switch {
	case len(waiting) > 0 && len(waiting) == len(gpus):
		return errors.New("the GPUs are on an NVSwitch, which Fabric Manager has not set up yet. " + advice)
	case len(waiting) > 0:
		found.Driver.Message = "Fabric Manager has not registered " + strings.Join(waiting, ", ") + " yet. " + advice
	case unmanagedSwitch && found.Driver.Message == "":
		found.Driver.Message = "Fabric Manager is not running, so a GPU that is reset or leaves MIG will not come back. " + advice
	}
	return nil
}
