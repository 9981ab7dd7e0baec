package plan

import (
	"cmp"
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Fault is a GPU's fault as the journal holds it.
type Fault struct {
	device.Fault
	BootID string `json:"bootID"`
	// Cleared is true once an admin has said that this fault is not to count.
	Cleared bool `json:"cleared,omitempty"`
	// VanishedFrom is the pool of a GPU that is gone from the PCI bus, which no vendor can then report.
	VanishedFrom string `json:"vanishedFrom,omitempty"`
}

// FaultsByBoot returns the faults in the form that a scan takes them.
func (m State) FaultsByBoot() map[string]map[string]device.Fault {
	byBoot := map[string]map[string]device.Fault{}
	for address, fault := range m.Faults {
		if fault.VanishedFrom != "" {
			continue
		}
		if byBoot[fault.BootID] == nil {
			byBoot[fault.BootID] = map[string]device.Fault{}
		}
		byBoot[fault.BootID][address] = fault.Fault
	}
	return byBoot
}

// rememberFaults journals what the vendors report, so that a restart of the agent does not heal a GPU.
// From here on, the spec's quarantine is the one in force.
func (p *planner) rememberFaults() {
	p.Spec.Quarantined = p.rememberQuarantines()
	for address, fault := range p.Inventory.Faults {
		before, f := p.State.Faults[address], p.byAddress[address]
		cleared := before.Cleared && before.Key == fault.Key && before.BootID == p.Inventory.BootID
		p.out.State.Faults[address] = Fault{
			Fault: fault, BootID: p.Inventory.BootID,
			Cleared: cleared || slices.ContainsFunc(f.WithParts(), func(part *device.Function) bool { return listed(p.Spec.Cleared, part) }),
		}
	}
}

// reportVanished counts against its pool each GPU that was on offer and is gone from the PCI bus.
// That ends when it is back or cleared, when its pool goes, or with a reboot.
func (p *planner) reportVanished() {
	from := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(p.State.Offers)) {
		if offer := p.State.Offers[key]; offer.Vendor != "" && !offer.Withdrawn && offer.BootID == p.Inventory.BootID {
			from[offer.Ref.Device()] = offer.Assignment.Resource
		}
	}
	for address, fault := range p.State.Faults {
		if fault.VanishedFrom != "" && fault.BootID == p.Inventory.BootID {
			from[address] = fault.VanishedFrom
		}
	}
	for _, address := range slices.Sorted(maps.Keys(from)) {
		gone, resource := &device.Function{Address: address}, from[address]
		wanted := slices.ContainsFunc(p.entries, func(e *entry) bool { return e.ResourceName == resource })
		if p.byAddress[address] == nil && wanted && !listed(p.Spec.Cleared, gone) {
			p.out.State.Faults[address] = Fault{BootID: p.Inventory.BootID, VanishedFrom: resource}
			p.pools.get(resource).Lost++
			p.reportFault(gone, resource, "it is gone from the PCI bus. Reboot the node, and if that does not help, check the hardware")
		}
	}
}

// listed reports whether an admin's list names f, by address or by ID.
func listed(names []string, f *device.Function) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return device.NormalAddress(name) == f.Address || f.GPU != nil && name == f.GPU.ID
	})
}

// unhealthy says why f must not be allocated, or returns "".
func (p *planner) unhealthy(f *device.Function) string {
	if why := p.quarantined(f); why != "" {
		return why
	}
	why := f.ReadError
	if !p.out.State.Faults[f.Address].Cleared {
		why = cmp.Or(f.Unhealthy, why)
	}
	if why == "" && f.Parent != nil && (f.IsSlice() || f.Parent.ReadError == "") {
		return p.unhealthy(f.Parent)
	}
	return why
}

// linkFault says why a NIC's unit can carry no traffic, or returns "".
func linkFault(f *device.Function, claim device.PoolAssignment) string {
	if port := cmp.Or(f.Parent, f); port.Net.NoCarrier && !claim.IgnoreLink {
		return "its port " + port.Net.Interfaces[0] + " has no carrier. Check the cable and the switch, or set linkHealth: false in the pool"
	}
	return ""
}

// reportFault says once for each card and pool why it has unhealthy units.
func (p *planner) reportFault(f *device.Function, resource, why string) {
	if f.IsSlice() {
		f = f.Parent
	}
	if fault := (v1alpha1.DeviceFault{Device: f.String(), ResourceName: resource, Message: why + "."}); !slices.Contains(p.out.Faults, fault) {
		p.out.Faults = append(p.out.Faults, fault)
	}
}
