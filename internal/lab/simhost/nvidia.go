package simhost

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"riser.io/riser/internal/lab/fakenvml"
)

// This file holds NVIDIA's kernel modules. fakenvml plays the rest of the driver.

const (
	nvidiaDriver  = "nvidia"
	nouveauDriver = "nouveau"

	nvidiaMajor, nvidiaUVMMajor, nvidiaCapsMajor = 195, 509, 234
)

// nvidiaModule is the state of NVIDIA's driver in one boot.
type nvidiaModule struct {
	// version is empty unless it is loaded.
	version string
	// mounted is true while a driver container's root is mounted on the host.
	mounted bool
	// drmModeset is true once nvidia_drm has been loaded with modeset=1.
	drmModeset bool
	// majors are those that the kernel has picked for IMEX channels and the GPUDirect modules, by their names in /proc/devices.
	majors map[string]uint32
	noIMEX bool
	// locked holds the GPUs whose unbindLock is taken.
	locked map[string]bool
	// mounts counts the driver containers that have mounted their roots.
	mounts int
	// mpsSockets has the daemon that last bound the socket in each directory.
	mpsSockets map[string]*mpsDaemon
}

// NVIDIA returns the driver's simulation, through which a test breaks GPUs and looks at their
// slices. It is nil on a machine that was made without NVIDIA GPUs.
func (h *Host) NVIDIA() *fakenvml.Driver { return h.nvml }

// NVIDIAVersion returns the version of the loaded driver, or "".
func (h *Host) NVIDIAVersion() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.kernel.nvidia.version
}

func (k *kernel) nvidiaGPUs() []*function {
	return slices.DeleteFunc(k.sortedFunctions(), func(f *function) bool { return f.NVIDIAGPU == nil })
}

// nvidiaMinors returns the N of /dev/nvidiaN for each GPU on the driver, which is the lowest that was free when it was bound.
func (k *kernel) nvidiaMinors() map[string]int {
	minors := map[string]int{}
	for _, f := range k.nvidiaGPUs() {
		if f.bound == nvidiaDriver {
			minors[f.Address] = f.minors[nvidiaDriver]
		}
	}
	return minors
}

// startNVML starts the driver's simulation, and gives the agent the programs that talk to it.
func (h *Host) startNVML() error {
	var gpus []fakenvml.GPU
	for _, device := range h.hardware.Devices {
		if gpu := device.NVIDIAGPU; gpu != nil {
			gpus = append(gpus, fakenvml.GPU{Address: device.Address, UUID: gpu.UUID, Peers: gpu.Peers, NVSwitch: gpu.NVSwitch, BeforeAmpere: gpu.BeforeAmpere})
		}
	}
	if len(gpus) == 0 {
		return nil
	}
	helpers, err := fakenvml.Helpers(context.Background())
	if err != nil {
		return err
	}
	if err := h.AddHelpers(helpers...); err != nil {
		return err
	}
	h.nvml, err = fakenvml.New(filepath.Join(h.dir, privateDir, "nvml"), gpus, func() fakenvml.Kernel {
		h.mu.Lock()
		defer h.mu.Unlock()
		state := fakenvml.Kernel{Version: h.kernel.nvidia.version, Minors: h.kernel.nvidiaMinors(), InUse: h.kernel.nvidiaInUse()}
		state.Contexts = h.kernel.cudaContexts()
		for _, p := range h.kernel.processes {
			if !p.Daemon {
				state.OpenFiles = append(state.OpenFiles, p.files...)
			}
		}
		return state
	})
	if err != nil {
		return err
	}
	h.nvml.OnSessionEnd(func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.wake.Broadcast()
	})
	h.nvml.Intercept(h.interceptNVIDIA)
	return h.files.Symlink(privateDir+"/nvml/"+fakenvml.LogName, "/dev/kmsg")
}

// openFiles returns the files that processes hold, and whose names start with prefix.
func (k *kernel) openFiles(prefix string) []string {
	var files []string
	for _, p := range k.processes {
		files = append(files, p.files...)
	}
	return slices.DeleteFunc(files, func(file string) bool { return !strings.HasPrefix(file, prefix) })
}

// nvidiaFiles returns the device file of a function that is on NVIDIA's driver.
func (k *kernel) nvidiaFiles(f *function) []string {
	if f.bound != nvidiaDriver {
		return nil
	}
	return []string{fmt.Sprint("/dev/nvidia", f.minors[nvidiaDriver])}
}

// awaitNVIDIAUsers is the start of a program's unbind from NVIDIA's driver. The driver link goes at once, and
// nobody can open the GPU any more. The call then blocks until all that have the GPU open have closed it.
func (h *Host) awaitNVIDIAUsers(f *function) error {
	k, file := h.kernel, h.kernel.nvidiaFiles(f)[0]
	f.bound = ""
	err := k.waitFor(func() bool {
		return !h.nvml.Holds(f.Address) && !slices.Contains(k.openFiles(file), file) && !k.drmKeepsGPUs()
	})
	f.bound = nvidiaDriver
	delete(k.nvidia.locked, f.Address)
	h.nvml.Unbind(f.Address)
	return err
}

