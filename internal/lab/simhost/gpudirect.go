package simhost

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"

	"riser.io/riser/internal/host"
)

// This file holds the character devices that NVIDIA's driver may have beside its own. The kernel picks their majors.

// The modules of GPUDirect Storage and of GDRCopy. Each refers to nvidia, which then cannot be unloaded.
const (
	ModuleGDS     = "nvidia_fs"
	ModuleGDRCopy = "gdrdrv"
)

const (
	imexChannels = "nvidia-caps-imex-channels"
	gdsDevices   = 16
)

var gpuDirectModules = []string{ModuleGDS, ModuleGDRCopy}

// charDriver returns a module's name in /proc/devices, which also starts the names of its device files.
func charDriver(module string) string { return strings.ReplaceAll(module, "_", "-") }

// pickMajor returns a major that this machine has not had before. Linux gives the highest that is free, which
// depends on what else has been loaded, so no program may count on getting the same one again.
func (h *Host) pickMajor() uint32 {
	h.majorsPicked++
	return 508 - h.majorsPicked
}

// Major returns the major of a character driver of this file, by its name in /proc/devices, or 0.
func (h *Host) Major(name string) uint32 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.kernel.nvidia.majors[name]
}

// pickedMajors returns those drivers' lines of /proc/devices.
func (k *kernel) pickedMajors() (lines string) {
	for _, name := range slices.Sorted(maps.Keys(k.nvidia.majors)) {
		if name != imexChannels || !k.nvidia.noIMEX {
			lines += fmt.Sprintln(k.nvidia.majors[name], name)
		}
	}
	return lines
}

func (k *kernel) hasGPUDirect() bool { return k.modules[ModuleGDS] || k.modules[ModuleGDRCopy] }

// LoadGPUDirect loads ModuleGDS or ModuleGDRCopy, as an admin's or a container's insmod does.
func (h *Host) LoadGPUDirect(module string) error {
	return h.update(func(*kernel) error { return h.loadGPUDirect(module) })
}

// UnloadGPUDirect unloads such a module. It fails with EBUSY while a process has one of its files open.
func (h *Host) UnloadGPUDirect(module string) error {
	return h.update(func(*kernel) error { return h.unloadModule(module) })
}

// loadGPUDirect makes device files only for nvidia_fs. gdrdrv registers its major, and leaves its file to a script.
func (h *Host) loadGPUDirect(module string) error {
	k := h.kernel
	switch {
	case k.modules[module]:
		return nil
	case k.nvidia.version == "":
		return fmt.Errorf("loading %s: unknown symbol nvidia_p2p_get_pages: %w", module, syscall.ENOENT)
	}
	major := h.pickMajor()
	k.modules[module], k.nvidia.majors[charDriver(module)], k.announce = true, major, true
	for minor, file := range devtmpfsFiles(module) {
		if err := h.makeDevice(file, host.DeviceNumber{Major: major, Minor: uint32(minor)}.String()); err != nil {
			return err
		}
	}
	return nil
}

func (h *Host) unloadGPUDirect(module string) error {
	k := h.kernel
	if len(k.openFiles("/dev/"+charDriver(module))) > 0 {
		return syscall.EBUSY
	}
	delete(k.modules, module)
	delete(k.nvidia.majors, charDriver(module))
	k.announce = true
	for _, file := range devtmpfsFiles(module) {
		if err := h.files.Remove(file); err != nil {
			return err
		}
	}
	return nil
}

// devtmpfsFiles returns, by minor, the files that come and go with a module.
func devtmpfsFiles(module string) (files []string) {
	if module == ModuleGDS {
		for minor := range gdsDevices {
			files = append(files, fmt.Sprint("/dev/nvidia-fs", minor))
		}
	}
	return files
}

// recordGPUDirect adds the modules, and the device files that only a program makes, to a snapshot.
func (h *Host) recordGPUDirect(snapshot Snapshot) {
	for _, module := range gpuDirectModules {
		if h.kernel.modules[module] {
			snapshot["module "+module] = "loaded"
		}
	}
	for _, file := range []string{"/dev/gdrdrv", "/dev/" + imexChannels} {
		if h.files.Exists(file) {
			snapshot[file] = "exists"
		}
	}
}
