package simhost

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"
)

// heatInterval is how often a throttled GPU shows the time that it has spent so.
const heatInterval = 10 * time.Second

func (h *Host) breakAMD(address string, fault Fault) error {
	usual, known := map[FaultKind]Cure{
		FaultECC: UntilReset, FaultRemapPending: UntilReset, FaultRemapFailed: UntilNever,
		FaultLost: UntilReboot, FaultNVLink: UntilReset, FaultThrottle: UntilReset,
	}[fault.Kind]
	switch {
	case fault.Kind == FaultXID:
		return fmt.Errorf("%s is AMD's, and only NVIDIA's GPUs report XIDs; try the fault %s: %w", address, FaultECC, errors.ErrUnsupported)
	case !known:
		return fmt.Errorf("an AMD GPU has no fault %q: %w", fault.Kind, errors.ErrUnsupported)
	}
	fault.Until = cmp.Or(fault.Until, usual)
	return h.editDevice(address, func(k *kernel, f *function) error {
		switch {
		case !f.onAMDGPU():
			return fmt.Errorf("it is not on amdgpu: %w", syscall.ENODEV)
		case fault.Kind == FaultNVLink && len(k.xgmiPeers(f)) == 0:
			return fmt.Errorf("it has no XGMI link to another GPU: %w", syscall.ENODEV)
		}
		if fault.Kind == FaultThrottle && !f.hasAMDFault(FaultThrottle) {
			f.amd.hot += heatInterval
			h.keepHot(address)
		}
		f.AMDGPU = f.AMDGPU.with(fault)
		if fault.Until == UntilNever {
			h.hardware.Devices = slices.Clone(h.hardware.Devices)
			if i := slices.IndexFunc(h.hardware.Devices, func(d Device) bool { return d.Address == address }); i >= 0 {
				h.hardware.Devices[i].AMDGPU = h.hardware.Devices[i].AMDGPU.with(fault)
			}
		}
		f.countErrors(fault)
		// An error sets off a recovery, which ends with a uevent. Nothing announces heat.
		k.announce = k.announce || fault.Kind != FaultThrottle
		return nil
	})
}

// with returns a copy of the GPU that has one more fault. Several machines may share the original.
func (gpu AMDGPU) with(fault Fault) *AMDGPU {
	gpu.faults = append(slices.Clip(gpu.faults), fault)
	return &gpu
}

func (f *function) hasAMDFault(kind FaultKind) bool {
	return f.AMDGPU != nil && slices.ContainsFunc(f.AMDGPU.faults, func(fault Fault) bool { return fault.Kind == kind })
}

// countErrors adds to the RAS counters what some faults cause each time that the GPU starts.
func (f *function) countErrors(faults ...Fault) {
	for _, fault := range faults {
		switch {
		case fault.Kind == FaultECC:
			f.amd.uncorrectable["umc"]++
		case fault.Kind == FaultNVLink && !f.isMI300():
			f.amd.uncorrectable["xgmi_wafl"]++
		}
	}
}

// isMI300 reports whether the GPU's metrics are those of an MI300, which give the state of each XGMI link.
func (f *function) isMI300() bool { return f.AMDGPU.XCCs > 1 }

// keepHot counts a GPU's throttled time for as long as it has that fault.
func (h *Host) keepHot(address string) {
	time.AfterFunc(heatInterval, func() {
		_ = h.update(func(k *kernel) error { // Nobody is there to be told, and the next update fails likewise.
			if f := k.functions[address]; !h.closed && f != nil && f.hasAMDFault(FaultThrottle) {
				f.amd.hot += heatInterval
				h.keepHot(address)
			}
			return nil
		})
	})
}

// xgmiPeers returns the other GPUs that are wired into a GPU's hive, on whichever driver, in the order of its ports.
func (k *kernel) xgmiPeers(f *function) []*function {
	return slices.DeleteFunc(k.sortedFunctions(), func(other *function) bool {
		return other == f || other.AMDGPU == nil || f.AMDGPU.Hive == 0 || other.AMDGPU.Hive != f.AMDGPU.Hive
	})
}

// xgmiLinkUp reports whether the link between two GPUs works. The fault of a link is on a GPU's first port, and shows at both ends.
func (k *kernel) xgmiLinkUp(a, b *function) bool {
	cuts := func(f, peer *function) bool {
		brokenPort := f.hasAMDFault(FaultNVLink) && k.xgmiPeers(f)[0] == peer
		return brokenPort || !f.onAMDGPU() || f.hasAMDFault(FaultLost)
	}
	return !cuts(a, b) && !cuts(b, a)
}
