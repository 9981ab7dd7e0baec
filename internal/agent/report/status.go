package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan"
)

// Status returns what an agent reports once it has acted on a plan. Its own problems come first.
func Status(inv *device.Inventory, p *plan.Plan, own ...v1alpha1.Problem) v1alpha1.DeviceNodeStatus {
	status := Hardware(inv, p.State)
	status.Policies, status.Overrides, status.Change, status.Labels = p.Policies, p.Overrides, p.Change, p.Labels

	status.QueuedChanges = p.Queued
	problems := slices.Concat(own, p.Problems, p.Pending)
	status.Problems = problems[:min(len(problems), v1alpha1.MaxProblems)]

	status.Warnings = p.Warnings[:min(len(p.Warnings), v1alpha1.MaxProblems)]
	status.Faults = p.Faults[:min(len(p.Faults), v1alpha1.MaxProblems)]
	status.Repairs = p.Repairs[:min(len(p.Repairs), v1alpha1.MaxRepairs)]

	status.Quarantined = quarantines(p.State)

	var counts []string
	for _, pool := range p.Pools {
		counted := count(pool, p.Faults)
		status.Pools = append(status.Pools, counted)
		if counted.Count+counted.Unhealthy > 0 {
			counts = append(counts, fmt.Sprintf("%s=%d", pool.ResourceName, counted.Count))
		}
	}
	status.Summary = strings.Join(counts, " ")
	return status
}

func quarantines(stored plan.State) []v1alpha1.Quarantine {
	var listed []v1alpha1.Quarantine
	for _, name := range slices.Sorted(maps.Keys(stored.Quarantines)) {
		q := stored.Quarantines[name]
		listed = append(listed, v1alpha1.Quarantine{Name: name, Device: q.Device, Unmatched: q.Unmatched})
	}
	return listed[:min(len(listed), v1alpha1.MaxQuarantines)]
}

func count(pool plan.Pool, faults []v1alpha1.DeviceFault) v1alpha1.PoolStatus {
	status := v1alpha1.PoolStatus{
		ResourceName: pool.ResourceName, API: pool.API, Passthrough: pool.Passthrough, Policies: pool.Policies, Unhealthy: int32(pool.Lost),
	}
	if pool.Mode.Passthrough() {
		status.Mode = pool.Mode
	}
	for _, unit := range pool.Units {
		whole := unit.Hardware.Kind == v1alpha1.KindNIC && unit.Parent == unit.Hardware.Address
		status.WholeNICs = status.WholeNICs || whole
		if unit.Unhealthy == "" {
			status.Count++
		} else {
			status.Unhealthy++
		}
	}
	if i := slices.IndexFunc(faults, func(f v1alpha1.DeviceFault) bool { return f.ResourceName == pool.ResourceName && !f.Degraded }); i >= 0 {
		status.Message = faults[i].Device + " is unhealthy: " + faults[i].Message
	}
	return status
}
