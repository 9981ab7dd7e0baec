package plan

import (
	"cmp"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Fault is a device's fault as the journal holds it.
type Fault struct {
	device.Fault
	BootID string `json:"bootID"`
	// Cleared is true once an admin has said that this fault is not to count.
	Cleared bool `json:"cleared,omitempty"`
	// VanishedFrom is the pool of a GPU that is gone from the PCI bus, which no vendor can then report.
	VanishedFrom string `json:"vanishedFrom,omitempty"`
}

// FaultsByBoot returns the vendors' faults in the form that a scan takes them.
func (m State) FaultsByBoot() map[string]map[string][]device.Fault {
	byBoot := map[string]map[string][]device.Fault{}
	for address, faults := range m.Faults {
		for _, fault := range faults {
			if byBoot[fault.BootID] == nil {
				byBoot[fault.BootID] = map[string][]device.Fault{}
			}
			if fault.FromDriver() {
				byBoot[fault.BootID][address] = append(byBoot[fault.BootID][address], fault.Fault)
			}
		}
	}
	return byBoot
}

// rememberFaults journals every fault, so that a restart of the agent neither heals a GPU nor moves a
// fault's time. From here on, the spec's quarantine is the one in force.
func (p *planner) rememberFaults() {
	p.Spec.Quarantined = p.rememberQuarantines()
	for _, f := range p.Inventory.Functions() {
		for _, fault := range slices.Concat(p.ownFaults(f), carrierFault(f)) {
			p.out.State.Faults[f.Address] = append(p.out.State.Faults[f.Address], p.faultRecord(f, fault))
		}
	}
}

// faultRecord gives a fault of f the time at which it was first seen, and says whether it is cleared.
func (p *planner) faultRecord(f *device.Function, fault device.Fault) Fault {
	var before Fault
	journalled := p.State.Faults[f.Address]
	if i := slices.IndexFunc(journalled, func(earlier Fault) bool { return fault.Continues(earlier.Fault) }); i >= 0 {
		before = journalled[i]
	}
	fault.Since = cmp.Or(fault.Since, before.Since, p.Now)
	wasCleared := before.Cleared && before.BootID == p.Inventory.BootID
	clearing := fault.FromDriver() && slices.ContainsFunc(f.WithParts(), func(part *device.Function) bool { return listed(p.Spec.Cleared, part) })
	return Fault{Fault: fault, BootID: p.Inventory.BootID, Cleared: wasCleared || clearing}
}

// reportVanished counts against its pool each GPU that was on offer and is gone from the PCI bus.
// That ends when the GPU is back or cleared, when its pool goes, or with a reboot.
func (p *planner) reportVanished() {
	from := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(p.State.Offers)) {
		if offer := p.State.Offers[key]; offer.Vendor != "" && !offer.Withdrawn && offer.BootID == p.Inventory.BootID {
			from[offer.Ref.Device()] = offer.Assignment.Resource
		}
	}
	for address, faults := range p.State.Faults {
		for _, fault := range faults {
			if fault.Code == device.FaultOffBus && fault.BootID == p.Inventory.BootID {
				from[address] = fault.VanishedFrom
			}
		}
	}
	for _, address := range slices.Sorted(maps.Keys(from)) {
		gone, resource := &device.Function{Address: address}, from[address]
		wanted := slices.ContainsFunc(p.entries, func(e *entry) bool { return e.ResourceName == resource })
		if p.byAddress[address] == nil && wanted && !listed(p.Spec.Cleared, gone) {
			record := p.faultRecord(gone, device.Fault{Code: device.FaultOffBus, Recovery: v1alpha1.RecoveryReboot})
			record.VanishedFrom = resource
			p.out.State.Faults[address] = []Fault{record}
			p.pools.get(resource).Lost++
			p.reportFaults(gone, resource, record.Fault)
		}
	}
}

// listed reports whether an admin's list names f, by address or by ID.
func listed(names []string, f *device.Function) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return device.NormalAddress(name) == f.Address || f.GPU != nil && name == f.GPU.ID
	})
}

// ownFaults returns the faults of f itself, cleared or not, but for a missing carrier.
func (p *planner) ownFaults(f *device.Function) []device.Fault {
	faults := append(p.quarantine(f), f.Faults...)
	if f.ReadError != "" && !f.IsSlice() { // A slice's read error is its GPU's.
		faults = append(faults, device.Fault{Code: device.FaultUnresponsive, Detail: f.ReadError, Recovery: v1alpha1.RecoveryNone})
	}
	return faults
}

func carrierFault(port *device.Function) []device.Fault {
	if !port.Net.NoCarrier || len(port.Net.Interfaces) == 0 {
		return nil
	}
	return []device.Fault{{Code: device.FaultNoCarrier, Detail: port.Net.Interfaces[0], Recovery: v1alpha1.RecoveryNone}}
}

// faults returns the faults that count against f, with those of the card that f is a part of.
func (p *planner) faults(f *device.Function) (faults []device.Fault) {
	for _, fault := range p.ownFaults(f) {
		if record := p.faultRecord(f, fault); !record.Cleared {
			faults = append(faults, record.Fault)
		}
	}
	// A VF that can be read keeps working while its card cannot be.
	sharesCardsFaults := f.Parent != nil && f.Parent.ReadError == ""
	if sharesCardsFaults || f.IsSlice() {
		faults = append(faults, p.faults(f.Parent)...)
	}
	return faults
}

// unitFaults is faults, and a missing carrier unless the unit's pool ignores the link.
func (p *planner) unitFaults(f *device.Function, assignment device.PoolAssignment) []device.Fault {
	faults, port := p.faults(f), cmp.Or(f.Parent, f)
	for _, fault := range carrierFault(port) {
		if !assignment.IgnoreLink {
			faults = append(faults, p.faultRecord(port, fault).Fault)
		}
	}
	return faults
}

// unhealthy says why f must not be allocated, or returns "".
func (p *planner) unhealthy(f *device.Function) string { return firstMessage(p.faults(f)) }

func firstMessage(faults []device.Fault) string {
	if len(faults) == 0 {
		return ""
	}
	return faults[0].String()
}

// reportLost counts a faulty GPU that its driver does not show against a pool. Clearing does not bring such a GPU back.
func (p *planner) reportLost(f *device.Function, resource string) {
	p.pools.get(resource).Lost++
	for _, fault := range f.Faults {
		p.reportFaults(f, resource, p.faultRecord(f, fault).Fault)
	}
}

// reportFaults lists each fault once for a card and a pool.
func (p *planner) reportFaults(f *device.Function, resource string, faults ...device.Fault) {
	for _, fault := range faults {
		reported := v1alpha1.DeviceFault{
			Device: f.Whole().String(), ResourceName: resource,
			Code: fault.Code, Since: metav1.NewTime(fault.Since), Recovery: fault.Recovery, Message: fault.String() + ".",
		}
		if !slices.Contains(p.out.Faults, reported) {
			p.out.Faults = append(p.out.Faults, reported)
		}
	}
}
