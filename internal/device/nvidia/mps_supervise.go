package nvidia

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/gpu"
	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/host"
)

// FaultMPSDown is the code of a GPU that is shared by MPS, and whose daemon takes no clients.
const FaultMPSDown v1alpha1.FaultCode = "MPSDown"

const (
	// mpsPollInterval is how often the daemons are looked for. A daemon is no child of the agent's, so its end raises no event.
	mpsPollInterval = time.Second
	// fallbackTime is how long a process is given to open the GPU by itself, after it has waited for a daemon in vain.
	fallbackTime = 2 * time.Second
)

// mpsSupervisor is what a session knows of the MPS daemons. The session's mu guards it.
type mpsSupervisor struct {
	// busy has the GPUs whose daemon a step is working on.
	busy gpu.Busy
	// serving and down are by address, as the last scan left them.
	serving map[string]*mpsDaemon
	down    map[string]error
	// lastUser is by address, and spares a search through all processes while that one stays.
	lastUser     map[string]string
	stopWatching context.CancelFunc
}

// superviseMPS keeps the daemon of each shared GPU running, and gives those GPUs their SharedAccess.
func (s *session) superviseMPS(ctx context.Context, gpus []nvml.GPU, described map[string]*device.GPU) {
	s.mps.serving, s.mps.down = map[string]*mpsDaemon{}, map[string]error{}
	busy := s.mps.busy.Now().Addresses
	for _, d := range allMPS(s.site.Machine) {
		i := slices.IndexFunc(gpus, func(gpu nvml.GPU) bool { return gpu.Address == d.address })
		if i < 0 || described[d.address] == nil {
			continue
		}
		if !slices.Contains(busy, d.address) {
			if err := s.keepServing(ctx, d, gpus[i]); err != nil {
				s.mps.down[d.address] = err
				s.rescanSoon()
			} else {
				s.mps.serving[d.address] = d
			}
		}
		described[d.address].SharedAccess = d.access(described[d.address].Access, s.mps.serving[d.address] != nil)
	}
	s.watchMPS()
}

// keepServing returns nil if a GPU takes clients. From a daemon's end until its successor has its limits, and no
// process can have got past them, the compute mode forbids every new CUDA context.
func (s *session) keepServing(ctx context.Context, d *mpsDaemon, gpu nvml.GPU) error {
	setMode := func(mode nvml.ComputeMode) error {
		if gpu.ComputeMode == mode {
			return nil
		}
		gpu.ComputeMode = mode
		defer s.conn.seen.Store(nil)
		return s.conn.SetComputeMode(ctx, gpu.Address, mode)
	}
	// A daemon cannot start a server in the root of a driver container that has gone.
	if container := s.driverContainer(); !d.alive() || d.Container != container {
		if err := setMode(nvml.ComputeProhibited); err != nil {
			return err
		}
		// A server may have outlived its daemon, and its clients must not lose their work.
		if err := s.checkUnused(d.address); err != nil {
			return err
		}
		if d.Container = container; d.PID != 0 {
			d.Replaced = time.Now()
		}
		if err := s.withBackoff(d.sandbox(), func() error { return d.start(ctx, s.driver, gpu) }); err != nil {
			return fmt.Errorf("it cannot start (%w). Check the driver's installation", err)
		}
		slog.Info("Started an MPS daemon", "device", d.address, "pid", d.PID)
	}
	if gpu.ComputeMode == nvml.ComputeProhibited {
		if time.Since(d.Replaced).Abs() < fallbackTime {
			return errors.New("it is being started again")
		}
		if err := s.checkUnused(d.address); err != nil {
			return err
		}
	}
	return setMode(nvml.ComputeExclusive)
}

// driverContainer identifies the driver container that the driver's files are in, or returns "".
func (s *session) driverContainer() string {
	if s.driver.root != containerRoot {
		return ""
	}
	return s.containerIdentity()
}

