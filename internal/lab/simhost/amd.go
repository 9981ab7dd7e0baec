package simhost

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	amdgpuDriver = "amdgpu"
	kfdFile      = "/dev/kfd"
)

// The writes that partition an AMD GPU.
const (
	OpComputePartition Op = "current_compute_partition"
	OpMemoryPartition  Op = "current_memory_partition"
)

// AMDGPU describes a GPU that amdgpu drives.
type AMDGPU struct {
	// Name is its product_name, which a VF lacks.
	Name string
	// Hive is the same for GPUs that XGMI joins, and 0 for one that stands alone.
	Hive uint64
	// XCCs are its compute dies. With more than one it can be partitioned.
	XCCs         int
	ComputeUnits int
	GFXVersion   int
	MemoryGiB    int

	// faults are those that nothing has cured yet. A new driver cures none.
	faults []Fault
}

// AMDDriver describes the amdgpu that a machine has installed.
type AMDDriver struct {
	// Version is empty for the kernel's own driver.
	Version string
	// DottedPartitions names the partitions' platform devices amdgpu_xcp.N, and not amdgpu_xcp_N.
	DottedPartitions bool
	// FewMinors leaves DRM the 64 minors of Linux before 6.12, which is one too few for a console
	// and eight GPUs of eight partitions.
	FewMinors bool
	// LocksKFD is a driver without kgd2kfd_teardown_processes. Once it has let go of a GPU, no process
	// can open /dev/kfd until it is unloaded.
	LocksKFD bool
	// KeepsSpares is a still older driver, without amdgpu_xcp_drm_dev_free. It locks KFD too, and gives no
	// spare DRM device back until it is unloaded.
	KeepsSpares bool
}

func (d AMDDriver) locksKFD() bool { return d.LocksKFD || d.KeepsSpares }

// amdModule is the state of amdgpu while it is loaded.
type amdModule struct {
	version string
	// generation counts KFD's additions. As in Linux, a removal leaves it alone.
	generation int
	// kept are the spares of GPUs that have been unbound, under KeepsSpares.
	kept []int
	// kfdLocked is true once a driver that locks KFD has let go of a GPU.
	kfdLocked bool
}

// maxSpares is how many spare DRM devices amdgpu can have.
const maxSpares = 64

// spareNumbers returns the numbers of the spares that are taken.
func (k *kernel) spareNumbers() map[int]bool {
	numbers := map[int]bool{}
	for _, number := range k.amd.kept {
		numbers[number] = true
	}
	for _, f := range k.functions {
		for _, spare := range f.amd.spares {
			numbers[spare.number] = true
		}
	}
	return numbers
}

// lacksSpares reports whether amdgpu's probe of a function fails for want of spares.
func (k *kernel) lacksSpares(f *function) bool {
	return f.AMDGPU != nil && len(k.spareNumbers())+f.AMDGPU.XCCs-1 > maxSpares
}

// amdState is the state of an AMD GPU.
type amdState struct {
	compute, memory string
	// requested is the memory mode that the driver was asked for. When it lets go of the GPU it
	// hands that to the firmware, where it is pending until the driver comes back.
	requested, pending string
	// spares are the DRM devices for all partitions but the first. They exist in every mode.
	spares []spareDRM
	// uncorrectable counts errors by RAS block.
	uncorrectable map[string]int
	// reservedPages are the bad pages that a reset has taken out of use.
	reservedPages int
	// powerCap is in watts, and 0 while the GPU has its default. The driver sets it again after a reset.
	powerCap int
	// hot is how long heat has throttled it.
	hot time.Duration
}

type spareDRM struct{ number, minor int }

func (s spareDRM) files() []string {
	return []string{fmt.Sprint("/dev/dri/card", s.minor), fmt.Sprint("/dev/dri/renderD", 128+s.minor)}
}

func (f *function) onAMDGPU() bool { return f.AMDGPU != nil && f.bound == amdgpuDriver }

func (f *function) partitionFiles() []string {
	var files []string
	for _, spare := range f.amd.spares {
		files = append(files, spare.files()...)
	}
	return files
}

// computeModes returns those that the GPU's memory mode allows. The driver starts in the first.
func (f *function) computeModes() []string {
	switch f.amd.memory {
	case "NPS2":
		return []string{"DPX"}
	case "NPS4":
		return []string{"QPX", "CPX"}
	default:
		return []string{"SPX", "DPX", "QPX", "CPX"}
	}
}

