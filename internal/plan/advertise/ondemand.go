package advertise

import (
	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// slicesOnDemand returns the slices that claims can have made on a unit, or nil.
func slicesOnDemand(f *device.Function, to device.PoolAssignment) *device.OnDemand {
	if to.OnDemand == "" || f.GPU == nil || f.GPU.OnDemand == nil || len(f.GPU.OnDemand.Room) == 0 {
		return nil
	}
	return f.GPU.OnDemand.Only(to.OnDemand)
}

// withAccess gives the slices that are made on a GPU whatever else their pool hands to containers. onDemand may be nil.
func (a *advertiser) withAccess(onDemand *device.OnDemand, f *device.Function, to device.PoolAssignment) *device.OnDemand {
	if onDemand == nil {
		return nil
	}
	made := map[device.Place]*device.GPU{}
	for place, slice := range onDemand.Made {
		access, err := a.node.Inventory.Families.Access(f.Slice(place.Start, slice), to, a.node.Inventory.Host)
		if made[place] = new(*slice); err == nil && slice.Access.Edits != nil {
			made[place].Access = access
		}
	}
	onDemand.Made = made
	return onDemand
}

// hasRoomForSlices reports whether a pool has a placement to offer on a GPU. A plan that is made from a status knows no placements, and assumes one.
func hasRoomForSlices(f *device.Function, to device.PoolAssignment) bool {
	if f.GPU.OnDemand == nil {
		return to.OnDemand != ""
	}
	offered := slicesOnDemand(f, to)
	return offered != nil && len(offered.Placements) > 0
}

// profileOf says which part of a GPU a unit is, and returns "" for any other device.
func profileOf(f *device.Function) string {
	switch {
	case f.Kind != v1alpha1.KindGPU:
		return ""
	case f.IsSlice():
		return f.GPU.Profile
	case f.Parent != nil:
		return "vf"
	default:
		return v1alpha1.ProfileWhole
	}
}
