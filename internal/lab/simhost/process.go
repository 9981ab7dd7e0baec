package simhost

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"
)

// Process is a program on the machine. It holds what it has taken until it exits or the machine reboots.
type Process struct {
	PID  int
	Name string
	// PodUID is empty for a process of the host's own.
	PodUID string
	// UID is the user that it runs as.
	UID int
	// Daemon is true for a GPU driver's own daemon, which has GPUs open but runs nothing on them.
	Daemon bool

	host  *Host
	files []string
	// sandbox names the sandbox that it is in, if any.
	sandbox string
	cuda    cudaState
}

// Spawn starts a process, in a pod's cgroup unless podUID is empty.
func (h *Host) Spawn(name, podUID string) (*Process, error) {
	p := &Process{Name: name, PodUID: podUID, host: h}
	return p, h.update(func(k *kernel) error {
		k.spawn(p)
		return nil
	})
}

func (k *kernel) spawn(p *Process) {
	k.lastPID++
	p.PID = k.lastPID
	k.processes = append(k.processes, p)
}

// Hold starts a process of the host's own that uses the device at address through VFIO.
func (h *Host) Hold(name, address string) (*Process, error) {
	state, ok := h.Device(address)
	if !ok {
		return nil, fmt.Errorf("holding %s: %w", address, syscall.ENODEV)
	}
	p, err := h.Spawn(name, "")
	if err != nil {
		return nil, err
	}
	if err := p.Open(groupFile(state.Group)); err != nil {
		_ = p.Exit() // The first error says more.
		return nil, err
	}
	return p, nil
}

func groupFile(group int) string { return fmt.Sprint("/dev/vfio/", group) }

func noIOMMUFile(group int) string { return fmt.Sprint("/dev/vfio/noiommu-", group) }

func (f *function) groupFile() string {
	if f.madeUpGroup {
		return noIOMMUFile(f.group)
	}
	return groupFile(f.group)
}

// update changes the state of the process, if it still runs.
func (p *Process) update(change func(*kernel) error) error {
	return p.host.update(func(k *kernel) error {
		if !slices.Contains(k.processes, p) {
			return fmt.Errorf("process %d (%s): %w", p.PID, p.Name, syscall.ESRCH)
		}
		return change(k)
	})
}

// Open opens a device file. Opening a VFIO group takes its devices as well, so it fails with EBUSY
// if the group is open already, and with EPERM if it is not viable.
func (p *Process) Open(path string) error {
	return p.update(func(k *kernel) error {
		var group int
		_, notGroup := fmt.Sscanf(strings.Replace(path, "noiommu-", "", 1), "/dev/vfio/%d", &group)
		switch {
		case p.host.shown[strings.TrimPrefix(path, "/")].kind != deviceFile && !p.host.hasMadeDevice(path):
			return &fs.PathError{Op: "open", Path: path, Err: syscall.ENOENT}
		case path == kfdFile && k.amd.kfdLocked:
			return &fs.PathError{Op: "open", Path: path, Err: syscall.EINVAL}
		case k.lockedForUnbind(path):
			return &fs.PathError{Op: "open", Path: path, Err: syscall.ENODEV}
		case notGroup == nil && k.groupHolder(group) != nil:
			return &fs.PathError{Op: "open", Path: path, Err: syscall.EBUSY}
		case notGroup == nil && !k.viable(group):
			return fmt.Errorf("IOMMU group %d is not viable: %w", group, syscall.EPERM)
		}
		p.files = append(p.files, path)
		return nil
	})
}

// TakeInterface moves the network interface of the device at address into the process's namespace.
func (p *Process) TakeInterface(address string) error {
	return p.update(func(k *kernel) error {
		f := k.functions[address]
		if f == nil || !f.visible() {
			return fmt.Errorf("%s has no interface in the host's namespace: %w", address, syscall.ENODEV)
		}
		f.link.dropCarrier()
		f.link, k.announce = &link{mtu: f.link.mtu, address: f.link.address, addressSet: f.link.addressSet, carrierLosses: f.link.carrierLosses, owner: p}, true
		return nil
	})
}

// Exit closes the process's files and gives its interfaces back. A second call does nothing.
func (p *Process) Exit() error {
	return p.host.update(func(k *kernel) error {
		k.processes = slices.DeleteFunc(k.processes, func(other *Process) bool { return other == p })
		k.endNamespace(p)
		for _, f := range k.functions {
			if f.link == nil || !f.link.usedBy(p) {
				continue
			}
			f.link.podUppers, k.announce = slices.DeleteFunc(f.link.podUppers, func(u podUpper) bool { return u.owner == p }), true
			if f.link.owner == p && !f.link.moved {
				f.link.owner = nil
				k.autoconnect(f)
			}
		}
		return nil
	})
}

// usedBy reports whether a process has the interface in its namespace, or one on top of it.
func (l *link) usedBy(p *Process) bool {
	return l.owner == p || slices.ContainsFunc(l.podUppers, func(u podUpper) bool { return u.owner == p })
}

// groupHolder returns the process that has an IOMMU group open, or nil.
func (k *kernel) groupHolder(group int) *Process {
	for _, p := range k.processes {
		if slices.Contains(p.files, groupFile(group)) || slices.Contains(p.files, noIOMMUFile(group)) {
			return p
		}
	}
	return nil
}

// holders returns the processes that use a function: its group, its interface or its own device files.
func (k *kernel) holders(f *function) []*Process {
	own := append(f.deviceFiles(), f.groupFile())
	own = slices.Concat(own, f.partitionFiles(), k.nvidiaFiles(f))
	return slices.DeleteFunc(slices.Clone(k.processes), func(p *Process) bool {
		hasInterface := f.link != nil && f.link.usedBy(p)
		return !hasInterface && !slices.ContainsFunc(p.files, func(file string) bool { return slices.Contains(own, file) })
	})
}

// deviceFiles returns the files under /dev that the function's own driver has made for it.
func (f *function) deviceFiles() []string {
	var files []string
	if n, ok := f.minors["rdma"]; ok {
		files = append(files, fmt.Sprint("/dev/infiniband/uverbs", n), fmt.Sprint("/dev/infiniband/umad", n), fmt.Sprint("/dev/infiniband/issm", n))
	}
	if n, ok := f.minors["drm"]; ok {
		files = append(files, fmt.Sprint("/dev/dri/card", n), fmt.Sprint("/dev/dri/renderD", 128+n))
	}
	if n, ok := f.minors["sound"]; ok {
		files = append(files, fmt.Sprint("/dev/snd/controlC", n), fmt.Sprintf("/dev/snd/pcmC%dD3p", n))
	}
	return files
}
