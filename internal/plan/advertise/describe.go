package advertise

import (
	"cmp"
	"maps"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// describe adds what a card's units tell VMs, and the Node labels that they earn.
func (a *advertiser) describe(c *model.CardSchedule) {
	for _, f := range c.ToWanted.Units {
		a.describePassthrough(f, c.ToWanted.Assignments[f.Ref()])
	}
	// What is still on offer keeps its labels, and its place in KubeVirt's allow-list.
	for _, f := range c.Path.Units {
		to := c.Path.Assignments[f.Ref()]
		a.describePassthrough(f, to)
		for name, earned := range map[string]bool{
			strings.ToLower(string(f.Kind)): true,
			"sriov":                         f.Parent != nil && !f.IsSlice(),
			"vfio":                          to.Mode.Passthrough(),
			"rdma":                          to.RDMA,
		} {
			if earned {
				a.out.Labels[v1alpha1.LabelPrefix+name] = "true"
			}
		}
	}
}

// describePassthrough adds a unit, which need not exist yet, to what its pool tells a VM.
func (a *advertiser) describePassthrough(f *device.Function, to device.PoolAssignment) {
	if !to.Mode.Passthrough() {
		return
	}
	pool := a.pool(to.Resource)
	pool.Passthrough = cmp.Or(pool.Passthrough, &v1alpha1.PassthroughStatus{})
	status := pool.Passthrough
	status.LargestBARMiB = max(status.LargestBARMiB, f.LargestBARMiB)
	add := func(kinds *[]string, kind string) {
		if len(*kinds) < v1alpha1.MaxPassthroughKinds {
			*kinds = withSorted(*kinds, kind)
		}
	}
	if mediated := a.node.Vendors.TraitsOf(f).Mediated; mediated != nil && f.IsSlice() && mediated(f.Parent.GPU) {
		add(&status.MediatedTypes, f.GPU.Profile)
	} else if f.Vendor != "" && f.DeviceID != "" {
		add(&status.PCIIDs, f.Model())
	}
}

// labelGPUs adds the vendors' own labels, which describe the GPUs as they are now.
func (a *advertiser) labelGPUs() {
	for _, vendor := range a.node.Vendors {
		var members []device.Member
		for _, f := range a.node.Inventory.Functions() {
			if offer := a.out.Offers[f.Address]; offer.Vendor == vendor.Name() && !offer.Withdrawn && f.GPU != nil && !offer.Assignment.Mode.Passthrough() {
				members = append(members, device.Member{Function: f, Assignment: offer.Assignment})
			}
		}
		if len(members) > 0 {
			maps.Copy(a.out.Labels, vendor.Labels(a.node.Drivers[vendor.Name()].DriverStatus, members))
		}
	}
}