// checkUnused returns an error if a process other than the driver's daemons has a GPU open.
func (s *session) checkUnused(address string) error {
	r := s.site.Reader
	files := aliases(r, address)
	uses := func(pid string) bool {
		if _, err := strconv.Atoi(pid); err != nil {
			return false
		}
		descriptors, _ := r.ReadDir("/proc/" + pid + "/fd") // Processes come and go meanwhile.
		return slices.ContainsFunc(descriptors, func(fd string) bool {
			target, _ := r.Readlink("/proc/" + pid + "/fd/" + fd)
			return slices.Contains(files, target)
		}) && !isDaemon(host.Text(r, "/proc/"+pid+"/comm"))
	}
	if s.mps.lastUser = orEmpty(s.mps.lastUser); !uses(s.mps.lastUser[address]) {
		pids, err := r.ReadDir("/proc")
		if err != nil {
			return fmt.Errorf("the node's processes cannot be listed (%w)", host.Cause(err))
		}
		i := slices.IndexFunc(pids, uses)
		if i < 0 {
			return nil
		}
		s.mps.lastUser[address] = pids[i]
	}
	pid := s.mps.lastUser[address]
	return fmt.Errorf("process %s (%s) still has the GPU open. Let the GPU's pods finish, or delete them", pid, host.Text(r, "/proc/"+pid+"/comm"))
}

// isDaemon reports whether a command, of which the kernel keeps 15 characters, is one of the driver's or Riser's own.
func isDaemon(command string) bool {
	return command == software.Helper || slices.ContainsFunc(software.Daemons, func(name string) bool { return name[:min(len(name), 15)] == command })
}

// watchMPS asks for a scan when a daemon that was serving has ended.
func (s *session) watchMPS() {
	if s.mps.stopWatching != nil {
		s.mps.stopWatching()
	}
	daemons := slices.Collect(maps.Values(s.mps.serving))
	if len(daemons) == 0 {
		return
	}
	ctx, stop := context.WithCancel(s.life)
	s.mps.stopWatching = stop
	go wait.Until(func() {
		if slices.ContainsFunc(daemons, func(d *mpsDaemon) bool { return !d.alive() }) {
			s.site.Changed()
		}
	}, mpsPollInterval, ctx.Done())
}

// forgetMPS ends the supervision until the next scan that finds the driver.
func (s *session) forgetMPS() {
	s.mps.serving, s.mps.down = nil, nil
	s.watchMPS()
}

// endIdleServers is for a driver that has gone. A server stays after its last client, and would keep the next
// driver container from unloading the modules. The daemons stay, so that no new client runs without them.
func (s *session) endIdleServers(ctx context.Context) {
	s.forgetMPS()
	for _, d := range allMPS(s.site.Machine) {
		pids, _ := host.SandboxProcesses(d.machine, d.sandbox()) // The next scan tries again.
		if slices.ContainsFunc(pids, func(pid int) bool { return pid != d.PID && pid != d.Keeper }) {
			if s.rescanSoon(); s.checkUnused(d.address) == nil {
				_ = d.end(ctx, d.PID, d.Keeper) // So does the scan that has just been asked for.
			}
		}
	}
}

// withMPSFaults returns a copy of faults that says which daemons are down now. It asks NVML nothing, and so also
// works while another GPU is being reset.
func (s *session) withMPSFaults(faults map[string][]device.Fault) map[string][]device.Fault {
	down := orEmpty(maps.Clone(s.mps.down))
	for address, d := range s.mps.serving {
		if !d.alive() {
			down[address] = errors.New("it is being started again")
		}
	}
	faults = maps.Clone(faults)
	for address, found := range faults {
		if rest := slices.DeleteFunc(slices.Clone(found), func(f device.Fault) bool { return f.Code == FaultMPSDown }); len(rest) > 0 {
			faults[address] = rest
		} else if len(found) > 0 {
			delete(faults, address)
		}
	}
	for address, cause := range down {
		faults = orEmpty(faults)
		faults[address] = append(faults[address], device.Fault{Code: FaultMPSDown, Detail: "its MPS daemon is down: " + cause.Error(), Recovery: v1alpha1.RecoveryNone})
	}
	return faults
}
