package plan

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// replicaSeparator stands between a shared unit's ID and a replica's number, as NVIDIA's plugin has it.
const replicaSeparator = "::"

// withdrawals returns the functions that a step which is under way, or due, takes off offer.
func (p *planner) withdrawals() set[device.Ref] {
	steps := slices.Concat(p.out.Active, p.Running)
	if p.rebootGranted() {
		steps = append(steps, *p.reboot.step)
	}
	withdrawn := set[device.Ref]{}
	for _, step := range steps {
		for _, f := range step.Affects {
			withdrawn.add(f.Ref())
		}
	}
	return withdrawn
}

// offer picks the units of a card that can be served now.
func (p *planner) offer(c *card) {
	unsettled := unsettledBy(c.course.steps)
	for _, f := range c.course.units {
		claim := c.course.claims[f.Ref()]
		if !f.Predicted && !unsettled[f.Ref()] && !p.withdrawn[f.Ref()] && usable(f, claim) && !p.losingDriver(f) && p.free(f, claim) {
			p.serve(f, claim)
		}
	}
}

// usable is false for a GPU that containers cannot have as it is, for want of a driver or because it is sliced.
func usable(f *device.Function, claim device.PoolAssignment) bool {
	return f.Kind != v1alpha1.KindGPU || claim.Mode.Passthrough() || f.GPU != nil && !f.GPU.Divided
}

// free reports whether offering f under a claim could not give it to two users at once.
func (p *planner) free(f *device.Function, claim device.PoolAssignment) bool {
	if f.InUse != "" || p.pools.get(claim.Resource).withheld {
		return false
	}
	sharers := append([]*device.Function{f}, f.Slices...)
	if f.IsSlice() {
		sharers = append(sharers, f.Parent)
	}
	if claim.Mode.Passthrough() {
		sharers = append(sharers, p.siblings(f)...)
	}
	for _, sharer := range sharers {
		if p.servedElsewhere(sharer) {
			return false
		}
		for _, h := range p.holds[sharer.Address] {
			// The kubelet keeps count only of the very IDs that it gave out, under the same name and API.
			counted := h.under(claim) && h.unit == f.Address && (h.ID == "" || slices.Contains(ids(f, claim), h.ID))
			if h.Resource != "" && !counted {
				p.out.Poll = true
				h.Device = sharer.Address
				p.cardOf(f).awaited = append(p.cardOf(f).awaited, h.Holder.Holder)
				p.findings.add(about(problem(v1alpha1.ReasonDeviceHeld,
					"%s joins %s when %s, which holds %s as %s, has finished.", f, claim.Resource, h, sharer, h.name()), claim.Policy))
				return false
			}
		}
	}
	if holders := p.strangers(f, claim); len(holders) > 0 {
		p.out.Poll = true
		p.cardOf(f).awaited = append(p.cardOf(f).awaited, holders...)
		p.findings.add(about(problem(v1alpha1.ReasonDeviceHeld, "%s joins %s when %s has let go of it.", f, claim.Resource, describe(holders)), claim.Policy))
		return false
	}
	return true
}

// strangers returns who has a unit that is new to its pool to themselves, unknown to the kubelet.
func (p *planner) strangers(f *device.Function, claim device.PoolAssignment) []v1alpha1.Holder {
	if offer, known := p.State.Offers[f.Address]; known && !offer.Withdrawn || p.allocated(f.Address, claim) {
		return nil
	}
	if claim.Mode.Passthrough() {
		p.out.NewVFIOUnits = append(p.out.NewVFIOUnits, f)
	} else if !f.InOtherNetns {
		return nil
	}
	return p.holders(device.Step{}, f, p.wanted)
}

// ids returns the kubelet's names for a unit: one, or one for each replica.
func ids(f *device.Function, claim device.PoolAssignment) []string {
	if claim.Replicas == 0 {
		return []string{f.ID(claim.Mode)}
	}
	replicas := make([]string, claim.Replicas)
	for i := range replicas {
		replicas[i] = f.ID(claim.Mode) + replicaSeparator + strconv.Itoa(i)
	}
	return replicas
}

