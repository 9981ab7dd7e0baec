package agent

import (
	"log/slog"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/plan"
)

// logChanges logs the problems, faults and drivers by which a status differs from the one before.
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
	for _, driver := range now.Drivers {
		if !slices.ContainsFunc(before.Drivers, func(was v1alpha1.DriverStatus) bool {
			return was.Vendor == driver.Vendor && was.Ready == driver.Ready && was.Version == driver.Version
		}) {
			slog.Info("Driver changed", "vendor", driver.Vendor, "version", driver.Version, "ready", driver.Ready, "message", driver.Message)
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
	logOnlyIn := func(message string, pools, others []plan.Pool) {
		for _, pool := range pools {
			if only := devicesIn(pools, pool.ResourceName).Difference(devicesIn(others, pool.ResourceName)); len(only) > 0 {
				slog.Info(message, "resource", pool.ResourceName, "devices", sets.List(only))
			}
		}
	}
	logOnlyIn("Units withdrawn", before, now)
	logOnlyIn("Units offered", now, before)
}

func devicesIn(pools []plan.Pool, resource string) sets.Set[string] {
	devices := sets.New[string]()
	if i := slices.IndexFunc(pools, func(pool plan.Pool) bool { return pool.ResourceName == resource }); i >= 0 {
		for _, unit := range pools[i].Units {
			devices.Insert(unit.Device)
		}
	}
	return devices
}
