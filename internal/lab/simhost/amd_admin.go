package simhost

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
)

// LoadAMDGPU loads amdgpu at a version, as KMM does from an image: the machine need not have it
// installed. Like modprobe, it does nothing if any version is loaded.
func (h *Host) LoadAMDGPU(version string) error {
	return h.update(func(k *kernel) error {
		if k.modules[amdgpuDriver] {
			return nil
		}
		return k.loadAMDGPU(version)
	})
}

// UnloadAMDGPU unloads amdgpu, if it is loaded. It fails with EBUSY while a process uses it.
func (h *Host) UnloadAMDGPU() error { return h.removeDriver(amdgpuDriver, (*kernel).unloadAMDGPU) }

// AMDGPUVersion returns the version of amdgpu, and whether it is loaded.
func (h *Host) AMDGPUVersion() (version string, loaded bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.kernel.modules[amdgpuDriver] {
		return "", false
	}
	return h.kernel.amd.version, true
}

// SetComputePartition partitions an AMD GPU, as amd-smi does.
func (h *Host) SetComputePartition(address, mode string) error {
	return h.editDevice(address, func(k *kernel, f *function) error {
		k.announce = true
		return k.setPartition(f, OpComputePartition, mode)
	})
}

// Partition returns an AMD GPU's modes, such as "CPX/NPS4", or "" if it is not on amdgpu.
func (h *Host) Partition(address string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if f := h.kernel.functions[address]; f != nil {
		return f.partition()
	}
	return ""
}

func (f *function) partition() string {
	if !f.onAMDGPU() {
		return ""
	}
	return f.amd.compute + "/" + f.amd.memory
}

// RaiseRASError counts an uncorrectable error in an AMD GPU's umc, gfx, sdma or xgmi_wafl block. The count
// stays until the GPU is bound anew, as by Rebind.
func (h *Host) RaiseRASError(address, block string) error {
	return h.editDevice(address, func(k *kernel, f *function) error {
		if !f.onAMDGPU() || !slices.Contains(rasBlocks(), block) {
			return fmt.Errorf("it has no RAS block %s: %w", block, syscall.ENODEV)
		}
		f.amd.uncorrectable[block]++
		k.announce = true
		return nil
	})
}

// obeyAMDBlacklist leaves a kernel that has just booted without amdgpu, if modprobe.d tells udev so.
func (h *Host) obeyAMDBlacklist(k *kernel) error {
	const dir = "/etc/modprobe.d/"
	names, _ := h.files.ReadDir(dir) // Most machines have none.
	for _, name := range names {
		data, err := h.files.ReadFile(dir + name)
		if err == nil && strings.HasSuffix(name, ".conf") && slices.Contains(strings.Split(string(data), "\n"), "blacklist amdgpu") {
			return k.unloadAMDGPU()
		}
	}
	return nil
}
