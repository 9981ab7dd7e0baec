package simhost

import (
	"fmt"
	"path"
	"strconv"
	"strings"
)

const (
	kfdDir = "sys/devices/virtual/kfd/kfd"
	// kfdGeneration changes only once the rest of the topology has.
	kfdGeneration = kfdDir + "/topology/generation_id"
)

// renderAMD adds what amdgpu shows: KFD's topology without its caches and links, and the GPUs' attributes.
func (k *kernel) renderAMD(t tree, functions []*function) {
	if !k.modules[amdgpuDriver] {
		return
	}
	if k.amd.version != "" {
		t.attribute("sys/module/amdgpu/version", k.amd.version)
		t.attribute("sys/module/amdgpu/taint", "OE")
	}
	t.attribute("sys/module/amdgpu/srcversion", "5F1C0DE2A7B94E6D8C3A1B0")
	t.link("sys/module/amdgpu/drivers/pci:amdgpu", "sys/bus/pci/drivers/amdgpu")
	t.device(kfdFile)
	t.link("sys/class/kfd/kfd", kfdDir)
	t.attribute(kfdGeneration, 1+k.amd.generation)
	t.file(kfdDir+"/topology/nodes/0/properties", "cpu_cores_count 96\nsimd_count 0\nlocation_id 0\ndomain 0\ndrm_render_minor 0\n")
	symbols := "ffffffffc0d4e2f0 t kgd2kfd_suspend\t[amdgpu]\nffffffffc0a1b010 T amdgpu_xcp_drm_dev_alloc\t[amdxcp]\n"
	if !k.hardware.AMDDriver.locksKFD() {
		symbols += "ffffffffc0d4f8c0 t kgd2kfd_teardown_processes\t[amdgpu]\n"
	}
	if !k.hardware.AMDDriver.KeepsSpares {
		symbols += "ffffffffc0a1b1a0 T amdgpu_xcp_drm_dev_free\t[amdxcp]\n"
	}
	t.file("proc/kallsyms", symbols)
	for _, number := range k.amd.kept {
		t.dir(k.spareDir(number))
	}

	node := 1
	for _, f := range functions {
		if !f.onAMDGPU() {
			continue
		}
		renderAMDAttributes(t, f)
		k.renderAMDHealth(t, f)
		minors := []int{f.minors["drm"]}
		for _, spare := range f.amd.spares {
			k.renderSpare(t, spare)
			minors = append(minors, spare.minor)
		}
		if f.hasAMDFault(FaultLost) {
			continue
		}
		for index, minor := range minors[:min(len(minors), f.partitions())] {
			renderKFDNode(t, fmt.Sprint(kfdDir, "/topology/nodes/", node), f, index, minor)
			node++
		}
	}
}

func renderAMDAttributes(t tree, f *function) {
	if f.AMDGPU.Name != "" {
		t.attribute(f.path+"/product_name", f.AMDGPU.Name)
	}
	t.attribute(f.path+"/mem_info_vram_total", f.AMDGPU.MemoryGiB<<30)
	t.attribute(f.path+"/mem_info_vram_used", 256<<20)
	t.attribute(f.path+"/gpu_busy_percent", 50)
	t.attribute(f.path+"/hwmon/hwmon0/temp2_input", 44_000)
	t.attribute(f.path+"/hwmon/hwmon0/power1_input", 136_000_000)
	renderPowerCap(t, f)
	if f.AMDGPU.XCCs > 1 {
		t.attribute(f.path+"/current_compute_partition", f.amd.compute)
		t.attribute(f.path+"/current_memory_partition", f.amd.memory)
		t.attribute(f.path+"/available_compute_partition", strings.Join(f.computeModes(), ", "))
		t.attribute(f.path+"/available_memory_partition", strings.Join(memoryModes(), ", "))
	}
}

func (k *kernel) spareDir(number int) string {
	if k.hardware.AMDDriver.DottedPartitions {
		return fmt.Sprint("sys/devices/platform/amdgpu_xcp.", number)
	}
	return fmt.Sprint("sys/devices/platform/amdgpu_xcp_", number)
}

func (k *kernel) renderSpare(t tree, spare spareDRM) {
	for _, file := range spare.files() {
		t.device(file)
		t.dir(k.spareDir(spare.number) + "/drm/" + path.Base(file))
	}
}

func renderKFDNode(t tree, dir string, f *function, index, minor int) {
	var domain, bus, slot, function int
	_, _ = fmt.Sscanf(f.Address, "%x:%x:%x.%x", &domain, &bus, &slot, &function) // The address was checked when the card was plugged in.
	id, _ := strconv.ParseUint(f.ID, 16, 16)
	gpu, parts := f.AMDGPU, f.partitions()
	t.file(dir+"/properties", fmt.Sprintf(
		"cpu_cores_count 0\nsimd_count %d\nsimd_per_cu 4\ngfx_target_version %d\nvendor_id 4098\ndevice_id %d\n"+
			"location_id %d\ndomain %d\ndrm_render_minor %d\nhive_id %d\nnum_xcc %d\n",
		4*gpu.ComputeUnits/parts, gpu.GFXVersion, id, bus<<8|slot<<3|function|index, domain, 128+minor, gpu.Hive, gpu.XCCs/parts))
	t.file(dir+"/mem_banks/0/properties", fmt.Sprintf("heap_type 1\nsize_in_bytes %d\n", gpu.MemoryGiB<<30/parts))
}
