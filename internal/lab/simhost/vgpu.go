package simhost

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
)

// This file holds NVIDIA's vGPU Manager. A GPU with SR-IOV gives a type to each VF, and any other
// has mediated devices. Either way it has one type at a time.

const vgpuModule = "nvidia_vgpu_vfio"

// The writes that make and remove vGPUs.
const (
	OpCreateVGPU Op = "create"
	OpRemoveVGPU Op = "remove"
	OpVGPUType   Op = "current_vgpu_type"
)

type vgpuType struct {
	id, name string
	limit    int
}

func vgpuTypes() []vgpuType {
	return []vgpuType{{"701", "NVIDIA H100-20C", 4}, {"702", "NVIDIA H100-40C", 2}, {"703", "NVIDIA H100-80C", 1}}
}

type vgpu struct {
	// id is a mediated device's UUID, or a VF's address.
	id    string
	kind  vgpuType
	group int
}

// VGPUs returns the type of each of a GPU's vGPUs, by UUID or address.
func (h *Host) VGPUs(address string) map[string]string {
	h.mu.Lock()
	defer h.mu.Unlock()
	types := map[string]string{}
	for _, v := range h.kernel.functions[address].vgpus {
		types[v.id] = v.kind.name
	}
	return types
}

// startDriver is startNVIDIA and, for the vGPU Manager, what its module and sriov-manage then do.
func (h *Host) startDriver(driver NVIDIADriver) error {
	k := h.kernel
	if err := h.startNVIDIA(driver); err != nil || !driver.VGPUManager || k.modules[vgpuModule] {
		return err
	}
	k.modules[vgpuModule], k.modules["vfio"] = true, true
	if driver.VFsLater {
		return nil
	}
	return k.enableVGPUVFs()
}

// EnableVGPUVFs does what sriov-manage -e ALL does.
func (h *Host) EnableVGPUVFs() error { return h.update((*kernel).enableVGPUVFs) }

func (k *kernel) enableVGPUVFs() error {
	var errs []error
	for _, f := range k.nvidiaGPUs() {
		if f.bound == nvidiaDriver && f.SRIOV != nil {
			errs = append(errs, k.addVFs(f, f.SRIOV.TotalVFs))
		}
	}
	return errors.Join(errs...)
}

func (k *kernel) vgpuInUse() bool {
	return slices.ContainsFunc(k.nvidiaGPUs(), func(f *function) bool {
		return slices.ContainsFunc(f.vgpus, func(v vgpu) bool { return k.groupHolder(v.group) != nil })
	})
}

func (f *function) vgpuIndex(id string) int {
	return slices.IndexFunc(f.vgpus, func(v vgpu) bool { return v.id == id })
}

func (f *function) carriesVGPU() bool { return f.pf != nil && f.pf.vgpuIndex(f.Address) >= 0 }

func (f *function) roomFor(kind vgpuType) int {
	if len(f.vgpus) > 0 && f.vgpus[0].kind != kind {
		return 0
	}
	return kind.limit - len(f.vgpus)
}

// vgpuTarget returns the function that a file belongs to, and the type or the device that it is about.
func vgpuTarget(op Op, file string) (address, target string) {
	parts := strings.Split(file, "/")
	if op == OpCreateVGPU {
		return parts[len(parts)-4], strings.TrimPrefix(parts[len(parts)-2], "nvidia-")
	}
	return parts[len(parts)-3], parts[len(parts)-2]
}

func (k *kernel) writeVGPU(f *function, w Write) error {
	value := strings.TrimSpace(w.Value)
	switch {
	case w.Op == OpCreateVGPU:
		return k.addVGPU(f, value, w.Target, k.groupFor(Device{}))
	case w.Op == OpRemoveVGPU:
		return k.removeVGPU(f, w.Target)
	case value == "0":
		return k.removeVGPU(f.pf, f.Address)
	default:
		return k.addVGPU(f.pf, f.Address, value, f.group)
	}
}

func (k *kernel) addVGPU(gpu *function, id, typeID string, group int) error {
	for _, kind := range vgpuTypes() {
		if kind.id == typeID && gpu.roomFor(kind) > 0 && gpu.vgpuIndex(id) < 0 {
			gpu.vgpus, k.announce = append(gpu.vgpus, vgpu{id, kind, group}), true
			return nil
		}
	}
	return syscall.EINVAL
}

func (k *kernel) removeVGPU(gpu *function, id string) error {
	i := gpu.vgpuIndex(id)
	if i >= 0 && k.groupHolder(gpu.vgpus[i].group) != nil {
		return syscall.EBUSY
	}
	if i >= 0 {
		gpu.vgpus, k.announce = slices.Delete(gpu.vgpus, i, i+1), true
	}
	return nil
}

func (k *kernel) renderVGPUs(t tree, f *function) {
	if !k.modules[vgpuModule] || f.NVIDIAGPU == nil || f.bound != nvidiaDriver {
		return
	}
	for _, v := range f.vgpus {
		t.device(groupFile(v.group))
	}
	for _, vf := range f.vfs {
		current, creatable := "0", []string{"ID    : vGPU Name"}
		for _, kind := range vgpuTypes() {
			if vf.carriesVGPU() {
				current = f.vgpus[0].kind.id
			} else if f.roomFor(kind) > 0 {
				creatable = append(creatable, kind.id+"   : "+kind.name)
			}
		}
		t.attribute(vf.path+"/nvidia/current_vgpu_type", current)
		t.attribute(vf.path+"/nvidia/creatable_vgpu_types", strings.Join(creatable, "\n"))
	}
	if f.SRIOV == nil {
		renderMediated(t, f)
	}
}

func renderMediated(t tree, f *function) {
	dirOf := func(kind vgpuType) string { return f.path + "/mdev_supported_types/nvidia-" + kind.id }
	for _, kind := range vgpuTypes() {
		t.attribute(dirOf(kind)+"/name", kind.name)
		t.attribute(dirOf(kind)+"/description", fmt.Sprint("num_heads=1, frl_config=60, max_instance=", kind.limit))
		t.attribute(dirOf(kind)+"/available_instances", f.roomFor(kind))
		t.file(dirOf(kind)+"/create", "")
		t.dir(dirOf(kind) + "/devices")
	}
	for _, v := range f.vgpus {
		dir, group := f.path+"/"+v.id, fmt.Sprint("sys/kernel/iommu_groups/", v.group)
		t.file(dir+"/remove", "")
		t.link(group+"/devices/"+v.id, dir)
		t.link(dir+"/iommu_group", group)
		t.link(dirOf(v.kind)+"/devices/"+v.id, dir)
		t.link("sys/bus/mdev/devices/"+v.id, dir)
	}
}
