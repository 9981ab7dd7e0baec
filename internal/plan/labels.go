package plan

import (
	"maps"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// label notes the Node labels that a unit earns.
func (p *planner) label(f *device.Function, claim device.PoolAssignment) {
	for name, earned := range map[string]bool{
		strings.ToLower(string(f.Kind)): true,
		"sriov":                         f.Parent != nil && !f.IsSlice(),
		"vfio":                          claim.Mode.Passthrough(),
		"rdma":                          claim.RDMA,
	} {
		if earned {
			p.out.Labels[v1alpha1.LabelPrefix+name] = "true"
		}
	}
}

// labelGPUs adds the vendors' own labels, which describe the GPUs as they are now.
func (p *planner) labelGPUs() {
	for _, vendor := range p.Vendors {
		var members []device.Member
		for _, f := range p.Inventory.Functions() {
			if offer, ok := p.out.State.Offers[f.Address]; ok && offer.Vendor == vendor.Name() && !offer.Withdrawn && f.GPU != nil && !offer.Assignment.Mode.Passthrough() {
				members = append(members, device.Member{Function: f, Assignment: offer.Assignment})
			}
		}
		if len(members) > 0 {
			maps.Copy(p.out.Labels, vendor.Labels(p.driverOf(members[0].Function), members))
		}
	}
}
