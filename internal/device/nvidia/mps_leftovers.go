package nvidia

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/wait"

	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// ClearShared implements device.Sharer. The files are listed first, so that none can be of a pod that has come since.
func (s *session) ClearShared(address string, held func() (bool, error)) error {
	lock, _ := s.mps.clearing.LoadOrStore(address, new(sync.Mutex))
	lock.(*sync.Mutex).Lock()
	defer lock.(*sync.Mutex).Unlock()
	d := readMPS(s.site.Machine, address)
	if d == nil {
		return nil
	}
	files, err := d.podFiles()
	if len(files) == 0 {
		return err
	}
	// The kubelet forgets a pod that is deleted by force while its containers still run.
	if pid, err := d.firstContainer(); pid != "" || err != nil {
		return err
	}
	if held, err := held(); held || err != nil {
		return err
	}
	var errs []error
	for _, name := range files {
		errs = append(errs, d.machine.Files().RemoveAll(host.SandboxShm(d.sandbox())+"/"+name))
	}
	return errors.Join(errs...)
}

// podFiles names what is in the GPU's /dev/shm, but for what the daemon or a server has mapped, or has made for its clients.
func (d *mpsDaemon) podFiles() ([]string, error) {
	names, err := host.List(d.machine, host.SandboxShm(d.sandbox()))
	if len(names) == 0 {
		return nil, err
	}
	pids, err := host.SandboxProcesses(d.machine, d.sandbox())
	if err != nil {
		return nil, err
	}
	for _, pid := range pids {
		mapped := host.Text(d.machine, fmt.Sprintf("/proc/%d/maps", pid)) + "\n"
		names = slices.DeleteFunc(names, func(name string) bool {
			var user, maker int
			_, err := fmt.Sscanf(name, "cuda.shm.%x.%x.", &user, &maker)
			made := err == nil && maker == pid
			return made || strings.Contains(mapped, "/dev/shm/"+name+"\n")
		})
	}
	return names, nil
}

// firstContainer returns the ID of a process in one of the containers that have a replica of the GPU, or "".
func (d *mpsDaemon) firstContainer() (string, error) {
	pids, err := d.machine.ReadDir("/proc")
	if err != nil {
		return "", fmt.Errorf("listing the node's processes: %w", host.Cause(err))
	}
	seen := map[string]bool{}
	for _, pid := range pids {
		if _, err := strconv.Atoi(pid); err != nil {
			continue
		}
		namespace, _ := d.machine.Readlink("/proc/" + pid + "/ns/mnt") // Processes come and go meanwhile.
		if seen[namespace] {
			continue
		}
		mounts := d.mountsOf(pid)
		if strings.Contains(mounts, " "+proofTarget(d.sandbox())+" ") {
			return pid, nil
		}
		seen[namespace] = namespace != "" && mounts != ""
	}
	return "", nil
}

func (d *mpsDaemon) mountsOf(pid string) string {
	return host.Text(d.machine, "/proc/"+pid+"/mountinfo")
}

func (d *mpsDaemon) onBus() bool { return d.machine.Exists(pci.Path(d.address, "vendor")) }

// removeStrandedMPS ends the sharing of each GPU that has left the bus, for which no step can be taken.
func (s *session) removeStrandedMPS() {
	for _, d := range allMPS(s.site.Machine) {
		removal := s.mps.removals[d.address]
		underWay := removal != nil && !removal.ended()
		if underWay || d.onBus() || slices.Contains(s.mps.busy.Now().Addresses, d.address) {
			continue
		}
		delete(s.mps.serving, d.address)
		delete(s.mps.recoveries, d.address)
		s.mps.removals = orEmpty(s.mps.removals)
		s.mps.removals[d.address] = s.startTask(d.address, d.removeStranded)
	}
}

// removeStranded waits for the GPU's last container, whose processes would have no limits if the card came back.
func (d *mpsDaemon) removeStranded(ctx context.Context) {
	var pid string
	_ = wait.PollUntilContextCancel(ctx, mpsPollInterval, true, func(ctx context.Context) (done bool, err error) { // It fails only with ctx.
		if d.onBus() {
			return true, nil
		}
		if pid != "" && d.mountsOf(pid) != "" {
			return false, nil
		}
		if pid, err = d.firstContainer(); pid != "" || err != nil || d.remove(ctx) != nil {
			return false, nil //nolint:nilerr // The next round tries again.
		}
		slog.Info("Stopped the MPS daemon of a GPU that has left the bus", "device", d.address)
		return true, nil
	})
}
