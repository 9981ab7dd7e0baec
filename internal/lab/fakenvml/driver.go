// Package fakenvml simulates NVIDIA's driver as its management library shows it.
//
// The library, libnvidia-ml.so.1, is a thin layer of C that hands each call to a Driver over a
// socket, much as the real one hands it to the kernel. So the GPUs' state outlives any program
// that loads the library, and a test can change it at any time.
package fakenvml

import (
	"fmt"
	"net"
	"slices"
	"sync"
	"syscall"

	"riser.io/riser/internal/host"
)

// GPU describes an H100 SXM with 80 GB.
type GPU struct {
	Address, UUID string
	// Peers are the addresses of the GPUs to which NVLinks lead directly.
	Peers []string
	// NVSwitch gives it NVLinks to a switch, and a registration with Fabric Manager.
	NVSwitch bool
	// BeforeAmpere makes it tell the compute capability 7.0, and refuse a reset without its Peers.
	BeforeAmpere bool
}

// Kernel is what the machine's kernel knows of the driver.
type Kernel struct {
	// Version is that of the loaded module, or empty.
	Version string
	// Minors has the N of /dev/nvidiaN for each GPU that is bound to it, by address.
	Minors map[string]int
	// OpenFiles are the device files that programs other than the driver's daemons hold, such as /dev/nvidia0. They keep the MIG
	// mode from changing, and a slice whose nvidia-cap file is among them from being destroyed.
	OpenFiles []string
	// InUse are the addresses of the GPUs that a program, a daemon or another module has open, and so keeps from being reset.
	InUse []string
	// Contexts are the addresses of the GPUs on which a simulated process has a CUDA context.
	Contexts []string
}

// Driver is one machine's driver. Its methods are safe for concurrent use, and those that take an
// address panic if no GPU has it.
type Driver struct {
	dir      string
	kernel   func() Kernel
	listener net.Listener

	mu sync.Mutex
	// wake is signalled whenever anything under mu changes.
	wake        *sync.Cond
	gpus        []*gpu
	connections map[net.Conn]bool
	// sessions are by process ID.
	sessions map[uint64]*session
	// handles counts those given out.
	handles                uint64
	hung, crashing, closed bool
	interceptor            Interceptor
	sessionEnded           func()
	// starting counts the calls that are opening the library.
	starting int
	// computing is by the version of the driver.
	computing map[string]Computing
}

// gpu is a GPU's state.
type gpu struct {
	GPU
	handle     uint64
	lost       bool
	ecc        uint64
	recovery   uint32
	fabric     FabricState
	defects    []Defect
	computing  Computing
	linkErrors uint64
	// powerLimit is in milliwatts, and 0 while the GPU has its default. fixedPower is true if it takes no limit.
	powerLimit uint32
	fixedPower bool
	// stalled is true while its firmware does not answer.
	stalled bool
	// persistent is the kernel's own persistence mode, which needs no daemon.
	persistent  bool
	computeMode ComputeMode

	mig, pendingMIG bool
	// needsReset is true if the MIG mode changes only at a reset, as on Ampere, which the GPU then says it is. inVM is true if only a reboot gives it one.
	needsReset, inVM bool
	failCreations    int
	instances        []*instance
}

// New starts a driver that keeps its socket in dir. kernel is called for each call to the library,
// with no lock of the Driver's held. The Driver's methods never call it.
func New(dir string, gpus []GPU, kernel func() Kernel) (*Driver, error) {
	if err := host.NewRoot(dir).WriteFile("/"+LogName, nil, 0o644); err != nil {
		return nil, err
	}
	listener, err := host.NewRoot(dir).Listen("/" + socketName)
	if err != nil {
		return nil, fmt.Errorf("starting the simulated NVIDIA driver: %w", err)
	}
	d := &Driver{dir: dir, kernel: kernel, listener: listener, connections: map[net.Conn]bool{}, sessions: map[uint64]*session{}, sessionEnded: func() {}}
	d.computing = map[string]Computing{}
	d.wake = sync.NewCond(&d.mu)
	for _, described := range gpus {
		d.gpus = append(d.gpus, &gpu{GPU: described, handle: d.newHandle(), fabric: FabricReady})
	}
	go d.serve()
	return d, nil
}

// Close stops the driver. Calls to the library fail from then on.
func (d *Driver) Close() error {
	d.update(func() {
		d.closed = true
		for connection := range d.connections {
			_ = connection.Close() // The other side may have closed it first.
		}
	})
	return d.listener.Close()
}

// Sessions counts the processes that have the library open, each of which pins the real module.
func (d *Driver) Sessions() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	count := 0
	for pid := range d.sessions {
		// A process that has just been reaped may be gone before its connection is seen to end.
		if syscall.Kill(int(pid), 0) == nil {
			count++
		}
	}
	return count
}

// Starting counts the processes that have begun to open the library, and that SetHung keeps waiting.
func (d *Driver) Starting() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.starting
}

// Holds reports whether a process has a GPU open through the library, which opens every GPU that is
// bound when a session begins, and closes none before the session ends.
func (d *Driver) Holds(address string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.sessions {
		if slices.ContainsFunc(s.gpus, func(g *gpu) bool { return g.Address == address }) {
			return true
		}
	}
	return false
}

// OnSessionEnd has ended called after each session, with no lock of the Driver's held.
func (d *Driver) OnSessionEnd(ended func()) { d.update(func() { d.sessionEnded = ended }) }

// Reload does to the GPUs what loading the module anew does: their slices go, and the faults that a reset
// ends. So does the MIG mode, as on an H100, unless it was waiting for a reset.
func (d *Driver) Reload() {
	d.update(func() {
		for _, g := range d.gpus {
			g.cure(ByReset)
			g.forgetSettings()
			g.persistent = false
		}
	})
}

// Unbind takes a GPU from the driver, which forgets its slices and its MIG mode as at a Reload.
func (d *Driver) Unbind(address string) { d.updateGPU(address, (*gpu).forgetSettings) }

func (g *gpu) forgetMIG() {
	g.computeMode = ModeDefault // It is lost on the same occasions.
	g.mig = g.needsReset && g.pendingMIG
	g.pendingMIG, g.instances = g.mig, nil
}

// newHandle returns what passes for a pointer, since Go's runtime rejects very low ones.
func (d *Driver) newHandle() uint64 {
	d.handles++
	return 1<<20 + d.handles*8
}

func (d *Driver) update(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	d.wake.Broadcast()
}

func (d *Driver) updateGPU(address string, change func(*gpu)) {
	d.update(func() {
		for _, g := range d.gpus {
			if g.Address == address {
				change(g)
				return
			}
		}
		panic("the simulated NVIDIA driver has no GPU at " + address)
	})
}
