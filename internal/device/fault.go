package device

import (
	"fmt"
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

// The codes of faults that Riser finds by itself.
const (
	FaultUnresponsive v1alpha1.FaultCode = "Unresponsive"
	FaultOffBus       v1alpha1.FaultCode = "OffBus"
	FaultNoCarrier    v1alpha1.FaultCode = "NoCarrier"
	FaultPortDown     v1alpha1.FaultCode = "PortDown"
	FaultQuarantined  v1alpha1.FaultCode = "Quarantined"
)

// Fault is one reason not to allocate a device. The journal stores it.
type Fault struct {
	Code v1alpha1.FaultCode `json:"code"`
	// Detail is text for the message, and is never compared or parsed.
	Detail string `json:"detail,omitempty"`
	// Since is when the fault began. A vendor sets it only for an event, and the planner for the rest.
	Since    time.Time         `json:"since,omitzero"`
	Recovery v1alpha1.Recovery `json:"recovery"`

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

// FromDriver reports whether a vendor has reported the fault. An admin can clear only such a fault.
func (f Fault) FromDriver() bool {
	return f.Code != FaultUnresponsive && f.Code != FaultOffBus && f.Code != FaultNoCarrier && f.Code != FaultPortDown && f.Code != FaultQuarantined
}

// String gives the cause and the way out, as a phrase about the device without a full stop.
func (f Fault) String() string {
	const reset, reboot = "Reset it, or reboot the node", "Reboot the node, and if that does not help, check the hardware"
	switch f.Code {
	case FaultXID:
		return fmt.Sprintf("it reported XID %d. %s", f.Number, reset)
	case FaultECC:
		return fmt.Sprintf("its count of uncorrectable ECC errors is %d. %s", f.Count, reset)
	case FaultRAS:
		return "it counted uncorrectable errors (" + f.Detail + "). Reboot the node, and if they come back, replace the GPU"
	case FaultRecoveryAction:
		return "its driver asks for the recovery action " + f.Action + ". " + reset
	case FaultFabric:
		return "it could not register with Fabric Manager (" + f.Detail + "). See that service's log"
	case FaultLost:
		return f.Detail + ". See the kernel's log. " + reboot
	case FaultDriverFiles:
		return "its files for containers cannot be listed (" + f.Detail + "). Check the driver's installation"
	case FaultOffBus:
		return "it is gone from the PCI bus. " + reboot
	case FaultNoCarrier:
		return "its port " + f.Detail + " has no carrier. Check the cable and the switch, or set linkHealth: false in the pool"
	case FaultPortDown:
		return "its port " + f.Detail + " is set down. Set it up on the host, or set sriov.numVFs or linkHealth: false in the pool"
	case FaultQuarantined:
		return "it is quarantined. To put it back, annotate the DeviceNode with " + v1alpha1.AnnotationRelease + "=" + f.Detail
	default: // The Detail of any other code is the whole phrase.
		return f.Detail
	}
}
