package nvidia

import (
	"cmp"
	"context"
	"maps"
	"slices"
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
	// mpsStartTime is how long a scan waits for the daemons that have not failed, but were stopped for a step.
	mpsStartTime = 3 * time.Second
)

// mpsSupervisor is what a session knows of the MPS daemons. The session's mu guards it.
type mpsSupervisor struct {
	// busy has the GPUs whose daemon a step is working on.
	busy gpu.Busy
	// serving and recoveries are by address, as the last scan left them.
	serving      map[string]*mpsDaemon
	recoveries   map[string]*mpsRecovery
	stopWatching context.CancelFunc
}

// superviseMPS sees to it that each shared GPU has its daemon, and gives those GPUs their SharedAccess.
func (s *session) superviseMPS(gpus []nvml.GPU, described map[string]*device.GPU) {
	s.mps.serving, s.mps.recoveries = map[string]*mpsDaemon{}, orEmpty(s.mps.recoveries)
	busy := s.mps.busy.Now().Addresses
	starting, cancel := context.WithTimeout(s.life, mpsStartTime)
	defer cancel()
	for _, d := range allMPS(s.site.Machine) {
		i := slices.IndexFunc(gpus, func(gpu nvml.GPU) bool { return gpu.Address == d.address })
		if i < 0 || described[d.address] == nil {
			continue
		}
		if !slices.Contains(busy, d.address) {
			s.supervise(starting, d, gpus[i])
		}
		described[d.address].SharedAccess = mpsAccess(d.sandbox(), described[d.address].Access, s.mps.serving[d.address])
	}
	s.watchMPS()
}

// supervise counts a daemon as serving, or has a recovery under way for it.
func (s *session) supervise(starting context.Context, d *mpsDaemon, gpu nvml.GPU) {
	r, container := s.mps.recoveries[d.address], s.driverContainer()
	if r != nil && r.ended() && r.conn != s.conn { // A recovery ends with its connection, and then tells nothing.
		delete(s.mps.recoveries, d.address)
		r, d = nil, r.daemon
	}
	if r == nil {
		// A daemon cannot start a server in the root of a driver container that has gone.
		if d.alive() && d.Container == container && gpu.ComputeMode == nvml.ComputeExclusive {
			s.mps.serving[d.address] = d
			return
		}
		hasFailed := d.PID != 0 && !d.alive()
		ctx, cancel := context.WithCancel(s.life)
		r = &mpsRecovery{daemon: new(*d), conn: s.conn, gpu: gpu, container: container, changed: s.site.Changed, cancel: cancel, done: make(chan struct{})}
		r.obstacle.Store(&errRestarting)
		s.mps.recoveries[d.address] = r
		go r.run(ctx)
		if !hasFailed {
			select {
			case <-r.done:
			case <-starting.Done():
			}
		}
	}
	if r.ended() && r.obstacle.Load() == nil {
		delete(s.mps.recoveries, d.address)
		s.mps.serving[d.address] = r.daemon
	}
}

// driverContainer identifies the driver container that the driver's files are in, or returns "".
func (s *session) driverContainer() string {
	if s.driver.root != containerRoot {
		return ""
	}
	return s.containerIdentity()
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

// takeOverMPS keeps scans and recoveries away from some GPUs' daemons, until done is called.
func (s *session) takeOverMPS(addresses ...string) (done func()) {
	s.mu.Lock()
	var ending []*mpsRecovery
	for _, address := range addresses {
		if r := s.mps.recoveries[address]; r != nil {
			ending = append(ending, r)
		}
		delete(s.mps.serving, address)
		delete(s.mps.recoveries, address)
	}
	s.watchMPS()
	done = s.mps.busy.Add(addresses...)
	s.mu.Unlock()
	for _, r := range ending {
		r.cancel()
		<-r.done
	}
	return done
}

// forgetMPS ends the supervision until the next scan that finds the driver. The session's child must have ended, so
// that no recovery is left waiting for it.
func (s *session) forgetMPS() {
	for _, r := range s.mps.recoveries {
		r.cancel()
		<-r.done
	}
	s.mps.serving, s.mps.recoveries = nil, nil
	s.watchMPS()
}

// endIdleServers is for a driver that has gone. A server stays after its last client, and would keep the next
// driver container from unloading the modules. The daemons stay, so that no new client runs without them.
func (s *session) endIdleServers(ctx context.Context) {
	s.forgetMPS()
	for _, d := range allMPS(s.site.Machine) {
		pids, _ := host.SandboxProcesses(d.machine, d.sandbox()) // The next scan tries again.
		if !slices.ContainsFunc(pids, func(pid int) bool { return pid != d.PID && pid != d.Keeper }) {
			continue
		}
		s.rescanSoon()
		if user, err := findUsers(d.machine, d.address).first(); user == "" && err == nil {
			_ = d.end(ctx, d.PID, d.Keeper) // The scan that has just been asked for tries again.
		}
	}
}

// withMPSFaults returns a copy of faults that says which daemons are down now. It asks NVML nothing, and so also
// works while another GPU is being reset.
func (s *session) withMPSFaults(faults map[string][]device.Fault) map[string][]device.Fault {
	faults = maps.Clone(faults)
	for address, found := range faults {
		if rest := slices.DeleteFunc(slices.Clone(found), func(f device.Fault) bool { return f.Code == FaultMPSDown }); len(rest) > 0 {
			faults[address] = rest
		} else if len(found) > 0 {
			delete(faults, address)
		}
	}
	add := func(address string, cause error) {
		faults = orEmpty(faults)
		faults[address] = append(faults[address], device.Fault{Code: FaultMPSDown, Detail: "its MPS daemon is down: " + cause.Error(), Recovery: v1alpha1.RecoveryNone})
	}
	for address, d := range s.mps.serving {
		if !d.alive() {
			add(address, errRestarting)
		}
	}
	// A recovery that has just succeeded counts only once a scan has given the GPU its Access.
	for address, r := range s.mps.recoveries {
		add(address, *cmp.Or(r.obstacle.Load(), &errRestarting))
	}
	return faults
}
