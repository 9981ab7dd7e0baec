package simhost

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// This file holds what keeps a GPU on NVIDIA's driver, besides processes.

// OpUnbindLock is a write to a GPU's unbindLock, which only the vGPU Manager has.
const OpUnbindLock Op = "unbindLock"

// LoadNVIDIADRM loads nvidia_drm with modeset=1, which opens every GPU from inside the kernel.
func (h *Host) LoadNVIDIADRM() error {
	return h.update(func(k *kernel) error {
		k.modules["nvidia_drm"], k.nvidia.drmModeset = true, true
		return nil
	})
}

// drmKeepsGPUs reports whether an unbind has to wait for nvidia_drm. Later drivers tell that module to let go.
func (k *kernel) drmKeepsGPUs() bool {
	return k.modules["nvidia_drm"] && k.nvidia.drmModeset && version.MustParseGeneric(k.nvidia.version).LessThan(version.MustParseGeneric("580.105.08"))
}

// setUnbindLock succeeds even if the GPU is in use, and then takes no lock.
func (h *Host) setUnbindLock(f *function, value string) error {
	k := h.kernel
	k.nvidia.locked[f.Address] = strings.TrimSpace(value) == "1" && len(k.holders(f)) == 0 && !h.nvml.Holds(f.Address)
	return nil
}

func (k *kernel) lockedForUnbind(file string) bool {
	return slices.ContainsFunc(k.nvidiaGPUs(), func(f *function) bool { return k.nvidia.locked[f.Address] && slices.Contains(k.nvidiaFiles(f), file) })
}

func (k *kernel) renderNVIDIAHolds(t tree) {
	if k.modules["nvidia_drm"] && k.nvidia.drmModeset {
		t.attribute("sys/module/nvidia_drm/parameters/modeset", "Y")
	}
	for _, f := range k.nvidiaGPUs() {
		if f.NVIDIAGPU.ListsSwitch {
			t.dir("proc/driver/nvidia-nvswitch/devices/0000:c1:00.0")
		}
		if !k.modules[vgpuModule] || f.bound != nvidiaDriver {
			continue
		}
		lock := 0
		if k.nvidia.locked[f.Address] {
			lock = 1
		}
		t.attribute("proc/driver/nvidia/gpus/"+f.Address+"/unbindLock", lock)
	}
}
