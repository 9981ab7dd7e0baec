package simhost

import (
	"fmt"
	"slices"
	"syscall"
)

// Fault is something that goes wrong with a device.
type Fault struct {
	Kind FaultKind
	// XID is the number of a FaultXID.
	XID int
	// Until is what ends the fault. Left out, it is what usually ends that kind.
	Until Cure
}

// FaultKind names a fault as `riser-lab fault` does.
type FaultKind string

// The kinds of fault. Those from FaultPCIeWidth on are of links, and the others need a GPU on its vendor's driver.
const (
	FaultXID          FaultKind = "xid"
	FaultECC          FaultKind = "ecc"
	FaultRemapPending FaultKind = "remap-pending"
	FaultRemapFailed  FaultKind = "remap-failed"
	FaultLost         FaultKind = "lost"
	FaultNVLink       FaultKind = "nvlink"
	FaultThrottle     FaultKind = "throttle"
	FaultPCIeWidth    FaultKind = "pcie-width"
	FaultPCIeErrors   FaultKind = "pcie-errors"
	FaultLinkFlap     FaultKind = "link-flap"
)

// Cure is the least that ends a fault. A GPU that gets less shows the fault again, or computes wrongly.
type Cure string

// The cures.
const (
	UntilReset  Cure = "reset"
	UntilReboot Cure = "reboot"
	UntilNever  Cure = "never"
)

// Break gives a device a fault.
func (h *Host) Break(address string, fault Fault) error {
	h.mu.Lock()
	i := slices.IndexFunc(h.hardware.Devices, func(d Device) bool { return d.Address == address })
	devices := slices.Clone(h.hardware.Devices)
	h.mu.Unlock()
	switch {
	case slices.Contains([]FaultKind{FaultPCIeWidth, FaultPCIeErrors, FaultLinkFlap}, fault.Kind):
		return h.breakLink(address, fault)
	case i >= 0 && devices[i].NVIDIAGPU != nil:
		return h.breakNVIDIA(address, fault)
	case i >= 0 && devices[i].AMDGPU != nil:
		return h.breakAMD(address, fault)
	default:
		return fmt.Errorf("the fault %s needs a GPU, and %s is none: %w", fault.Kind, address, syscall.ENODEV)
	}
}
