package nvidia

import (
	"maps"
	"slices"
	"sync"
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia/nvml"
)

const (
	// xidContainedECC is a memory error that the GPU has kept to one application.
	xidContainedECC = 94
	// xidRecoveryAction follows another XID, and says only that the recovery action has changed.
	xidRecoveryAction = 154
)

// ignores reports whether an XID leaves a GPU healthy. The default list has the XIDs that an application
// causes and its restart mends, and the XID that would hide a fault's cause.
func ignores(health v1alpha1.Health, code int) bool {
	if health.IgnoredXIDs == nil {
		return slices.Contains([]int{13, 31, 43, 45, 68, xidContainedECC, xidRecoveryAction}, code)
	}
	return slices.Contains(health.IgnoredXIDs, int32(code))
}

// xidInbox holds XIDs from when they arrive until the agent has journalled them. Unlike other
// faults, an XID cannot be read off the GPU again.
type xidInbox struct {
	mu     sync.Mutex
	health v1alpha1.Health
	// faults has each GPU's latest, and contained the GPUs that have reported an ignored memory error.
	faults    map[string]device.Fault
	contained []string
}

// receive takes an XID from the driver of a version, and reports whether it bears on the GPU's health.
func (in *xidInbox) receive(xid nvml.XID, driver string) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if ignores(in.health, xid.Code) {
		if xid.Code == xidContainedECC && !slices.Contains(in.contained, xid.Address) {
			in.contained = append(in.contained, xid.Address)
		}
		return xid.Code == xidContainedECC
	}
	in.faults = orEmpty(in.faults)
	in.faults[xid.Address] = device.Fault{
		Code: device.FaultXID, Number: xid.Code, DriverVersion: driver, Since: time.Now().UTC(), Recovery: v1alpha1.RecoveryReset,
	}
	return true
}

// follow sets which XIDs are ignored from now on.
func (in *xidInbox) follow(health v1alpha1.Health) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.health = health
}

// open returns each GPU's latest XID fault, whether journalled or not, under the driver of a version.
func (in *xidInbox) open(health v1alpha1.Health, known map[string][]device.Fault, driver string) map[string]device.Fault {
	in.mu.Lock()
	defer in.mu.Unlock()
	faults := map[string]device.Fault{}
	for address, journalled := range known {
		if i := slices.IndexFunc(journalled, isXID); i >= 0 {
			faults[address] = journalled[i]
			if in.faults[address].Continues(journalled[i]) {
				delete(in.faults, address)
			}
		}
	}
	over := func(_ string, f device.Fault) bool {
		return f.DriverVersion != driver || ignores(health, f.Number)
	}
	maps.DeleteFunc(in.faults, over)
	maps.DeleteFunc(faults, over)
	maps.Copy(faults, in.faults)
	return faults
}

func isXID(fault device.Fault) bool { return fault.Code == device.FaultXID }

// takeContained returns the GPUs that have reported an ignored memory error since the last call.
func (in *xidInbox) takeContained() []string {
	in.mu.Lock()
	defer in.mu.Unlock()
	contained := in.contained
	in.contained = nil
	return contained
}
