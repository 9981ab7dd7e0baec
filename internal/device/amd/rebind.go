package amd

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

// lockedFile exists from when an amdgpu that locks KFD is made to let go of a GPU until the module is unloaded.
const lockedFile = "/var/run/riser/amdgpu-kfd-locked"

// addressSet is a set of GPUs that is safe for concurrent use.
type addressSet struct {
	mu        sync.Mutex
	addresses []string
}

func (s *addressSet) add(address string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.addresses = append(s.addresses, address)
}

// remove reports whether any of some GPUs was in the set.
func (s *addressSet) remove(addresses []string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := len(s.addresses)
	s.addresses = slices.DeleteFunc(s.addresses, func(address string) bool { return slices.Contains(addresses, address) })
	return len(s.addresses) < before
}

func (s *addressSet) any() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.addresses) > 0
}

// Prepare implements device.Preparer. It gets around what an older amdgpu cannot do when a GPU leaves it or comes back.
func (s *session) Prepare(ctx context.Context, step device.Step) error {
	m, address := s.site.Machine, step.Function.Address
	if step.Setting != device.SettingDriver {
		return nil
	}
	toDriver := step.Value == driverName || step.Value == device.DriverDefault
	locks := !toDriver && onDriver(m, address) && s.driverAge().locksKFD
	needsReload := func() bool {
		return m.Exists(lockedFile) || takenSpares(m) > 0 && s.sparesRunOut(absentOfModel(m, step.Function))
	}
	// The mark goes in the middle of a reload, which a bind must wait for all the same.
	if awaitsReload := toDriver && (needsReload() || s.unlocking.Load()); !locks && !awaitsReload {
		return nil
	}
	if err := s.lockDriver(ctx); err != nil {
		return err
	}
	defer s.unlockDriver()
	switch {
	case locks:
		s.leaving.add(address)
		return m.Files().WriteFile(lockedFile, nil, 0o644)
	case needsReload() && s.mayReload():
		return s.unlock(ctx)
	case s.sparesRunOut(1) && !onDriver(m, address):
		return fmt.Errorf("%w: this amdgpu can bind only %d GPUs each time that it is loaded, and Riser cannot reload it now. "+
			"Reboot the node. A newer amdgpu has no such limit", device.ErrNeedsReboot, maxSpares/sparesPerGPU)
	default:
		return nil
	}
}

// absentOfModel counts the GPUs that may come back with one. A GPU that is off the driver does not tell whether it takes spares.
func absentOfModel(r host.Reader, gpu *device.Function) int {
	return len(slices.DeleteFunc(readGPUs(r), func(f *device.Function) bool { return f.DeviceID != gpu.DeviceID || f.Driver == driverName }))
}

// mayReload reports whether the module can be loaded anew without taking a GPU out of service. None is served while
// KFD is locked. A GPU that is just leaving would lock the new module too.
func (s *session) mayReload() bool {
	m := s.site.Machine
	if s.leaving.any() {
		return false
	}
	bound, err := boundAddresses(m)
	return err == nil && (len(bound) == 0 || m.Exists(lockedFile)) && isHostModule(m)
}

// unlockIsDue reports whether some GPUs wait for a reload that Riser can do.
func (s *session) unlockIsDue() bool { return lockedOut(s.site.Machine) && s.mayReload() }

// unlock loads the module anew, and gives its GPUs their compute modes back. The caller holds driverLock.
func (s *session) unlock(ctx context.Context) error {
	m := s.site.Machine
	s.unlocking.Store(true)
	defer s.unlocking.Store(false)
	bound, err := boundAddresses(m)
	if err != nil {
		return err
	}
	// KFD leaves out a GPU that it cannot compute on, and the reload must not wait for that one.
	cards, _ := readCardsWithNodes(m, bound)
	var listed []string
	for _, c := range cards {
		if len(c.nodes) > 0 {
			listed = append(listed, c.address)
		}
	}
	slog.Info("Reloading amdgpu, which has let go of a GPU", "devices", bound)
	if err := reloadModule(ctx, m, listed); err != nil {
		return err
	}
	return keepCompute(m, cards)
}

// lockedOut reports whether amdgpu has GPUs that no process can use.
func lockedOut(r host.Reader) bool {
	if !r.Exists(lockedFile) {
		return false
	}
	bound, _ := boundAddresses(r) // Without its directory the driver has none.
	return len(bound) > 0
}

// forgetLock removes lockedFile once someone else, such as KMM, has unloaded the module.
func forgetLock(m host.Machine) {
	if m.Exists(lockedFile) && !m.Exists(moduleDir) {
		_ = m.Files().Remove(lockedFile) // The next scan tries again.
	}
}

// lockMessage says why no GPU can be served, or returns "".
func (s *session) lockMessage() string {
	const why = "this amdgpu lets no process open " + kfdFile + " once it has let go of a GPU"
	switch r := s.site.Reader; {
	case !s.unlocking.Load() && !lockedOut(r):
		return ""
	case s.unlocking.Load() || isHostModule(r):
		return why + ", so Riser is reloading it. If this lasts, end the processes that use its GPUs"
	default:
		return why + ", and Riser cannot reload it. Reboot the node, or change to a newer amdgpu"
	}
}

// unbindObstacle is for the planner to know, before it drains the GPUs, that those which stay would be locked out for good.
func (s *session) unbindObstacle() string {
	if !s.driverAge().locksKFD || isHostModule(s.site.Reader) {
		return ""
	}
	return "they would be of no use until the module is reloaded, and the node's modprobe would not load the same one. " +
		"Change to a newer amdgpu first, install this one on the node, or pass all of the GPUs through"
}
