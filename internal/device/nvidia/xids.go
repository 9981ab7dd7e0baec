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

// recoveryOf returns the first action for an XID, by NVIDIA's catalogue of October 2025.
func recoveryOf(xid int) v1alpha1.Recovery {
	in := func(first, last int) bool { return first <= xid && xid <= last }
	is := func(codes ...int) bool { return slices.Contains(codes, xid) }
	switch {
	case is(14, 37, 38, 43, 44, 63, 66, 67, 92, 93, 121, 137, 141, 152, 153, 157, 160, 161), in(106, 108): // Nothing is to be done.
		return v1alpha1.RecoveryNone
	case is(8, 11, 13, 25, 31, 32, 60, 80, 88, 89, xidContainedECC, 139), // The application is to be restarted.
		in(39, 41), in(68, 72), in(75, 77), in(82, 86), in(96, 105), in(126, 135):
		return v1alpha1.RecoveryNone
	case is(45, xidRecoveryAction, 159), in(144, 150), in(162, 172): // Another XID tells, or the driver's recovery action.
		return v1alpha1.RecoveryNone
	case is(79, 151):
		return v1alpha1.RecoveryReboot
	case is(54, 78, 142): // A person must look.
		return v1alpha1.RecoveryReplace
	default:
		return v1alpha1.RecoveryReset
	}
}

// ignores reports whether an XID leaves a GPU healthy. The notice of a recovery action always does, since that
// action is read itself, and the notice would hide its cause.
func ignores(health v1alpha1.Health, code int) bool {
	if health.IgnoredXIDs == nil {
		return recoveryOf(code) == v1alpha1.RecoveryNone
	}
	return code == xidRecoveryAction || slices.Contains(health.IgnoredXIDs, int32(code))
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
	recovery := v1alpha1.StrongerRecovery(recoveryOf(xid.Code), v1alpha1.RecoveryReset)
	// An XID that has yet to be journalled does not give way to a lesser one.
	if v1alpha1.CompareRecoveries(in.faults[xid.Address].Recovery, recovery) > 0 {
		return true
	}
	in.faults = orEmpty(in.faults)
	in.faults[xid.Address] = device.Fault{
		Code: device.FaultXID, Number: xid.Code, DriverVersion: driver, Since: time.Now().UTC(), Recovery: recovery,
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
