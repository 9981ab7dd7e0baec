package advertise

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// reportFaults lists each fault once for a card and a pool. A fault that is being repaired shows how far its repair has come.
func (a *advertiser) reportFaults(f *device.Function, resource string, faults ...device.Fault) {
	job := a.repairs.Job(f.Ref().Device())
	for _, fault := range faults {
		reported := v1alpha1.DeviceFault{
			Device: f.Whole().String(), ResourceName: resource, Degraded: fault.Degraded,
			Code: fault.Code, Since: metav1.NewTime(fault.Since), Recovery: fault.Recovery, Message: fault.String() + ".",
		}
		switch inRepair := fault.NeedsRepair() || fault.Code == device.FaultCheckFailed; {
		case !inRepair || job == nil:
		case job.Phase == v1alpha1.RepairStopped:
			reported.Recovery, reported.Message = job.Remedy, reported.Message+" "+job.Message+"."
		default:
			reported.Recovery, reported.Message = job.Remedy, reported.Message+" Riser is repairing it; follow that with riser devices."
		}
		if reported.Recovery == v1alpha1.RecoveryReplace {
			reported.Serial = a.repairs.Records[f.Ref().Device()].Serial
		}
		if !slices.Contains(a.out.Faults, reported) {
			a.out.Faults = append(a.out.Faults, reported)
		}
		a.faulted.Insert(f.Ref().Device())
	}
}

// reportOtherFaults lists the faults that no unit has shown: those of GPUs that are gone or have no driver, and of devices outside the pools.
func (a *advertiser) reportOtherFaults(records map[string][]model.Fault) {
	for _, address := range slices.Sorted(maps.Keys(records)) {
		if fault := records[address][0]; fault.VanishedFrom != "" {
			a.pool(fault.VanishedFrom).Lost++
			a.reportFaults(&device.Function{Address: address}, fault.VanishedFrom, fault.Fault)
		}
	}
	for _, dev := range a.node.Inventory.Devices {
		if a.faulted.Has(dev.Address) {
			continue
		}
		var resource string
		if pools := a.repairs.Records[dev.Address].Pools; len(pools) > 0 && a.lists(pools[0]) {
			resource = pools[0].Resource
		}
		// A port without a cable, or a slow read, is no news on a device that nobody asks for.
		a.reportFaults(dev, resource, slices.DeleteFunc(slices.Concat(a.node.Health.Faults(dev), a.node.Health.Degradations(dev)), func(fault device.Fault) bool {
			return fault.Code == device.FaultUnresponsive || fault.Code == device.FaultQuarantined
		})...)
	}
}

// lists reports whether a policy still has units for a pool.
func (a *advertiser) lists(name model.PoolName) bool {
	return slices.ContainsFunc(a.out.Pools, func(pool model.Pool) bool {
		return pool.ResourceName == name.Resource && slices.Contains(pool.Policies, name.Policy)
	})
}

// offerForTests offers each GPU that awaits the admin's test under a name of its own. The journal keeps the GPU's offer in its pool.
func (a *advertiser) offerForTests() {
	for _, job := range a.schedule.Repairs {
		if job.Attempt.Stage != model.StageTest {
			continue
		}
		to := device.PoolAssignment{Policy: a.repairs.Records[job.Address].Pools[0].Policy, Resource: v1alpha1.TestResource(job.Address), Mode: v1alpha1.ModeContainer}
		a.credit(to.Resource, to.Policy)
		for _, f := range job.Affects {
			if f.GPU != nil && f.GPU.SharedOnly { // The next scan lifts that.
				continue
			}
			if unit, err := a.unit(f, to); err == nil && usable(f, to) && !a.disturbed(f) {
				pool := a.pool(to.Resource)
				unit.Unhealthy, pool.Mode = "", to.Mode
				pool.Units = append(pool.Units, unit)
			}
		}
	}
}

// disturbed reports whether a step, or another GPU's remedy, takes f in. A test would then fail through no fault of f's.
func (a *advertiser) disturbed(f *device.Function) bool {
	return a.schedule.Withdrawn.Has(f.Ref()) || slices.ContainsFunc(a.schedule.Repairs, func(job *model.RepairJob) bool {
		return !job.Checking() && slices.Contains(job.Affects, f)
	})
}
