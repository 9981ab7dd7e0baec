package report

import (
	"cmp"
	"strconv"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/plan"
	"riser.io/riser/internal/plan/model"
)

// Input returns the inventory and planner state that a status describes. Usage is left to the
// caller, as a status does not say who holds what.
func Input(status *v1alpha1.DeviceNodeStatus, vendors device.Vendors) plan.Input {
	in := plan.Input{
		Inventory: &device.Inventory{
			Families: family.All(), Vendors: vendors, BootID: status.Agent.BootID, Host: status.Host, Drivers: status.Drivers,
		},
		State: plan.State{
			Originals: map[device.Ref]plan.Original{}, Divisions: map[string]device.Division{}, Offers: map[string]plan.Offer{},
			Drivers: map[v1alpha1.Vendor]string{}, Quarantines: map[string]plan.Quarantine{},
		},
	}
	for _, driver := range status.Drivers {
		if driver.Policy != "" {
			in.State.Drivers[driver.Vendor] = driver.Policy
		}
	}
	for _, q := range status.Quarantined {
		in.State.Quarantines[q.Name] = plan.Quarantine{Device: q.Device, Unmatched: q.Unmatched}
	}
	in.State.Devices, in.State.Numbering = recordsOf(status), model.NumberingOf(status)
	for _, dev := range status.Devices {
		f := &device.Function{
			Address: dev.Address, Kind: dev.Kind, Class: dev.Class, Vendor: dev.Vendor,
			NUMANode: dev.NUMANode, PCIeRoot: dev.PCIeRoot, IOMMUGroup: dev.IOMMUGroup,
			Net: device.Net{Interfaces: dev.Interfaces, AltNames: dev.AltNames, LinkUp: dev.LinkUp, NoCarrier: dev.NoCarrier},
		}
		restore(&in, f, dev.DeviceState)
		if f.Net.RDMA != nil {
			f.Net.RDMA.Name = dev.RDMADevice
		}
		if dev.TotalVFs > 0 {
			f.SRIOV = &device.SRIOV{TotalVFs: int(dev.TotalVFs), NumVFs: int(dev.NumVFs), VFDeviceID: dev.VFDeviceID}
		}
		for _, run := range dev.VFs {
			unfold(&in, f, run)
		}
		for i, state := range dev.Slices {
			slice := f.Slice(i, &device.GPU{})
			state.DeviceID, state.Product, state.Driver = f.DeviceID, f.Product, f.Driver
			restore(&in, slice, state)
			f.Slices = append(f.Slices, slice)
		}
		for _, part := range dev.MissingParts {
			// A VF that is gone has no address in the status, so it goes by its Ref, as a slice does.
			restoreOffer(&in, f.Slice(int(part.Index), nil), part.Pool, part.Policy, part.Terms, f.Driver)
		}
		restoreDivision(&in, f, dev.Division)
		in.Inventory.Devices = append(in.Inventory.Devices, f)
	}
	return in
}

// recordsOf returns the repairs that have a remedy ahead, which an edit of a policy may start.
func recordsOf(status *v1alpha1.DeviceNodeStatus) map[string]plan.DeviceRecord {
	records := map[string]plan.DeviceRecord{}
	for _, repairs := range status.Repairs {
		current := repairs.Current
		if current == nil || current.Remedy == "" {
			continue
		}
		record := plan.DeviceRecord{Serial: repairs.Serial, History: repairs.History, Repair: &model.Repair{
			Cause: current.Cause, Since: current.Since.Time, Remedy: current.Remedy,
			Attempt: model.Try{Name: current.Attempt, Stage: model.StageRemedy, BootID: status.Agent.BootID},
		}}
		for _, fault := range status.Faults {
			if fault.Device == repairs.Device && fault.ResourceName != "" && len(repairs.Policies) > 0 {
				record.Pools = []model.PoolName{{Policy: repairs.Policies[0], Resource: fault.ResourceName}}
			}
		}
		records[repairs.Device] = record
	}
	return records
}

func unfold(in *plan.Input, pf *device.Function, run v1alpha1.VFRange) {
	low, _, _ := strings.Cut(run.Range, "-")
	first, _ := strconv.Atoi(low)
	for i, address := range run.Addresses {
		vf := &device.Function{
			Address: address, Kind: pf.Kind, Class: pf.Class, Vendor: pf.Vendor,
			NUMANode: pf.NUMANode, PCIeRoot: pf.PCIeRoot, Parent: pf, Index: first + i,
		}
		if i < len(run.IOMMUGroups) {
			vf.IOMMUGroup = &run.IOMMUGroups[i]
		}
		if i < len(run.Interfaces) {
			vf.Net.Interfaces = run.Interfaces[i : i+1]
		}
		restore(in, vf, run.DeviceState)
		pf.VFs = append(pf.VFs, vf)
		if pf.SRIOV != nil {
			pf.SRIOV.VFProduct = vf.Product
		}
	}
}

// restore fills in a function and the planner's state from the function's status.
func restore(in *plan.Input, f *device.Function, s v1alpha1.DeviceState) {
	f.DeviceID, f.Product, f.Driver, f.InUse, f.ReadError = s.DeviceID, s.Product, s.Driver, s.InUse, s.Fault
	f.Override = s.DriverOverride
	f.Net.LinkType, f.Net.MTU, f.Net.MaxMTU = s.LinkType, int(s.MTU), int(s.MaxMTU)
	if s.RDMA {
		f.Net.RDMA = &device.RDMA{}
	}
	if s.Unhealthy != "" {
		f.Faults = []device.Fault{{Detail: s.Unhealthy}} // A preview needs only to know that there is a fault.
	}
	if s.GPU != nil {
		f.GPU = &device.GPU{GPUStatus: *s.GPU}
	}
	f.GroupNode = f.OnVFIO() && f.IOMMUGroup != nil
	f.NoIOMMU = f.GroupNode && in.Inventory.Host.IOMMU.NoIOMMUMode != ""

	if len(s.Original) > 0 {
		original := plan.Original{
			Vendor: f.Vendor, DeviceID: f.DeviceID, Interfaces: f.Net.Interfaces, AltNames: f.Net.AltNames, LinkType: f.Net.LinkType,
			Driver: cmp.Or(s.FormerDriver, f.Driver), Settings: map[device.Setting]plan.Saved{},
		}
		for _, saved := range s.Original {
			found := plan.Saved{Value: saved.Value, Policy: saved.Policy}
			if saved.PartsReplaced {
				found.Parts = &device.Parts{Replaced: true}
			}
			original.Settings[device.Setting(saved.Setting)] = found
		}
		in.State.Originals[f.Ref()] = original
	}
	if s.Pool != "" {
		restoreOffer(in, f, s.Pool, s.Policy, s.Terms, cmp.Or(s.FormerDriver, f.Driver))
	}
	if !f.OnHostDriver() {
		f.Net.Interfaces, f.Net.AltNames = nil, nil // The names in the status are from before the rebind.
	}
}
