// Package health decides which faults count against each device, and keeps the record of faults and quarantines.
package health

import (
	"cmp"
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// Report implements model.Health.
type Report struct {
	in model.Input
	// Quarantines are to be journalled, and quarantined are the names and addresses that they keep out of service.
	Quarantines map[string]model.Quarantine
	quarantined []string
}

// Assess returns the health of a node's devices.
func Assess(in model.Input) *Report {
	r := &Report{in: in}
	r.Quarantines, r.quarantined = quarantines(in)
	return r
}

// Records returns every fault for the journal, so that a restart of the agent neither heals a GPU nor moves a fault's time.
func (r *Report) Records(n *model.Node, w *model.Wanted) map[string][]model.Fault {
	records := map[string][]model.Fault{}
	for _, f := range n.Inventory.Functions() {
		for _, fault := range slices.Concat(r.ownFaults(f), carrierFault(f)) {
			records[f.Address] = append(records[f.Address], r.record(f, fault))
		}
	}
	// A GPU that was on offer and is gone from the PCI bus counts against its pool. That ends when the
	// GPU is back or cleared, or when its pool goes.
	for address, resource := range lastPools(n) {
		gone := &device.Function{Address: address}
		wanted := slices.ContainsFunc(w.Entries, func(e *model.Entry) bool { return e.ResourceName == resource })
		if n.ByAddress[address] == nil && wanted && !listed(n.Spec.Cleared, gone) {
			record := r.record(gone, device.Fault{Code: device.FaultOffBus, Recovery: v1alpha1.RecoveryReboot})
			record.VanishedFrom = resource
			records[address] = []model.Fault{record}
		}
	}
	return records
}

// lastPools returns, by address, the pool that each GPU was last offered in during this boot, or had when it failed.
func lastPools(n *model.Node) map[string]string {
	pools := map[string]string{}
	for address, record := range n.State.Devices {
		if len(record.Faults()) > 0 && len(record.Pools) > 0 {
			pools[address] = record.Pools[0].Resource
		}
	}
	for _, key := range slices.Sorted(maps.Keys(n.State.Offers)) {
		if offer := n.State.Offers[key]; offer.OfGPUIn(n.Inventory.BootID) {
			pools[offer.Ref.Device()] = offer.Assignment.Resource
		}
	}
	for address, faults := range n.State.Faults {
		for _, fault := range faults {
			if fault.Code == device.FaultOffBus && fault.BootID == n.Inventory.BootID {
				pools[address] = fault.VanishedFrom
			}
		}
	}
	return pools
}

// record gives a fault of f the time at which it was first seen, and says whether it is cleared.
func (r *Report) record(f *device.Function, fault device.Fault) model.Fault {
	var before model.Fault
	journalled, boot := r.in.State.Faults[f.Address], r.in.Inventory.BootID
	if i := slices.IndexFunc(journalled, func(earlier model.Fault) bool { return fault.Continues(earlier.Fault) }); i >= 0 {
		before = journalled[i]
	}
	fault.Since = cmp.Or(fault.Since, before.Since, r.in.Now)
	wasCleared := before.Cleared && before.BootID == boot
	clearing := fault.FromDriver() && !model.IsLost(f) && slices.ContainsFunc(r.in.Spec.Cleared, f.OrPartIsNamed)
	return model.Fault{Fault: fault, BootID: boot, Cleared: wasCleared || clearing}
}

// listed reports whether an admin's list names f, by address or by ID.
func listed(names []string, f *device.Function) bool { return slices.ContainsFunc(names, f.IsNamed) }

// ownFaults returns the faults of f itself, cleared or not, but for a missing carrier.
func (r *Report) ownFaults(f *device.Function) (faults []device.Fault) {
	if i := slices.IndexFunc(r.quarantined, f.IsNamed); i >= 0 {
		faults = append(faults, device.Fault{Code: device.FaultQuarantined, Detail: r.quarantined[i], Recovery: v1alpha1.RecoveryNone})
	}
	faults = slices.Concat(faults, f.Faults, f.LinkFaults)
	if f.ReadError != "" && !f.IsSlice() { // A slice's read error is its GPU's.
		faults = append(faults, device.Fault{Code: device.FaultUnresponsive, Detail: f.ReadError, Recovery: v1alpha1.RecoveryNone})
	}
	return faults
}

func carrierFault(port *device.Function) []device.Fault {
	code := device.FaultNoCarrier
	// A whole NIC is its pod's to set up, but on most cards VFs carry nothing while their port is down.
	if port.NumVFs() > 0 && port.VFsFollowInterface() && port.Net.LinkUp != nil && !*port.Net.LinkUp {
		code = device.FaultPortDown
	} else if !port.Net.NoCarrier {
		return nil
	}
	if len(port.Net.Interfaces) == 0 {
		return nil
	}
	return []device.Fault{{Code: code, Detail: port.Net.Interfaces[0], Recovery: v1alpha1.RecoveryNone}}
}

// Observed returns the faults that f itself shows now, but for those that are cleared.
func (r *Report) Observed(f *device.Function) (faults []device.Fault) {
	for _, fault := range r.ownFaults(f) {
		if record := r.record(f, fault); !record.Cleared {
			faults = append(faults, record.Fault)
		}
	}
	return faults
}

// all returns what f shows, what its repair has kept, and the same of its card.
func (r *Report) all(f *device.Function) []device.Fault {
	faults := r.Observed(f)
	for _, kept := range r.in.State.Devices[f.Address].Faults() {
		if !slices.ContainsFunc(faults, func(shown device.Fault) bool { return shown.Code == kept.Code && shown.Number == kept.Number }) {
			faults = append(faults, kept)
		}
	}
	// A VF that can be read keeps working while its card cannot be.
	sharesCardsFaults := f.Parent != nil && f.Parent.ReadError == ""
	if sharesCardsFaults || f.IsSlice() {
		faults = append(faults, r.all(f.Parent)...)
	}
	return faults
}

// Faults implements model.Health.
func (r *Report) Faults(f *device.Function) []device.Fault {
	return slices.DeleteFunc(r.all(f), func(fault device.Fault) bool { return fault.Degraded })
}

// Degradations implements model.Health.
func (r *Report) Degradations(f *device.Function) []device.Fault {
	return slices.DeleteFunc(r.all(f), func(fault device.Fault) bool { return !fault.Degraded })
}

// UnitFaults implements model.Health. A port's faults count unless the unit's pool ignores the link.
func (r *Report) UnitFaults(f *device.Function, to device.PoolAssignment) []device.Fault {
	faults, port := r.Faults(f), cmp.Or(f.Parent, f)
	for _, fault := range carrierFault(port) {
		faults = append(faults, r.record(port, fault).Fault)
	}
	return slices.DeleteFunc(faults, func(fault device.Fault) bool { return to.IgnoreLink && fault.OfPort() })
}

// DriverFaults implements model.Health.
func (r *Report) DriverFaults(f *device.Function) (faults []device.Fault) {
	for _, fault := range f.Faults {
		faults = append(faults, r.record(f, fault).Fault)
	}
	return faults
}
