package report

import (
	"cmp"
	"strconv"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan"
)

// Input returns the inventory and memory that a status describes. A status does not say who
// holds what, so the plan's steps are disruptive wherever they affect a unit that is in a pool.
func Input(status *v1alpha1.DeviceNodeStatus) plan.Input {
	in := plan.Input{
		Inventory: &device.Inventory{BootID: status.Agent.BootID, Host: status.Host, Drivers: status.Drivers},
		Memory: plan.Memory{
			Originals: map[device.Ref]plan.Original{},
			Divisions: map[string]device.Division{},
			Offers:    map[string]plan.Offer{},
		},
	}
	for _, dev := range status.Devices {
		f := &device.Function{
			Address: dev.Address, Kind: dev.Kind, Class: dev.Class, Vendor: dev.Vendor,
			NUMANode: dev.NUMANode, PCIeRoot: dev.PCIeRoot, IOMMUGroup: dev.IOMMUGroup,
			Net: device.Net{Interfaces: dev.Interfaces, AltNames: dev.AltNames, LinkUp: dev.LinkUp},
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
		inferDivision(&in, f)
		in.Inventory.Devices = append(in.Inventory.Devices, f)
	}
	completeClaims(in.Memory.Offers, status.Pools)
	return in
}

// completeClaims gives each offer what only its pool says.
func completeClaims(offers map[string]plan.Offer, pools []v1alpha1.PoolStatus) {
	for address, offer := range offers {
		for _, pool := range pools {
			if pool.ResourceName != offer.Claim.Resource {
				continue
			}
			if offer.Claim.API = pool.API; pool.Mode.Passthrough() && offer.Claim.Mode.Passthrough() {
				offer.Claim.Mode = pool.Mode
			}
			offers[address] = offer
		}
	}
}

// inferDivision takes a card that Riser has divided to be as its policy wants it.
func inferDivision(in *plan.Input, f *device.Function) {
	division := device.Division{Settings: map[device.Setting]string{}}
	for setting, saved := range in.Memory.Originals[f.Ref()].Settings {
		if current, known := f.Current(setting); known && setting.Divides() {
			division.Policy, division.NumVFs = saved.Policy, f.NumVFs()
			if setting.OfGPU() {
				division.Settings[setting] = current
			}
		}
	}
	if division.Policy != "" {
		in.Memory.Divisions[f.Address] = division
	}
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

// restore fills in a function from its state, and the memory of it.
func restore(in *plan.Input, f *device.Function, s v1alpha1.DeviceState) {
	f.DeviceID, f.Product, f.Driver, f.InUse, f.Fault = s.DeviceID, s.Product, s.Driver, s.InUse, s.Fault
	f.Net.LinkType, f.Net.MTU, f.Net.MaxMTU = s.LinkType, int(s.MTU), int(s.MaxMTU)
	if s.RDMA {
		f.Net.RDMA = &device.RDMA{}
	}
	if f.Unhealthy = s.Unhealthy; s.GPU != nil {
		f.GPU = &device.GPU{GPUStatus: *s.GPU}
	}
	f.GroupNode = f.OnVFIO() && f.IOMMUGroup != nil

	if len(s.Original) > 0 {
		original := plan.Original{
			Vendor: f.Vendor, DeviceID: f.DeviceID, Interfaces: f.Net.Interfaces, AltNames: f.Net.AltNames, LinkType: f.Net.LinkType,
			Settings: map[device.Setting]plan.Saved{},
		}
		for _, saved := range s.Original {
			found := plan.Saved{Value: saved.Value, Policy: saved.Policy}
			if saved.PartsReplaced {
				found.Parts = &device.Parts{Replaced: true}
			}
			original.Settings[device.Setting(saved.Setting)] = found
		}
		in.Memory.Originals[f.Ref()] = original
	}
	if s.Pool != "" {
		claim := device.Claim{Policy: s.Policy, Resource: s.Pool, Mode: v1alpha1.ModeContainer, MTU: f.Net.MTU}
		if _, virtual := cmp.Or(f.Parent, f).Current(device.SettingVGPU); virtual || f.OnVFIO() {
			claim.Mode = v1alpha1.ModeVFIO
		}
		in.Memory.Offers[f.Address] = plan.Offer{Ref: f.Ref(), Claim: claim, BootID: in.Inventory.BootID}
	}
	if !f.OnHostDriver() {
		f.Net.Interfaces, f.Net.AltNames = nil, nil // Those in the status are from before the rebind.
	}
}
