//go:build cgo && linux

package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/NVIDIA/go-nvlib/pkg/nvlib/device"
	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	protocol "riser.io/riser/internal/device/nvidia/nvml"
)

// Service has the methods of the protocol. Open comes first; the others may run side by side.
// Compute needs no Open, and has a process to itself.
type Service struct {
	// root is the host's root directory, and library the file that is loaded. Neither has links.
	root, library string

	nvml    nvml.Interface
	devices device.Interface
	events  nvml.EventSet
	// cards are by NVML's index, which is fixed while the library is open.
	cards []*card
	// nextPulse belongs to AwaitEvent, of which one call runs at a time.
	nextPulse time.Time
}

// card is what is remembered of a GPU.
type card struct {
	// changing is held while the GPU's MIG layout changes, when a read would fail at random.
	changing sync.RWMutex

	mu sync.Mutex
	// handle is nil until the GPU has answered once, and its XIDs are watched.
	handle nvml.Device
	last   protocol.GPU
	// pulse is the last one taken, and slowedSince when a slowdown without a named cause was first seen.
	pulse       pulse
	slowedSince time.Time
}

func (c *card) known() (nvml.Device, protocol.GPU) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.handle, c.last
}

// knownGPUs is the library, but finds a GPU by its UUID among the cards. NVML's own search fails
// for every GPU once any is lost.
type knownGPUs struct {
	nvml.Interface
	cards []*card
}

// DeviceGetHandleByUUID implements nvml.Interface, for whole GPUs.
func (k knownGPUs) DeviceGetHandleByUUID(uuid string) (nvml.Device, nvml.Return) {
	for _, card := range k.cards {
		if handle, gpu := card.known(); handle != nil && gpu.UUID == uuid {
			return handle, nvml.SUCCESS
		}
	}
	return nil, nvml.ERROR_NOT_FOUND
}

// Open loads the library, and starts to watch for events. Nothing ever shuts it down but the exit.
func (s *Service) Open(request protocol.OpenRequest, _ *struct{}) error {
	var rootErr, libraryErr error
	s.root, rootErr = filepath.EvalSymlinks(request.Root)
	s.library, libraryErr = filepath.EvalSymlinks(request.Library)
	if err := errors.Join(rootErr, libraryErr); err != nil {
		return err
	}
	// Init would say only that the library was not found, whatever kept it from loading. What it
	// depends on, which is glibc alone, comes from this program's image and not from the host.
	if err := dl.New(s.library, dl.RTLD_LAZY|dl.RTLD_GLOBAL).Open(); err != nil {
		return err
	}
	s.nvml = nvml.New(nvml.WithLibraryPath(s.library))
	s.devices = device.New(s.nvml)
	if err := failed(s.nvml.Init(), "starting NVML"); err != nil {
		return err
	}
	count, ret := s.nvml.DeviceGetCount()
	if err := failed(ret, "counting GPUs"); err != nil {
		return err
	}
	s.nextPulse = time.Now().Add(pulseInterval)
	s.events, ret = s.nvml.EventSetCreate()
	if err := failed(ret, "asking for events"); err != nil {
		return err
	}
	for index := range count {
		s.cards = append(s.cards, &card{})
		_, _ = s.read(index) // Survey reports a GPU that fails, and tries it again.
	}
	return nil
}

// has reports whether the library has a function. Calling a missing function would end the process.
func (s *Service) has(function string) bool { return s.nvml.Extensions().LookupSymbol(function) == nil }

// failed turns one of NVML's results into an error that says what was being done, or nil.
func failed(ret nvml.Return, doing string) error {
	if ret == nvml.SUCCESS {
		return nil
	}
	return fmt.Errorf("%s: %w", doing, ret)
}

// absent reports whether a result says only that this GPU or this driver has no such thing to show.
func absent(ret nvml.Return) bool {
	switch ret {
	case nvml.ERROR_NOT_SUPPORTED, nvml.ERROR_INVALID_ARGUMENT, nvml.ERROR_NOT_FOUND, nvml.ERROR_NO_PERMISSION,
		nvml.ERROR_FUNCTION_NOT_FOUND, nvml.ERROR_DEPRECATED, nvml.ERROR_VGPU_ECC_NOT_SUPPORTED:
		return true
	default:
		return false
	}
}

// checks keeps the first failure of a series of reads.
type checks struct{ err error }

// need reports whether a read succeeded.
func (c *checks) need(ret nvml.Return, what string) bool {
	if c.err == nil {
		c.err = failed(ret, "reading "+what)
	}
	return ret == nvml.SUCCESS
}

// want is like need, for something that not every GPU has.
func (c *checks) want(ret nvml.Return, what string) bool { return !absent(ret) && c.need(ret, what) }
