package journal

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/mig"
	"riser.io/riser/internal/plan"
	"riser.io/riser/internal/plan/model"
)

// version1 holds the fields of version 1 that later versions store in another shape.
type version1 struct {
	Memory struct {
		Faults map[string]version1Fault
		// Change has the fields of an operation, but for the reason and the phase.
		Change *struct {
			plan.Operation
			Begun bool
		}
		Reboot struct{ BootID string }
	}
}

// UnmarshalJSON reads a journal of any version up to the present one.
func (f *file) UnmarshalJSON(data []byte) error {
	type fields file // The same, without this method.
	if err := json.Unmarshal(data, (*fields)(f)); err != nil {
		return err
	}
	if f.Version < 4 {
		nameComputeInstances(f.State.Originals)
	}
	if f.Version > 1 {
		return nil
	}
	var old version1
	if err := json.Unmarshal(data, &old); err != nil {
		return err
	}
	f.State.Faults, f.State.Drivers = map[string][]plan.Fault{}, map[v1alpha1.Vendor]string{}
	for address, fault := range old.Memory.Faults {
		f.State.Faults[address] = []plan.Fault{{Fault: fault.migrate(), BootID: fault.BootID, Cleared: fault.Cleared, VanishedFrom: fault.VanishedFrom}}
	}
	// Version 1 records a driver as a function that is named after the vendor.
	for ref, original := range f.State.Originals {
		if saved, isDriver := original.Settings["driverConfig"]; isDriver {
			f.State.Drivers[v1alpha1.Vendor(ref)] = saved.Policy
			delete(f.State.Originals, ref)
		}
	}
	if change := old.Memory.Change; change != nil {
		op := change.Operation
		op.Reason, op.RebootedFrom = model.ReasonFor(op.Targets), old.Memory.Reboot.BootID
		if change.Begun {
			op.Phase = v1alpha1.ChangeDraining // The first plan finds the true phase.
		}
		f.State.Operations = []plan.Operation{op}
	}
	return nil
}

// nameComputeInstances rewrites each MIG layout that was found with a split GPU instance. Before version 4, the
// layout names that instance, and not its compute instances, so Restore would never see it reached.
func nameComputeInstances(originals map[device.Ref]plan.Original) {
	for _, original := range originals {
		for setting, saved := range original.Settings {
			if saved.Parts == nil || !slices.ContainsFunc(saved.Parts.MIG, func(i mig.Instance) bool { return i.Split && len(i.Computes) > 0 }) {
				continue
			}
			var profiles []string
			for _, instance := range saved.Parts.MIG {
				profiles = append(profiles, instance.SliceProfiles()...)
			}
			slices.Sort(profiles)
			saved.Value = strings.Join(profiles, ",")
			original.Settings[setting] = saved
		}
	}
}

// version1Fault has a fault's data packed into the words of Key, and its detail into Message.
type version1Fault struct {
	Key, Message, BootID, VanishedFrom string
	Cleared                            bool
}

var (
	version1XID    = regexp.MustCompile(`^xid (\d+) "(.*)" (\d+) (true|false)$`)
	version1Counts = regexp.MustCompile(`[ =](\d+)\b`)
	version1Advice = regexp.MustCompile(`\. (See the kernel's log|Reboot the node)[^.]*$`)
)

func (old version1Fault) migrate() device.Fault {
	if xid := version1XID.FindStringSubmatch(old.Key); xid != nil {
		// The pattern admits only digits.
		number, _ := strconv.Atoi(xid[1])
		nanoseconds, _ := strconv.ParseInt(xid[3], 10, 64)
		return device.Fault{
			Code: device.FaultXID, Number: number, DriverVersion: xid[2], Since: time.Unix(0, nanoseconds).UTC(),
			Acknowledged: xid[4] == "true", Recovery: v1alpha1.RecoveryReset,
		}
	}
	var count uint64
	for _, match := range version1Counts.FindAllStringSubmatch(old.Key, -1) {
		n, _ := strconv.ParseUint(match[1], 10, 64)
		count += n
	}
	_, cause, _ := strings.Cut(old.Message[:max(0, strings.LastIndex(old.Message, ")"))], "(")
	switch kind, rest, _ := strings.Cut(old.Key, " "); kind {
	case "":
		return device.Fault{Code: device.FaultOffBus, Recovery: v1alpha1.RecoveryReboot}
	case "ecc":
		return device.Fault{Code: device.FaultECC, Count: count, Recovery: v1alpha1.RecoveryReset}
	case "ras":
		return device.Fault{Code: device.FaultRAS, Detail: rest, Count: count, Recovery: v1alpha1.RecoveryReboot}
	case "recovery":
		return device.Fault{Code: device.FaultRecoveryAction, Action: rest, Recovery: v1alpha1.RecoveryReset}
	case "fabric":
		return device.Fault{Code: device.FaultFabric, Detail: cause, Recovery: v1alpha1.RecoveryNone}
	case "cdi":
		return device.Fault{Code: device.FaultDriverFiles, Detail: cause, Recovery: v1alpha1.RecoveryNone}
	case "lost":
		since, _ := time.Parse(time.RFC3339Nano, rest) // Not every key has a time.
		return device.Fault{Code: device.FaultLost, Detail: version1Advice.ReplaceAllString(old.Message, ""), Since: since, Recovery: v1alpha1.RecoveryReboot}
	default:
		return device.Fault{Code: "Unknown", Detail: old.Message, Recovery: v1alpha1.RecoveryNone}
	}
}
