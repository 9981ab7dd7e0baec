package nvidia

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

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
	// mpsStartTime is how long a scan waits for the daemons that have not failed, but were stopped for a step, or for idle servers to end.
	mpsStartTime = 3 * time.Second
)

// mpsSupervisor is what a session knows of the MPS daemons, by address. The session's mu guards it, but for clearing.
type mpsSupervisor struct {
	// busy has the GPUs whose daemon a step is working on.
	busy gpu.Busy
	// serving and recoveries are as the last scan left them.
	serving    map[string]*mpsWatch
	recoveries map[string]*mpsRecovery
	// testing has the GPUs that are ready for their test. A fault of their daemons would end a test that does not need them.
	testing []string
	// tasks has each GPU's latest task, and removals its latest one for having left the bus.
	tasks, removals map[string]*mpsTask
	// clearing has a *sync.Mutex for each GPU's /dev/shm.
	clearing sync.Map
}

// superviseMPS sees to it that each shared GPU has its daemon, and gives those GPUs their SharedAccess.
func (s *session) superviseMPS(gpus []nvml.GPU, described map[string]*device.GPU, tested []string) {
	before := s.mps.serving
	s.mps.serving, s.mps.recoveries = map[string]*mpsWatch{}, orEmpty(s.mps.recoveries)
	s.mps.testing = nil
	busy := s.mps.busy.Now().Addresses
	starting, cancel := context.WithTimeout(s.life, mpsStartTime)
	defer cancel()
	for _, d := range allMPS(s.site.Machine) {
		i := slices.IndexFunc(gpus, func(gpu nvml.GPU) bool { return gpu.Address == d.address })
		if i < 0 || described[d.address] == nil {
			continue
		}
		var serving *mpsDaemon
		if !slices.Contains(busy, d.address) {
			serving = s.supervise(starting, d, gpus[i], slices.Contains(tested, d.address))
		}
		if serving != nil {
			s.mps.serving[d.address] = s.watchMPS(before[d.address], serving, gpus[i])
		}
		shared := described[d.address]
		shared.SharedAccess, shared.SharedOnly = mpsAccess(d.sandbox(), shared.Access, serving), gpus[i].ComputeMode != nvml.ComputeDefault
		if slices.Contains(tested, d.address) && !shared.SharedOnly {
			s.mps.testing = append(s.mps.testing, d.address)
		}
	}
	for address, w := range before {
		if s.mps.serving[address] != w {
			w.task.cancel()
		}
	}
}

// supervise returns the GPU's daemon if that is serving. Otherwise it has a recovery under way.
func (s *session) supervise(starting context.Context, d *mpsDaemon, gpu nvml.GPU, tested bool) *mpsDaemon {
	r, container := s.mps.recoveries[d.address], s.driverContainer()
	if r != nil && r.task.ended() && r.conn != s.conn { // A recovery ends with its connection, and then tells nothing.
		delete(s.mps.recoveries, d.address)
		r, d = nil, r.daemon
	}
	if r == nil || r.tested != tested {
		// A daemon cannot start a server in the root of a driver container that has gone.
		if r == nil && d.alive() && d.Container == container && gpu.ComputeMode == servingMode(tested) {
			return d
		}
		hasFailed := d.PID != 0 && !d.alive()
		if r != nil {
			gpu.ComputeMode = nvml.ComputeProhibited // The other recovery may yet set any mode, and this one needs the most care.
		}
		r = &mpsRecovery{daemon: new(*d), conn: s.conn, gpu: gpu, container: container, tested: tested, changed: s.site.Changed}
		r.obstacle.Store(&errRestarting)
		s.mps.recoveries[d.address], r.task = r, s.startTask(d.address, r.run)
		if !hasFailed {
			select {
			case <-r.task.done:
			case <-starting.Done():
			}
		}
	}
	if !r.task.ended() || r.obstacle.Load() != nil {
		return nil
	}
	delete(s.mps.recoveries, d.address)
	return r.daemon
}

// driverContainer identifies the driver container that the driver's files are in, or returns "".
func (s *session) driverContainer() string {
	if s.driver.root != containerRoot {
		return ""
	}
	return s.containerIdentity()
}

// watchMPS returns a watch of a daemon that is serving: the last scan's, which may be nil, or a new one.
func (s *session) watchMPS(last *mpsWatch, d *mpsDaemon, gpu nvml.GPU) *mpsWatch {
	if last != nil && last.task == s.mps.tasks[d.address] && last.daemon.PID == d.PID {
		return last
	}
	w := &mpsWatch{daemon: d, driver: s.driver, gpu: gpu, changed: s.site.Changed}
	w.task = s.startTask(d.address, w.run)
	return w
}

// takeOverMPS keeps scans and tasks away from some GPUs' daemons, until done is called.
func (s *session) takeOverMPS(addresses ...string) (done func()) {
	s.mu.Lock()
	var ending []*mpsTask
	for _, address := range addresses {
		if t := s.mps.tasks[address]; t != nil {
			ending = append(ending, t)
		}
		delete(s.mps.serving, address)
		delete(s.mps.recoveries, address)
	}
	done = s.mps.busy.Add(addresses...)
	s.mu.Unlock()
	endTasks(ending)
	return done
}

// forgetMPS ends the supervision until the next scan that finds the driver. It does not wait for a task, which may be stuck.
func (s *session) forgetMPS() {
	for _, w := range s.mps.serving {
		w.task.cancel()
	}
	for _, r := range s.mps.recoveries {
		r.task.cancel()
	}
	s.mps.serving, s.mps.recoveries = nil, nil
}

// endIdleServers is for a driver that has gone. A server stays after its last client, and would keep the next
// driver container from unloading the modules. The daemons stay, so that no new client runs without them.
func (s *session) endIdleServers(ctx context.Context) {
	s.forgetMPS()
	ctx, cancel := context.WithTimeout(ctx, mpsStartTime)
	defer cancel()
	var ending sync.WaitGroup
	defer ending.Wait()
	for _, d := range allMPS(s.site.Machine) {
		pids, _ := host.SandboxProcesses(d.machine, d.sandbox()) // The next scan tries again.
		if !slices.ContainsFunc(pids, func(pid int) bool { return pid != d.PID && pid != d.Keeper }) {
			continue
		}
		s.rescanSoon()
		if t := s.mps.tasks[d.address]; t != nil && !t.ended() { // It may be starting a process that the record lacks.
			continue
		}
		if user, err := findUsers(d.machine, d.address).first(); user == "" && err == nil {
			ending.Go(func() { _ = d.end(ctx, d.PID, d.Keeper) }) // The scan that has just been asked for tries again.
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
		if slices.Contains(s.mps.testing, address) {
			return
		}
		faults = orEmpty(faults)
		faults[address] = append(faults[address], device.Fault{Code: FaultMPSDown, Detail: "its MPS daemon is down: " + cause.Error(), Recovery: v1alpha1.RecoveryNone})
	}
	for address, w := range s.mps.serving {
		if !w.daemon.alive() {
			add(address, errRestarting)
		} else if trouble := w.trouble.Load(); trouble != nil {
			add(address, *trouble)
		}
	}
	// A recovery that has just succeeded counts only once a scan has given the GPU its Access.
	for address, r := range s.mps.recoveries {
		add(address, *cmp.Or(r.obstacle.Load(), &errRestarting))
	}
	return faults
}
