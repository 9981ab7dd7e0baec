package agent

import (
	"cmp"
	"log/slog"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/plan"
)

// logChanges logs the problems, faults, drivers and change by which a status differs from the one before.
func logChanges(before, now v1alpha1.DeviceNodeStatus, interim bool) {
	for _, problem := range now.Problems {
		loggedByStep := interim && problem.Reason.Progressing()
		if !loggedByStep && !slices.ContainsFunc(before.Problems, problem.Same) {
			slog.Info("Not ready", "reason", problem.Reason, "message", problem.Message)
		}
	}
	for _, fault := range faultsOnlyIn(before.Faults, now.Faults) {
		slog.Info("Fault ended", "device", fault.Device, "resource", fault.ResourceName, "code", fault.Code)
	}
	for _, fault := range faultsOnlyIn(now.Faults, before.Faults) {
		slog.Warn("Fault raised", "device", fault.Device, "resource", fault.ResourceName, "code", fault.Code, "recovery", fault.Recovery, "message", fault.Message)
	}
	logRepairs(before.Repairs, now.Repairs)
	switch was, is := cmp.Or(before.Change, &v1alpha1.Change{}), cmp.Or(now.Change, &v1alpha1.Change{}); {
	case was.Hash == is.Hash && was.Phase == is.Phase:
	case now.Change == nil:
		slog.Info("Change ended", "change", was.Hash)
	default:
		slog.Info("Change", "change", is.Hash, "reason", is.Reason, "phase", is.Phase, "policies", is.Policies, "message", is.Summary)
	}
	for _, driver := range now.Drivers {
		if !slices.ContainsFunc(before.Drivers, func(was v1alpha1.DriverStatus) bool {
			return was.Vendor == driver.Vendor && was.Ready == driver.Ready && was.Version == driver.Version
		}) {
			slog.Info("Driver changed", "vendor", driver.Vendor, "version", driver.Version, "ready", driver.Ready, "message", driver.Message)
		}
	}
}

func logRepairs(before, now []v1alpha1.DeviceRepairs) {
	last := map[string]*v1alpha1.CurrentRepair{}
	for _, repairs := range before {
		last[repairs.Device] = repairs.Current
	}
	for _, repairs := range now {
		switch was, is := last[repairs.Device], repairs.Current; {
		case is != nil && (was == nil || was.Phase != is.Phase || was.Attempt != is.Attempt):
			slog.Info("Repair", "device", repairs.Device, "cause", is.Cause, "phase", is.Phase, "message", is.Message)
		case is == nil && was != nil && len(repairs.History) > 0:
			past := repairs.History[len(repairs.History)-1]
			slog.Info("Repair ended", "device", repairs.Device, "outcome", past.Outcome, "remedy", past.Remedy)
		}
	}
}

func faultsOnlyIn(faults, others []v1alpha1.DeviceFault) []v1alpha1.DeviceFault {
	return slices.DeleteFunc(slices.Clone(faults), func(fault v1alpha1.DeviceFault) bool {
		return slices.ContainsFunc(others, func(other v1alpha1.DeviceFault) bool {
			return other.Device == fault.Device && other.ResourceName == fault.ResourceName && other.Code == fault.Code && other.Since.Equal(&fault.Since)
		})
	})
}

// logOffers logs the units that have left or joined each pool.
func logOffers(before, now []plan.Pool) {
	logOnlyIn := func(message string, pools []plan.Pool, others map[string]sets.Set[string]) {
		for resource, devices := range devicesByResource(pools) {
			if only := devices.Difference(others[resource]); len(only) > 0 {
				slog.Info(message, "resource", resource, "devices", sets.List(only))
			}
		}
	}
	logOnlyIn("Units withdrawn", before, devicesByResource(now))
	logOnlyIn("Units offered", now, devicesByResource(before))
}

func devicesByResource(pools []plan.Pool) map[string]sets.Set[string] {
	devices := map[string]sets.Set[string]{}
	for _, pool := range pools {
		devices[pool.ResourceName] = sets.New[string]()
		for _, unit := range pool.Units {
			devices[pool.ResourceName].Insert(unit.Device)
		}
	}
	return devices
}
