// Package report turns an inventory and a plan into a DeviceNode's status, and a status back
// into the input of a plan, so that `riser plan` can plan for a node that it cannot see.
package report

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan"
)

// Hardware returns the part of a status that describes the machine. stored may be the zero value.
func Hardware(inv *device.Inventory, stored plan.State) v1alpha1.DeviceNodeStatus {
	status := v1alpha1.DeviceNodeStatus{Host: inv.Host, Drivers: driversOf(inv, stored), Agent: v1alpha1.AgentStatus{BootID: inv.BootID}}
	numbering := stored.Numbering.Updated(inv)
	status.MissingCards = numbering.MissingCards()
	for _, f := range inv.Devices {
		if dev := describe(f, stored); !chipset(f) || dev.Pool != "" || len(dev.Original) > 0 {
			dev.Index = numbering.Index(f)
			status.Devices = append(status.Devices, dev)
		}
	}
	return status
}

// chipset reports whether a function is a bridge, or one of the hundreds of driverless memory
// controllers, counters and the like that a server's processors show.
func chipset(f *device.Function) bool {
	idle := f.Driver == "" && slices.Contains([]string{"05", "08", "11", "13", "ff"}, f.Class[:min(2, len(f.Class))])
	return f.Bridge() || idle
}

func describe(f *device.Function, stored plan.State) v1alpha1.Device {
	dev := v1alpha1.Device{
		Address: f.Address, Kind: f.Kind, Class: f.Class, Vendor: f.Vendor,
		NUMANode: f.NUMANode, PCIeRoot: f.PCIeRoot, IOMMUGroup: f.IOMMUGroup,
		Interfaces: interfaces(f, stored), LinkUp: f.Net.LinkUp, NoCarrier: f.Net.NoCarrier,
		VFs: ranges(f.VFs, stored), Division: divisionOf(f, stored), MissingParts: missingParts(f, stored), DeviceState: state(f, stored),
	}
	if dev.AltNames = f.Net.AltNames; len(f.Net.Interfaces) == 0 {
		dev.AltNames = stored.Originals[f.Ref()].AltNames
	}
	if f.Net.RDMA != nil {
		dev.RDMADevice = f.Net.RDMA.Name
	}
	for _, slice := range f.Slices {
		dev.Slices = append(dev.Slices, state(slice, stored))
	}
	if f.SRIOV != nil {
		dev.TotalVFs, dev.NumVFs, dev.VFDeviceID = int32(f.SRIOV.TotalVFs), int32(f.SRIOV.NumVFs), f.SRIOV.VFDeviceID
	}
	return dev
}

// interfaces falls back on the names that a function had before Riser rebound it, by which it still matches.
func interfaces(f *device.Function, stored plan.State) []string {
	if len(f.Net.Interfaces) > 0 {
		return f.Net.Interfaces
	}
	return stored.Originals[f.Ref()].Interfaces
}

func state(f *device.Function, stored plan.State) v1alpha1.DeviceState {
	original := stored.Originals[f.Ref()]
	s := v1alpha1.DeviceState{
		DeviceID: f.DeviceID, Product: f.Product, Driver: f.Driver, DriverOverride: f.Override,
		LinkType: cmp.Or(f.Net.LinkType, original.LinkType), MTU: int32(f.Net.MTU), MaxMTU: int32(f.Net.MaxMTU),
		RDMA: f.Net.RDMA != nil, InUse: f.InUse, Fault: f.ReadError,
	}
	if f.GPU != nil {
		s.GPU = &f.GPU.GPUStatus
	}
	for _, fault := range slices.Concat(f.Faults, f.LinkFaults, stored.Devices[f.Address].Faults()) {
		clears := func(record plan.Fault) bool { return record.Cleared && fault.Continues(record.Fault) }
		if !fault.Degraded && !fault.OfPort() && !slices.ContainsFunc(stored.Faults[f.Address], clears) {
			s.Unhealthy = cmp.Or(s.Unhealthy, fault.String())
		}
	}
	if f.IsSlice() { // A slice's GPU already reports these fields.
		s.DeviceID, s.Product, s.Driver = "", "", ""
	}
	if offer, ok := stored.Offers[f.Address]; ok {
		s.Pool, s.Policy, s.Terms = offer.Assignment.Resource, offer.Assignment.Policy, termsOf(offer)
	}
	if former := cmp.Or(original.Driver, stored.Offers[f.Address].Driver); former != f.Driver {
		s.FormerDriver = former
	}
	for _, setting := range slices.Sorted(maps.Keys(original.Settings)) {
		saved := original.Settings[setting]
		s.Original = append(s.Original, v1alpha1.OriginalSetting{
			Setting: string(setting), Value: saved.Value, Policy: saved.Policy, PartsReplaced: !f.HasParts(saved.Parts),
		})
	}
	return s
}

// ranges folds runs of like VFs.
func ranges(vfs []*device.Function, stored plan.State) []v1alpha1.VFRange {
	var all []v1alpha1.VFRange
	var first int
	for i, vf := range vfs {
		one := v1alpha1.VFRange{Range: strconv.Itoa(vf.Index), Addresses: []string{vf.Address}, DeviceState: state(vf, stored)}
		if vf.IOMMUGroup != nil {
			one.IOMMUGroups = []int32{*vf.IOMMUGroup}
		}
		if names := interfaces(vf, stored); len(names) > 0 {
			one.Interfaces = []string{names[0]}
		}
		if i == 0 || vf.Index != vfs[i-1].Index+1 || !alike(all[len(all)-1], one) {
			all, first = append(all, one), vf.Index
			continue
		}
		run := &all[len(all)-1]
		run.Range = fmt.Sprintf("%d-%d", first, vf.Index)
		run.Addresses = append(run.Addresses, one.Addresses...)
		run.IOMMUGroups = append(run.IOMMUGroups, one.IOMMUGroups...)
		run.Interfaces = append(run.Interfaces, one.Interfaces...)
	}
	return all
}

func alike(a, b v1alpha1.VFRange) bool {
	return (a.IOMMUGroups == nil) == (b.IOMMUGroups == nil) && (a.Interfaces == nil) == (b.Interfaces == nil) &&
		reflect.DeepEqual(a.DeviceState, b.DeviceState)
}