// loadNVIDIA loads the module nvidia, which takes every GPU that is free.
func (h *Host) loadNVIDIA(version string) error {
	k := h.kernel
	if k.modules[nouveauDriver] {
		return fmt.Errorf("loading nvidia: nouveau has the GPUs: %w", syscall.ENODEV)
	}
	usable := func(f *function) bool { return f.bound != vfioDriver || f.NVIDIAGPU.NVSwitch }
	if !slices.ContainsFunc(k.nvidiaGPUs(), usable) {
		return fmt.Errorf("loading nvidia: no GPU is free, and there is no NVSwitch: %w", syscall.ENODEV)
	}
	k.nvidia.version, k.nvidia.locked, k.announce = version, map[string]bool{}, true
	k.nvidia.majors = map[string]uint32{imexChannels: h.pickMajor()}
	k.loadDriver(nvidiaDriver)
	h.nvml.Reload()
	for _, f := range k.nvidiaGPUs() {
		f.Driver, f.Display = nvidiaDriver, false
		if err := k.probe(f); err != nil {
			return err
		}
	}
	return nil
}

// unloadModule does what rmmod does, for the modules that drive GPUs.
func (h *Host) unloadModule(module string) error {
	k := h.kernel
	inUse := slices.ContainsFunc(k.sortedFunctions(), func(f *function) bool { return f.bound == module && len(k.holders(f)) > 0 })
	switch {
	case !k.modules[module]:
		return nil
	case module == amdgpuDriver:
		return k.unloadAMDGPU()
	case slices.Contains(gpuDirectModules, module):
		return h.unloadGPUDirect(module)
	case strings.HasPrefix(module, nvidiaDriver):
		inUse = len(k.openFiles("/dev/nvidia")) > 0 || h.nvml.Sessions() > 0 || k.vgpuInUse() ||
			module == nvidiaDriver && (k.modules["nvidia_uvm"] || k.modules["nvidia_modeset"] || k.hasGPUDirect())
	case module != nouveauDriver:
		return errors.ErrUnsupported
	}
	if inUse {
		return syscall.EBUSY
	}
	for f := range maps.Values(k.functions) {
		if f.bound == module {
			if err := k.detach(f); err != nil {
				return err
			}
		}
	}
	delete(k.modules, module)
	delete(k.drivers, module)
	if k.announce = true; module == nvidiaDriver {
		k.nvidia.version = ""
		delete(k.modules, vgpuModule)
	}
	return nil
}

func (k *kernel) renderNVIDIA(t tree) {
	if k.nvidia.mounted {
		t.file("proc/1/mountinfo", t["proc/1/mountinfo"].data+"900 1 0:90 / "+nvidiaContainerRoot+" rw - overlay overlay rw\n")
	}
	if k.nvidia.version == "" {
		return
	}
	t.attribute("sys/module/nvidia/version", k.nvidia.version)
	t.attribute("sys/module/nvidia/refcnt", len(k.openFiles("/dev/nvidia")))
	t.file("proc/devices", fmt.Sprintf("Character devices:\n  1 mem\n%d nvidia\n%[1]d nvidia-modeset\n%[1]d nvidiactl\n%d nvidia-caps\n%d nvidia-uvm\n%s\nBlock devices:\n259 blkext\n",
		nvidiaMajor, nvidiaCapsMajor, nvidiaUVMMajor, k.pickedMajors()))
	t.attribute("proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  "+k.nvidia.version+"  Release Build")
	k.renderNVIDIAHolds(t)
	gpus := k.nvidiaGPUs()
	t.file("proc/driver/nvidia-caps/mig-minors", fakenvml.MIGMinors(len(gpus)))
	for _, f := range gpus {
		if f.bound == nvidiaDriver {
			t.file("proc/driver/nvidia/gpus/"+f.Address+"/information", fmt.Sprintf(
				"Model: \t\t NVIDIA H100 80GB HBM3\nGPU UUID: \t %s\nBus Location: \t %s\nDevice Minor: \t %d\n", f.NVIDIAGPU.UUID, f.Address, f.minors[nvidiaDriver]))
		}
	}
}

// migState describes a GPU's MIG mode and slices, wherever they lie, for a Snapshot.
func (h *Host) migState(f *function) string {
	if f.NVIDIAGPU == nil || f.bound != nvidiaDriver {
		return ""
	}
	enabled, instances := h.nvml.MIG(f.Address)
	return fmt.Sprintf(" mig=%t %v %v mode=%d", enabled, instances, h.nvml.Computes(f.Address), h.nvml.ComputeMode(f.Address))
}
