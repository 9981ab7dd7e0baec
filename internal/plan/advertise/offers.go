package advertise

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// offer picks the units of a card that can be served now.
func (a *advertiser) offer(c *model.CardSchedule) {
	unsettled := model.Unsettled(c.Path.Steps)
	for _, f := range c.Path.Units {
		to := c.Path.Assignments[f.Ref()]
		// A GPU's VF may vanish while the driver that made it is coming or going.
		mayVanish := f.Parent != nil && a.node.DriverOf(f).State == model.DriverSwitching
		takenOut := a.schedule.Withdrawn.Has(f.Ref()) || a.schedule.Suspended.Has(f.Ref())
		// A container gets its files only as it starts, so it would go without a module that comes minutes after the driver.
		awaitsModule := !c.Offered.Has(f.Ref()) && a.node.DriverOf(f).IsLoading(to.Features)
		if !f.Predicted && !unsettled.Has(f.Ref()) && !takenOut && usable(f, to) && !mayVanish && !awaitsModule && a.free(c, f, to) {
			a.serve(c, f, to)
		}
	}
}

// usable is false for a GPU that containers cannot have as it is, for want of a driver or because it is sliced.
func usable(f *device.Function, to device.PoolAssignment) bool {
	readyForContainers := f.GPU != nil && (!f.GPU.Divided || hasRoomForSlices(f, to))
	return f.Kind != v1alpha1.KindGPU || to.Mode.Passthrough() || readyForContainers
}

// free reports whether offering f in a pool could not give it to two users at once.
func (a *advertiser) free(c *model.CardSchedule, f *device.Function, to device.PoolAssignment) bool {
	if f.InUse != "" || a.wanted.Withheld.Has(to.Resource) {
		return false
	}
	await := func(why v1alpha1.Problem, holders ...v1alpha1.Holder) bool {
		a.out.Awaited[c.Card], a.found.Poll = append(a.out.Awaited[c.Card], holders...), true
		a.found.Add(why, to.Policy)
		return false
	}
	sharers := append([]*device.Function{f}, f.Slices...)
	if f.IsSlice() {
		sharers = append(sharers, f.Parent)
	}
	if to.Mode.Passthrough() {
		sharers = append(sharers, a.node.Siblings(f)...)
	}
	for _, sharer := range sharers {
		if a.node.ServedElsewhere(sharer, c.Policies, &a.found) {
			return false
		}
		for _, h := range a.node.Holds[sharer.Address] {
			// The kubelet keeps count only of the very IDs that it gave out, under the same name and API.
			sameID := h.ID == "" || hasID(f, to, h.ID) || to.OffersSlice(f.ID(to.Mode), h.ID)
			if counted := h.Under(to) && h.Unit == f.Address && sameID; h.FromKubelet() && !counted {
				name := h.Resource
				if h.Device = sharer.Address; h.API == v1alpha1.APIDRA {
					name += " through a ResourceClaim"
				}
				return await(model.Problem(v1alpha1.ReasonDeviceHeld,
					"%s joins %s when %s, which holds %s as %s, has finished.", f, to.Resource, h, sharer, name), h.Holder.Holder)
			}
		}
	}
	if holders := a.hostHolders(f, to); len(holders) > 0 {
		return await(model.Problem(v1alpha1.ReasonDeviceHeld, "%s joins %s when %s has released it.", f, to.Resource, model.Describe(holders)), holders...)
	}
	return true
}

// hostHolders returns the processes and network namespaces that use a unit which is new to its pool, unknown to the kubelet.
func (a *advertiser) hostHolders(f *device.Function, to device.PoolAssignment) []v1alpha1.Holder {
	switch offer, known := a.node.State.Offers[f.Address]; {
	case known && !offer.Withdrawn, a.node.Allocated(f.Address, to):
		return nil
	case to.Mode.Passthrough():
		a.out.NewVFIOUnits = append(a.out.NewVFIOUnits, f)
	case !f.InOtherNetns:
		return nil
	}
	return a.node.Holders(a.wanted.Layout, device.Step{}, f)
}