func (p *planner) serve(f *device.Function, claim device.PoolAssignment) {
	before, known := p.State.Offers[f.Address]
	if f.ReadError != "" && (!known || before.Withdrawn) {
		return
	}
	// A pod that got the unit now would keep it at the wrong MTU.
	if claim.Mode == v1alpha1.ModeContainer && claim.MTU != 0 && len(f.Net.Interfaces) == 0 && !f.InOtherNetns && f.ReadError == "" {
		p.refuse(p.cardOf(f), about(problem(v1alpha1.ReasonConfiguring,
			"Riser is waiting for each VF of %s to get its network interface, to set the MTU. If this lasts, see the node's kernel log (dmesg).",
			f.Ref().Device()), claim.Policy))
		return
	}
	unit, err := p.unit(f, claim)
	if err != nil {
		return // count has the say on this.
	}
	pool := p.pools.get(claim.Resource)
	if len(pool.Units) == 0 {
		// Until a change of either has its slot, the pool is what it was.
		pool.Mode, pool.API = claim.Mode, claim.API
	}
	p.cardOf(f).served[f.Ref().Device()]++
	for _, unit.ID = range ids(f, claim) {
		pool.Units = append(pool.Units, unit)
	}
	offer := Offer{Ref: f.Ref(), Assignment: claim, BootID: p.Inventory.BootID, Net: f.Net, Model: before.Model}
	if dev := cmp.Or(f.Parent, f); dev.ReadError == "" {
		offer.Model = modelOf(dev)
	}
	if f.GPU != nil && (f.IsSlice() || claim.Mode == v1alpha1.ModeContainer) {
		offer.ID, offer.Vendor, offer.Driver = f.GPU.ID, p.driverOf(f).Vendor, f.Driver
	}
	p.out.State.Offers[f.Address] = offer
}

func (p *planner) unit(f *device.Function, claim device.PoolAssignment) (device.Unit, error) {
	access, err := p.Families.Access(f, claim, p.Inventory.Host)
	id := f.ID(claim.Mode)
	unit := device.Unit{
		ID: id, Device: id, Parent: f.Ref().Device(), PCIeRoot: f.PCIeRoot, API: claim.API, Access: access,
		Unhealthy: firstMessage(p.unitFaults(f, claim)),
		Hardware:  device.Hardware{Address: device.Ref(f.Address).Device(), Kind: f.Kind, Vendor: f.Vendor, DeviceID: f.DeviceID, Product: f.Product},
	}
	if f.GPU != nil {
		unit.Hardware.MemoryMiB, unit.Hardware.Product = f.GPU.MemoryMiB, cmp.Or(f.Product, f.GPU.Name)
	}
	if card := p.byAddress[unit.Parent]; card.GPU != nil {
		unit.Fabric = card.GPU.Fabric
	}
	if !claim.ExcludeTopology {
		unit.NUMANode = f.NUMANode
	}
	return unit, err
}

// retireOffers remembers the units that are not offered now, for as long as they matter: while
// they are held, or are to come back after a reboot or with their driver.
func (p *planner) retireOffers() {
	served := map[unitName]bool{}
	for address, offer := range p.out.State.Offers {
		served[offer.name(address)] = true
	}
	for _, id := range slices.Sorted(maps.Keys(p.State.Offers)) {
		if _, offered := p.out.State.Offers[id]; offered {
			continue
		}
		offer, f := p.State.Offers[id], p.byAddress[id]
		held := p.Usage.Unknown != "" || p.allocated(id, offer.Assignment) || f != nil && f.InOtherNetns
		returning := p.returning(offer)
		if !held && !returning {
			continue
		}
		offer.Withdrawn, offer.Suspended = !returning, returning
		if served[offer.name(id)] {
			offer.ID = "" // A driver has moved it to another unit, and the kubelet goes by that one.
		}
		p.out.State.Offers[id] = offer
		p.out.Poll = p.out.Poll || offer.Withdrawn
		if f == nil || offer.BootID != p.Inventory.BootID || !usable(f, offer.Assignment) {
			continue
		}
		if unit, err := p.unit(f, offer.Assignment); err == nil {
			pool := p.pools.get(offer.Assignment.Resource)
			pool.Retired = append(pool.Retired, unit)
		}
	}
}

// returning reports whether a unit is off offer only because of a reboot, or of its driver's absence.
func (p *planner) returning(offer Offer) bool {
	dev := p.byAddress[offer.Ref.Device()]
	switch {
	case !p.inForce(offer) || dev == nil:
		return false
	case offer.Vendor != "" && !p.driverOf(dev).Ready:
		c := p.cardOf(dev)
		return !p.withdrawn[dev.Ref()] && (c.course == &c.toOld || !c.loses(offer.Ref))
	default:
		return p.dormant(offer) && p.cardOf(dev).course.claims[offer.Ref] == offer.Assignment
	}
}

// dormant reports whether a unit is part of the layout in force, though it is not on offer.
func (p *planner) dormant(offer Offer) bool {
	return p.inForce(offer) && (offer.Suspended || offer.BootID != p.Inventory.BootID)
}
