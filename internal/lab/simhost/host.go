// Package simhost simulates a Linux machine with PCI devices.
//
// A Host plays the kernel. It keeps the machine's sys/, proc/ and dev/ in a directory, beside its
// ordinary files, so anything that reads a machine's root can read it. Programs change the machine
// through a host.Machine from Open, which hands each write to the Host over a socket. A write is
// therefore carried out whole even if its caller is killed, and a test can intercept it.
//
// Making a device node takes root, so named pipes stand in for them. The CDI library accepts those.
package simhost

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/google/uuid"

	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/fakenvml"
)

// privateDir, in the machine's root, holds what belongs to the simulation itself.
const privateDir = "/.simhost"

// Host is a simulated machine. Its methods are safe for concurrent use.
type Host struct {
	dir      string
	files    *host.Root
	listener net.Listener
	nvml     *fakenvml.Driver

	mu sync.Mutex
	// wake is signalled whenever anything under mu changes.
	wake     *sync.Cond
	hardware Hardware
	kernel   *kernel
	// shown is what the directory holds of the kernel's state.
	shown tree
	// firstGroup is the lowest IOMMU group number of the next boot.
	firstGroup int
	// majorsPicked counts the majors that the kernel has picked for NVIDIA's optional devices, in all boots.
	majorsPicked uint32
	// events counts what the kernel has announced.
	events uint64

	writes       []Write
	interceptors []*Interceptor
	readBlocks   []*string
	onReboot     func()

	// repeatingLinkFaults is true while the next errors and flaps of broken links are scheduled.
	repeatingLinkFaults bool

	connections map[net.Conn]bool
	closed      bool
}

// New installs a machine in dir and boots it. The directory must be empty, absent, or that of an
// earlier simulated host, which is then replaced.
func New(dir string, hardware Hardware) (*Host, error) {
	if _, err := os.Stat(filepath.Join(dir, socketPath)); err == nil {
		if err := os.RemoveAll(dir); err != nil {
			return nil, err
		}
	}
	if names, _ := os.ReadDir(dir); len(names) > 0 {
		return nil, fmt.Errorf("cannot make a simulated host in %s: it is not empty", dir)
	}
	if err := os.MkdirAll(filepath.Join(dir, privateDir), 0o755); err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return nil, err
	}
	hardware.UUID = cmp.Or(hardware.UUID, uuid.NewString())
	h := &Host{dir: dir, files: host.NewRoot(dir), hardware: hardware, connections: map[net.Conn]bool{}}
	h.wake = sync.NewCond(&h.mu)
	if err := errors.Join(h.install(), h.startNVML()); err != nil {
		return nil, fmt.Errorf("installing a simulated host in %s: %w", dir, err)
	}
	if err := h.Reboot(); err != nil {
		return nil, fmt.Errorf("booting the simulated host in %s: %w", dir, err)
	}
	if h.listener, err = h.files.Listen(socketPath); err != nil {
		return nil, err
	}
	go h.serve()
	return h, nil
}

// Dir returns the machine's root directory.
func (h *Host) Dir() string { return h.dir }

// Files gives access to the machine's ordinary files.
func (h *Host) Files() *host.Root { return h.files }

// Close turns the machine off, which ends every blocked call. The directory stays as it is.
func (h *Host) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil
	}
	h.closed, h.kernel.halted = true, true
	h.wake.Broadcast()
	for connection := range h.connections {
		_ = connection.Close() // The other side may have closed it first.
	}
	if h.nvml != nil {
		return errors.Join(h.nvml.Close(), h.listener.Close())
	}
	return h.listener.Close()
}

// update runs a change to the kernel's state, and brings the directory in line with it.
func (h *Host) update(change func(*kernel) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return errors.Join(change(h.kernel), h.publish())
}

// later runs a change as the kernel's background work, which no call waits for.
func (h *Host) later(change func()) {
	const delay = 100 * time.Millisecond
	time.AfterFunc(delay, func() {
		_ = h.update(func(*kernel) error { // Nobody is there to be told, and the next update fails likewise.
			change()
			return nil
		})
	})
}

// publish shows the kernel's state in the directory, and then wakes those who wait for a change.
func (h *Host) publish() error {
	if h.closed {
		return nil
	}
	h.kernel.countCarrierLosses()
	next := h.kernel.render()
	if err := h.behindGate(func() error { return h.shown.morph(h.dir, next) }); err != nil {
		return fmt.Errorf("updating the simulated host in %s: %w", h.dir, err)
	}
	h.shown = next
	if h.kernel.announce {
		h.kernel.announce = false
		h.events++
	}
	h.wake.Broadcast()
	return nil
}