// ids returns the kubelet's names for a unit: one, or one for each replica.
func ids(f *device.Function, to device.PoolAssignment) []string {
	if to.Replicas == 0 {
		return []string{f.ID(to.Mode)}
	}
	replicas := make([]string, to.Replicas)
	for i := range replicas {
		replicas[i] = f.ID(to.Mode) + model.ReplicaSeparator + strconv.Itoa(i)
	}
	return replicas
}

// hasID reports whether ids would return id, without making thousands of names for each holder.
func hasID(f *device.Function, to device.PoolAssignment, id string) bool {
	unit, replica, shared := strings.Cut(id, model.ReplicaSeparator)
	if !shared {
		return to.Replicas == 0 && id == f.ID(to.Mode)
	}
	number, err := strconv.Atoi(replica)
	return err == nil && unit == f.ID(to.Mode) && number >= 0 && number < to.Replicas && replica == strconv.Itoa(number)
}

func (a *advertiser) serve(c *model.CardSchedule, f *device.Function, to device.PoolAssignment) {
	before, known := a.node.State.Offers[f.Address]
	if isNew := !known || before.Withdrawn; isNew && f.ReadError != "" {
		return
	}
	// A pod that got the unit now would keep it at the wrong MTU.
	if to.Mode == v1alpha1.ModeContainer && to.MTU != 0 && len(f.Net.Interfaces) == 0 && !f.InOtherNetns && f.ReadError == "" {
		c.Refuse(&a.found, model.About(model.Problem(v1alpha1.ReasonConfiguring,
			"Riser is waiting for each VF of %s to get its network interface, and will then set the MTU. If this lasts, see the node's kernel log (dmesg).",
			f.Ref().Device()), to.Policy))
		return
	}
	unit, err := a.unit(f, to)
	if err != nil {
		return // count reports this error.
	}
	pool := a.pool(to.Resource)
	if len(pool.Units) == 0 {
		// Until a change of mode or API has its slot, the pool is what it was.
		pool.Mode, pool.API = to.Mode, to.API
	}
	a.out.Served[f.Ref().Device()]++
	pool.Units = slices.Grow(pool.Units, to.Replicas)
	for _, unit.ID = range ids(f, to) {
		pool.Units = append(pool.Units, unit)
	}
	offer := model.Offer{Ref: f.Ref(), Assignment: to, BootID: a.node.Inventory.BootID, Net: f.Net, Model: before.Model}
	if offer.FormerFeatures = a.node.FeaturesStillHeld(f.Address, to); offer.FormerFeatures != (device.Features{}) {
		a.found.Poll = true // No event tells of a pod's end.
	}
	if f.Kind == v1alpha1.KindNIC && to.Mode == v1alpha1.ModeContainer {
		offer.NetDriver, offer.RebindingSince = f.Driver, f.RebindingSince
		a.found.Poll = a.found.Poll || f.RebindingSince != nil
	}
	if dev := cmp.Or(f.Parent, f); dev.ReadError == "" {
		offer.Model = dev.Model()
	}
	if goesByGPUsID := f.IsSlice() || to.Mode == v1alpha1.ModeContainer; goesByGPUsID && f.GPU != nil {
		offer.ID, offer.Vendor, offer.Driver = f.GPU.ID, a.node.DriverOf(f).Vendor, f.Driver
	}
	a.out.Offers[f.Address] = offer
}

