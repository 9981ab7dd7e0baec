package plan

import (
	"maps"
	"slices"
	"strconv"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// layout says which drivers a node has, how each card is divided, and which pool has each unit.
type layout struct {
	drivers   map[string]driverWish
	divisions map[string]device.Division
	claims    map[device.Ref]device.PoolAssignment
}

func newLayout() layout {
	return layout{drivers: map[string]driverWish{}, divisions: map[string]device.Division{}, claims: map[device.Ref]device.PoolAssignment{}}
}

// layoutInForce returns what the node has been serving, less what policies have let go of with Retain.
func (p *planner) layoutInForce() layout {
	l := newLayout()
	serving := set[string]{}
	for _, address := range slices.Sorted(maps.Keys(p.State.Offers)) {
		if offer := p.State.Offers[address]; p.inForce(offer) {
			l.claims[offer.Ref] = offer.Assignment
			serving.add(offer.Ref.Device())
			if c := p.cardAt[offer.Ref.Device()]; c != nil {
				c.offers = append(c.offers, offer)
			}
		}
	}
	for address, division := range p.State.Divisions {
		// A division that was never reached is not in force, and must not be finished unasked.
		dev := p.byAddress[address]
		if serving[address] || !p.retained(division.Policy) && dev != nil && dev.NumVFs() == division.NumVFs && dev.Has(division.Settings) {
			l.divisions[address] = division
		}
	}
	return l
}

// inForce reports whether a unit is on offer, or is to come back as it was.
func (p *planner) inForce(offer Offer) bool {
	dev := p.byAddress[offer.Ref.Device()]
	swapped := offer.Model != "" && dev != nil && dev.ReadError == "" && modelOf(dev) != offer.Model
	return !offer.Withdrawn && !p.retained(offer.Assignment.Policy) && !swapped
}

func modelOf(dev *device.Function) string { return dev.Vendor + ":" + dev.DeviceID }

// partsUnder returns a device's VFs or slices under a layout, and whether it is divided, and so no unit itself.
func (p *planner) partsUnder(l layout, dev *device.Function) (parts []*device.Function, divided bool) {
	if vfs := p.vfsUnder(l, dev); len(vfs) > 0 || dev.Kind != v1alpha1.KindGPU {
		return vfs, len(vfs) > 0
	}
	return p.slicesUnder(l, dev)
}

// vfsUnder returns the VFs that a device has under a layout: those that exist if their number
// is right, and predictions otherwise. Without a division, the right number is the one found.
func (p *planner) vfsUnder(l layout, dev *device.Function) []*device.Function {
	count := dev.NumVFs()
	if division := l.divisions[dev.Address]; division.NumVFs > 0 {
		count = division.NumVFs
	} else if saved, ok := p.originals[dev.Ref()].Settings[device.SettingNumVFs]; ok {
		count, _ = strconv.Atoi(saved.Value)
	}
	if dev.SRIOV == nil || count == dev.NumVFs() {
		return dev.VFs
	}
	vfs := make([]*device.Function, count)
	for i := range vfs {
		vfs[i] = dev.PredictVF(i)
	}
	return vfs
}