func memoryModes() []string { return []string{"NPS1", "NPS2", "NPS4"} }

func (f *function) partitions() int {
	return map[string]int{"SPX": 1, "DPX": 2, "QPX": 4, "CPX": f.AMDGPU.XCCs}[f.amd.compute]
}

// hive returns the GPUs on amdgpu that XGMI joins to f, and f.
func (k *kernel) hive(f *function) []*function {
	return slices.DeleteFunc(k.sortedFunctions(), func(other *function) bool {
		return other != f && (!other.onAMDGPU() || f.AMDGPU.Hive == 0 || other.AMDGPU.Hive != f.AMDGPU.Hive)
	})
}

// attachAMD is amdgpu's probe.
func (k *kernel) attachAMD(f *function) {
	if !f.onAMDGPU() {
		return
	}
	f.amd = amdState{memory: cmp.Or(f.amd.pending, f.amd.memory, "NPS1"), uncorrectable: map[string]int{}, reservedPages: f.amd.reservedPages}
	f.countErrors(f.AMDGPU.faults...)
	f.amd.compute = f.computeModes()[0]
	k.amd.generation++
	numbers := k.spareNumbers()
	for range f.AMDGPU.XCCs - 1 {
		spare := spareDRM{lowestFree(numbers, 0), k.freeMinor("drm")}
		if spare.minor >= 64 && k.hardware.AMDDriver.FewMinors {
			return
		}
		numbers[spare.number] = true
		f.amd.spares = append(f.amd.spares, spare)
	}
}

// detachAMD is amdgpu's remove, which passes a request for a memory mode to the whole hive's firmware.
func (k *kernel) detachAMD(f *function) {
	if requested := f.amd.requested; requested != "" {
		for _, member := range k.hive(f) {
			member.amd.requested, member.amd.pending = "", requested
		}
	}
	if k.hardware.AMDDriver.KeepsSpares {
		for _, spare := range f.amd.spares {
			k.amd.kept = append(k.amd.kept, spare.number)
		}
	}
	f.amd.spares = nil
}

// setPartition is a write to current_compute_partition or current_memory_partition.
func (k *kernel) setPartition(f *function, op Op, value string) error {
	mode := strings.ToUpper(strings.TrimSpace(value))
	switch {
	case !f.onAMDGPU() || f.AMDGPU.XCCs == 1:
		return syscall.ENODEV
	case op == OpMemoryPartition && slices.Contains(memoryModes(), mode):
		if mode != f.amd.memory {
			for _, member := range k.hive(f) {
				member.amd.requested = mode
			}
		}
		return nil
	case op == OpMemoryPartition || !slices.Contains(f.computeModes(), mode):
		return syscall.EINVAL
	case mode == f.amd.compute:
		return nil
	case len(k.holders(f)) > 0:
		return syscall.EBUSY
	default:
		f.amd.compute = mode
		k.amd.generation++
		return nil
	}
}

// loadAMDGPU loads the module, which takes every GPU that is free.
func (k *kernel) loadAMDGPU(version string) error {
	k.amd = amdModule{version: version}
	k.drivers[amdgpuDriver], k.modules[amdgpuDriver], k.announce = true, true, true
	for _, f := range k.sortedFunctions() {
		if f.AMDGPU != nil && !f.locked {
			if err := k.probe(f); err != nil {
				return err
			}
		}
	}
	return nil
}

// kfdUsers returns the processes that have /dev/kfd open. Every amdgpu stops their queues when it lets go
// of any GPU, and does not start them again.
func (k *kernel) kfdUsers() []*Process {
	return slices.DeleteFunc(slices.Clone(k.processes), func(p *Process) bool { return !slices.Contains(p.files, kfdFile) })
}

func (k *kernel) unloadAMDGPU() error {
	gpus := slices.DeleteFunc(k.sortedFunctions(), func(f *function) bool { return !f.onAMDGPU() })
	if slices.ContainsFunc(gpus, func(f *function) bool { return len(k.holders(f)) > 0 }) || len(k.kfdUsers()) > 0 {
		return fmt.Errorf("module amdgpu is in use: %w", syscall.EBUSY)
	}
	for _, f := range gpus {
		if err := k.detach(f); err != nil {
			return err
		}
	}
	delete(k.drivers, amdgpuDriver)
	delete(k.modules, amdgpuDriver)
	k.amd, k.announce = amdModule{version: k.hardware.AMDDriver.Version}, true
	return nil
}
