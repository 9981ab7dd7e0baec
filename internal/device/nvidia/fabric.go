package nvidia

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/host"
)

// fabricManager finds Fabric Manager's process. It is safe for concurrent use.
type fabricManager struct {
	// last is the process that was last seen, which spares a search through all of them.
	last atomic.Pointer[managerProcess]
}

// managerProcess is a process of Fabric Manager, and the time at which it was first seen.
type managerProcess struct {
	pid   string
	since time.Time
}

// justStarted reports whether Fabric Manager's process is so new that it may still be training the NVLinks.
func (f *fabricManager) justStarted() bool {
	last := f.last.Load()
	return last != nil && time.Since(last.since) < trainingTime
}

// missing reports whether the machine has an NVSwitch of its own, and nothing that sets it up.
func (f *fabricManager) missing(r host.Reader) bool {
	runsAs := func(pid string) bool {
		return host.Text(r, "/proc/"+pid+"/comm") == "nv-fabricmanage" // The kernel keeps 15 characters.
	}
	if last := f.last.Load(); last != nil && runsAs(last.pid) {
		return false
	}
	if switches, _ := host.List(r, "/proc/driver/nvidia-nvswitch/devices"); len(switches) == 0 {
		return false
	}
	processes, _ := host.List(r, "/proc")
	i := slices.IndexFunc(processes, runsAs)
	if i >= 0 {
		f.last.Store(&managerProcess{pid: processes[i], since: time.Now()})
	}
	return i < 0
}

// loadForSubnetManager loads ib_umad on a machine with NVLink 5, whose NVSwitches are managed through a NIC.
// NVIDIA's image waits there for that module, and only a host with rdma-core loads it by itself.
func (s *session) loadForSubnetManager(ctx context.Context) error {
	const module, nicDir = "ib_umad", "/sys/class/infiniband/"
	r := s.site.Reader
	nics, _ := host.List(r, nicDir)
	if r.Exists("/sys/module/"+module) || slices.Equal(nics, s.ordinaryNICs) {
		return nil
	}
	// The firmware is slow to give a NIC's product data, so a scan does not read it again.
	if !slices.ContainsFunc(nics, func(nic string) bool { return strings.Contains(host.Text(r, nicDir+nic+"/device/vpd"), "SW_MNG") }) {
		s.ordinaryNICs = nics
		return nil
	}
	if err := s.site.Machine.LoadModule(ctx, module); err != nil {
		return fmt.Errorf("loading the module %s, which Fabric Manager needs for NVLink 5: %w. Install the kernel's extra modules", module, err)
	}
	return nil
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
