package plan

import (
	"cmp"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// describePassthrough adds a unit, which need not exist yet, to what its pool tells a VM.
func (p *planner) describePassthrough(f *device.Function, claim device.PoolAssignment) {
	if !claim.Mode.Passthrough() {
		return
	}
	pool := p.pools.get(claim.Resource)
	pool.Passthrough = cmp.Or(pool.Passthrough, &v1alpha1.PassthroughStatus{})
	status := pool.Passthrough
	status.LargestBARMiB = max(status.LargestBARMiB, f.LargestBARMiB)
	if mediated := p.Vendors.TraitsOf(f).Mediated; mediated != nil && f.IsSlice() && mediated(f.Parent.GPU) {
		status.MediatedTypes = withSorted(status.MediatedTypes, f.GPU.Profile)
	} else if f.Vendor != "" && f.DeviceID != "" {
		status.PCIIDs = withSorted(status.PCIIDs, f.Vendor+":"+f.DeviceID)
	}
}

// withSorted adds a value to a sorted list, unless that has it or is full.
func withSorted(list []string, value string) []string {
	i, found := slices.BinarySearch(list, value)
	if found || len(list) == v1alpha1.MaxPassthroughKinds {
		return list
	}
	return slices.Insert(list, i, value)
}