func (a *advertiser) unit(f *device.Function, to device.PoolAssignment) (device.Unit, error) {
	access, err := a.node.Inventory.Families.Access(f, to, a.node.Inventory.Host)
	unit := device.Unit{
		ID: f.ID(to.Mode), Device: f.ID(to.Mode), Parent: f.Ref().Device(), PCIeRoot: f.PCIeRoot, Bridges: f.Bridges, API: to.API, Access: access,
		Hardware: device.Hardware{Address: device.Ref(f.Address).Device(), Kind: f.Kind, Vendor: f.Vendor, DeviceID: f.DeviceID, Product: f.Product},
	}
	if faults := a.faults(f, to); len(faults) > 0 {
		unit.Unhealthy = faults[0].String()
	}
	if degradations := a.node.Health.Degradations(f); len(degradations) > 0 {
		unit.Degraded = degradations[0].String()
	}
	if f.GPU != nil {
		unit.Hardware.MemoryMiB, unit.Hardware.Product = f.GPU.MemoryMiB, cmp.Or(f.Product, f.GPU.Name)
	}
	unit.Hardware.Profile, unit.OnDemand = profileOf(f), a.withAccess(slicesOnDemand(f, to), f, to)
	if card := a.node.ByAddress[unit.Parent]; card.GPU != nil {
		unit.Fabric = card.GPU.Fabric
	}
	if !to.ExcludeTopology {
		unit.NUMANode = f.NUMANode
	}
	return unit, err
}

// faults returns a unit's faults, but for a port that is down only until the plan's steps are done.
func (a *advertiser) faults(f *device.Function, to device.PoolAssignment) []device.Fault {
	raisesPort := func(step device.Step) bool { return step.Function == f.Parent && step.Value == device.LinkUp }
	return slices.DeleteFunc(a.node.Health.UnitFaults(f, to), func(fault device.Fault) bool {
		if fault.Code != device.FaultPortDown {
			return false
		}
		return f.Parent == nil || slices.ContainsFunc(a.schedule.Cards[a.node.CardOf(f).Index].ToWanted.Steps, raisesPort)
	})
}

// retireOffers remembers the units that are not offered now, for as long as they matter: while
// they are held, or are to come back after a reboot or with their driver.
func (a *advertiser) retireOffers() {
	n, served := a.node, map[model.UnitName]bool{}
	for address, offer := range a.out.Offers {
		served[offer.Name(address)] = true
	}
	for _, address := range slices.Sorted(maps.Keys(n.State.Offers)) {
		if _, offered := a.out.Offers[address]; offered {
			continue
		}
		offer, f := n.State.Offers[address], n.ByAddress[address]
		inPod, returning := f != nil && f.InOtherNetns, a.returning(offer)
		if held := inPod || n.Usage.Unknown != "" || n.Allocated(address, offer.Assignment); !held && !returning {
			continue
		}
		offer.Withdrawn, offer.Suspended = !returning, returning
		if served[offer.Name(address)] {
			offer.ID = "" // A driver has moved the ID to another unit, and the kubelet goes by that one.
		}
		a.out.Offers[address], a.found.Poll = offer, a.found.Poll || offer.Withdrawn
		if f == nil || offer.BootID != n.Inventory.BootID || !usable(f, offer.Assignment) {
			continue
		}
		if unit, err := a.unit(f, offer.Assignment); err == nil {
			pool := a.pool(offer.Assignment.Resource)
			pool.Retired = append(pool.Retired, unit)
		}
	}
}

// returning reports whether a unit is off offer only because of a reboot, a repair, or its driver's absence.
func (a *advertiser) returning(offer model.Offer) bool {
	n, dev := a.node, a.node.ByAddress[offer.Ref.Device()]
	if !n.IsInForce(offer) || dev == nil {
		return false
	}
	c := a.schedule.Cards[n.CardOf(dev).Index]
	if offer.Vendor != "" && !n.DriverOf(dev).Ready {
		givenUp := c.FollowsWanted() && slices.ContainsFunc(c.Losses, func(loss model.Loss) bool { return loss.Ref == offer.Ref })
		return !givenUp && !a.schedule.Withdrawn.Has(dev.Ref())
	}
	repairing := a.schedule.Suspended.Has(offer.Ref) || offer.Vendor != "" && a.schedule.Suspended.Has(dev.Ref())
	if hidden := offer.Vendor != "" && dev.GPU == nil; repairing && hidden {
		return true
	}
	return (repairing || n.AwaitsRebuild(offer)) && c.Path.Assignments[offer.Ref] == offer.Assignment
}
