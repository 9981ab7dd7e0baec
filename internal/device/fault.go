package device

import (
	"fmt"
	"slices"
	"time"

	"riser.io/riser/api/v1alpha1"
)

// The codes of faults that a GPU's driver reports. A vendor may declare more.
const (
	FaultXID            v1alpha1.FaultCode = "XID"
	FaultECC            v1alpha1.FaultCode = "ECC"
	FaultRAS            v1alpha1.FaultCode = "RAS"
	FaultRecoveryAction v1alpha1.FaultCode = "RecoveryAction"
	FaultFabric         v1alpha1.FaultCode = "Fabric"
	FaultLost           v1alpha1.FaultCode = "Lost"
	FaultDriverFiles    v1alpha1.FaultCode = "DriverFiles"
)

// The codes of faults of a PCI Express link, and of a NIC's port. Each ends once the link is steady.
const (
	FaultPCIeErrors v1alpha1.FaultCode = "PCIeErrors"
	FaultPCIeWidth  v1alpha1.FaultCode = "PCIeWidth"
	FaultLinkFlap   v1alpha1.FaultCode = "LinkFlap"
	FaultPortErrors v1alpha1.FaultCode = "PortErrors"
)

// The codes of the other faults that Riser finds by itself.
const (
	FaultUnresponsive v1alpha1.FaultCode = "Unresponsive"
	FaultOffBus       v1alpha1.FaultCode = "OffBus"
	FaultNoCarrier    v1alpha1.FaultCode = "NoCarrier"
	FaultPortDown     v1alpha1.FaultCode = "PortDown"
	FaultQuarantined  v1alpha1.FaultCode = "Quarantined"
	FaultCheckFailed  v1alpha1.FaultCode = "CheckFailed"
)

// Fault is one thing that is wrong with a device. The journal stores it.
type Fault struct {
	Code v1alpha1.FaultCode `json:"code"`
	// Detail is text for the message, and is never compared or parsed.
	Detail string `json:"detail,omitempty"`
	// Since is when the fault began. A vendor sets it only for an event, and the planner for the rest.
	Since time.Time `json:"since,omitzero"`
	// Recovery is None for a fault that ends when it is no longer seen. Any other fault counts until the device has passed a check.
	Recovery v1alpha1.Recovery `json:"recovery"`
	// Degraded is true if the device still works, and is only to be allocated last. Recovery is then None.
	Degraded bool `json:"degraded,omitempty"`

	// Number is the driver's number for an error event, and DriverVersion the version that reported the event.
	Number        int    `json:"number,omitempty"`
	DriverVersion string `json:"driverVersion,omitempty"`
	// Acknowledged is true once the driver has asked for a reset or a reboot after the event. Only
	// then does the end of that request mean that the GPU has recovered.
	Acknowledged bool `json:"acknowledged,omitempty"`
	// Count is how many uncorrectable errors the device has counted.
	Count uint64 `json:"count,omitempty"`
	// Action is the driver's name for the recovery that it asks for.
	Action string `json:"action,omitempty"`
}

// Continues reports whether f is an earlier fault seen again. A higher count or a later event is a new fault.
func (f Fault) Continues(earlier Fault) bool {
	sameEvent := f.Since.IsZero() || f.Since.Equal(earlier.Since)
	return sameEvent && f.Code == earlier.Code && f.Number == earlier.Number && f.Count == earlier.Count && f.Action == earlier.Action
}

// NeedsRepair reports whether the fault counts until the device has passed a check.
func (f Fault) NeedsRepair() bool {
	return v1alpha1.CompareRecoveries(f.Recovery, v1alpha1.RecoveryNone) > 0
}

// Historic reports whether the fault tells of an event or a count. A driver may go on reporting such a
// fault after the device has recovered, while any other fault describes the device as it is now.
func (f Fault) Historic() bool { return f.Number > 0 || f.Count > 0 }

// OfPort reports whether the fault is of a NIC's connection to its switch, which a pool can ignore.
func (f Fault) OfPort() bool {
	return slices.Contains([]v1alpha1.FaultCode{FaultNoCarrier, FaultPortDown, FaultLinkFlap, FaultPortErrors}, f.Code)
}

// OfLink reports whether the fault is of a port, or of a PCI Express link.
func (f Fault) OfLink() bool {
	return f.OfPort() || f.Code == FaultPCIeErrors || f.Code == FaultPCIeWidth
}

// Unsteady reports whether the fault is of a link that has had errors, or has gone up and down.
func (f Fault) Unsteady() bool {
	return f.OfLink() && !f.Degraded && f.Code != FaultNoCarrier && f.Code != FaultPortDown
}

// FromDriver reports whether a vendor has reported the fault.
func (f Fault) FromDriver() bool {
	return !f.OfLink() && !slices.Contains([]v1alpha1.FaultCode{FaultUnresponsive, FaultOffBus, FaultQuarantined, FaultCheckFailed}, f.Code)
}

// String gives the cause, as a phrase about the device without a full stop. For a fault that needs no repair
// it also gives the way out. The way out of any other depends on how its repair stands.
func (f Fault) String() string {
	switch f.Code {
	case FaultXID:
		return fmt.Sprintf("it reported XID %d", f.Number)
	case FaultECC:
		return fmt.Sprintf("its count of uncorrectable ECC errors is %d", f.Count)
	case FaultRAS:
		return "it counted uncorrectable errors (" + f.Detail + ")"
	case FaultRecoveryAction:
		return "its driver asks for the recovery action " + f.Action
	case FaultFabric:
		return "it could not register with Fabric Manager (" + f.Detail + "). See that service's log"
	case FaultDriverFiles:
		return "its files for containers cannot be listed (" + f.Detail + "). Check the driver's installation"
	case FaultOffBus:
		return "it is gone from the PCI bus"
	case FaultCheckFailed:
		return "it failed its check (" + f.Detail + ")"
	case FaultNoCarrier:
		return "its port " + f.Detail + " has no carrier. Check the cable and the switch, or set linkHealth: false in the pool"
	case FaultPortDown:
		return "its port " + f.Detail + " is set down. Set it up on the host, or set sriov.numVFs or linkHealth: false in the pool"
	case FaultQuarantined:
		return "it is quarantined. To put it back, run riser release for " + f.Detail
	default: // The Detail of any other code is the whole phrase.
		return f.Detail
	}
}
