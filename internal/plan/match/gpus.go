package match

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// divideGPUs has each vendor decide how its GPUs are sliced.
func (b *builder) divideGPUs() {
	n := b.node
	for _, vendor := range n.Vendors {
		var gpus []*device.Function
		requests := map[string][]device.DivisionRequest{}
		for _, dev := range n.Inventory.Devices {
			if _, hasVFs := b.wanted.Divisions[dev.Address]; hasVFs || n.Vendors.Of(dev) != vendor {
				continue
			}
			switch asked := b.requestsFor(vendor, dev); {
			case dev.GPU != nil && !awaitsOtherDriver(n, dev, asked):
				gpus = append(gpus, dev)
				if len(asked) > 0 {
					requests[dev.Address] = asked
				}
			case len(asked) > 0:
				// Without the driver it is only known that the GPU will not be whole.
				b.divideGPU(dev, asked[0].Rank, n.InForce.Divisions[dev.Address].Settings)
			case b.hidesSlices(dev):
				b.wanted.Divisions[dev.Address] = n.InForce.Divisions[dev.Address]
			}
		}
		if len(requests) == 0 {
			continue
		}
		decisions := b.decide(vendor, gpus, requests)
		for _, dev := range gpus {
			b.follow(dev, decisions[dev.Address])
		}
	}
}

// hidesSlices reports whether a GPU's driver is away while slices that Riser made are to come back. Whether
// the pools still want those slices cannot be told until then, so the GPU's division stays in force.
func (b *builder) hidesSlices(dev *device.Function) bool {
	_, divided := b.node.InForce.Divisions[dev.Address]
	passedThrough := slices.ContainsFunc(b.entries, func(e *entry) bool {
		return e.Mode.Passthrough() && !e.request.ForVMs() && e.selector.matches(lineage(b.node, dev))
	})
	return divided && !passedThrough && slices.ContainsFunc(b.node.CardOf(dev).Offers, func(offer model.Offer) bool {
		return offer.Ref.Device() == dev.Address && b.node.AwaitsDriver(offer) && b.wanted.Lists(offer.Assignment)
	})
}

// awaitsOtherDriver reports whether a GPU's driver is yet to be replaced for what is asked of the GPU. Slices
// for VMs need another driver than slices for containers.
func awaitsOtherDriver(n *model.Node, dev *device.Function, asked []device.DivisionRequest) bool {
	return len(asked) > 0 && asked[0].ForVMs() != n.SlicesForVMs(dev) && n.DriverOf(dev).Changing()
}

// requestsFor returns the pools' requests to divide a GPU, unless an earlier pool takes the GPU whole.
func (b *builder) requestsFor(vendor device.Vendor, dev *device.Function) (asked []device.DivisionRequest) {
	var whole *entry
	n, ids := b.node, lineage(b.node, dev)
	for _, e := range b.entries {
		switch {
		case e.SRIOV != nil || !e.selector.matches(ids) || !e.selector.matchesDriver(ids) || boundToOtherDriver(n, e, dev):
		case e.request.Empty() && len(asked) > 0:
			if !asked[0].Uniform() {
				b.conflicts.tie(e.Policy, b.entries[asked[0].Rank].Policy, n.CardOf(dev), dev.Address)
			}
		case e.request.Empty():
			if canBeWhole := e.Mode.Passthrough() || !n.Vendors.Predict(dev, n.FoundSettings(dev)).Divided; canBeWhole && whole == nil {
				whole = e
			}
		case e.request.OnDemand() != "" && vendor.Fits(e.request, dev) && len(asked) > 0:
			b.conflicts.record(e.Policy, b.entries[asked[0].Rank].Policy, n.CardOf(dev), dev.Address)
		case e.request.OnDemand() != "" && vendor.Fits(e.request, dev):
			whole = cmp.Or(whole, e)
		case !vendor.Divides(e.request):
		case whole != nil:
			e.refused.Insert(dev.Address)
			b.conflicts.record(e.Policy, whole.Policy, n.CardOf(dev), dev.Address)
		default:
			asked = append(asked, e.request)
		}
	}
	return asked
}

// boundToOtherDriver reports whether someone else has taken a GPU from its driver, as for a VM. A pool for
// containers takes such a GPU back only by name.
func boundToOtherDriver(n *model.Node, e *entry, f *device.Function) bool {
	if f.Kind != v1alpha1.KindGPU || e.Mode.Passthrough() || f.Driver == "" || f.OnHostDriver() {
		return false
	}
	_, wasOffered := n.InForce.Assignments[f.Ref()]
	return !wasOffered && !n.Changed(f, device.SettingDriver) && !e.selector.names(lineage(n, f))
}

func (b *builder) divideGPU(dev *device.Function, rank int, settings map[device.Setting]string) {
	e := b.entries[rank]
	b.wanted.Divisions[dev.Address] = device.Division{Policy: e.Policy, Resource: e.ResourceName, Settings: settings}
}

// follow acts on a vendor's decision for one GPU.
func (b *builder) follow(dev *device.Function, decision device.Decision) {
	n := b.node
	b.found.Partial = b.found.Partial || decision.Partial
	if len(decision.Settings) > 0 {
		b.divideGPU(dev, decision.Rank, decision.Settings)
	}
	for _, rank := range slices.Sorted(maps.Keys(decision.Refusals)) {
		e, refusal := b.entries[rank], decision.Refusals[rank]
		e.refused.Insert(dev.Address)
		why := model.Problem(v1alpha1.ReasonUnsupportedDevice, "%s cannot be divided for the %s: %s.", dev, e, refusal.Why)
		switch {
		case refusal.Winner != nil && b.entries[*refusal.Winner].Policy != e.Policy:
			b.conflicts.record(e.Policy, b.entries[*refusal.Winner].Policy, n.CardOf(dev), fmt.Sprint("the division of ", dev))
		case refusal.Taken && len(e.Match.Addresses)+len(e.Match.Indexes) == 0:
			// A pool for the rest of the GPUs need not exclude those that an earlier pool has.
			why.Reason = v1alpha1.ReasonPoolConflict
			e.passedOver = append(e.passedOver, why)
		case refusal.Winner != nil:
			why.Reason = v1alpha1.ReasonPoolConflict
			b.found.Add(e.Blame(why))
		case !canHaveSlices(n, dev) && !e.selector.names(lineage(n, dev)):
			e.passedOver = append(e.passedOver, why)
		default:
			// A mistake in an edit must neither take away the GPU's slices, nor hand the GPU out whole.
			b.refuse(dev, e, why)
			if old, divided := n.InForce.Divisions[dev.Address]; divided {
				b.keepDivision(dev, old)
			} else if _, wasOffered := n.InForce.Assignments[dev.Ref()]; len(decision.Settings) == 0 && !wasOffered {
				b.wanted.Owners[dev.Ref()] = e.Entry
			}
		}
	}
}

// keepDivision lets a GPU keep its division, and so the GPUs that follow it, unless they have been given another.
func (b *builder) keepDivision(dev *device.Function, kept device.Division) {
	b.wanted.Divisions[dev.Address] = kept
	for _, peer := range b.node.Peers(dev) {
		_, decided := b.wanted.Divisions[peer.Address]
		if old := b.node.InForce.Divisions[peer.Address]; !decided && old.Policy == kept.Policy && old.Resource == kept.Resource {
			b.wanted.Divisions[peer.Address] = old
		}
	}
}

// decide has a vendor divide its GPUs, but refuses each request that would also cut up a GPU which
// another pool offers as it is. That pool's name would come to mean a smaller device.
func (b *builder) decide(vendor device.Vendor, gpus []*device.Function, requests map[string][]device.DivisionRequest) map[string]device.Decision {
	refusals := map[string]map[int]device.Refusal{}
	for {
		decisions := vendor.Divide(gpus, requests, b.node.FoundSettings)
		shrunk := func(dev *device.Function) *entry {
			return b.shrunkPool(vendor, dev, requests[dev.Address], decisions[dev.Address])
		}
		i := slices.IndexFunc(gpus, func(dev *device.Function) bool { return shrunk(dev) != nil })
		if i < 0 {
			for address, refused := range refusals {
				decision := decisions[address]
				maps.Copy(refused, decision.Refusals)
				decision.Refusals = refused
				decisions[address] = decision
			}
			return decisions
		}
		follower, rank := gpus[i], decisions[gpus[i].Address].Rank
		why := fmt.Sprintf("that would also divide %s, in the same %s, and make the %s offer smaller devices. "+
			"Give the other GPUs there a pool with partition, or list them in match.exclude", follower, vendor.Traits().Fabric, shrunk(follower))
		for _, address := range b.node.CardOf(follower).Keys {
			if j := slices.IndexFunc(requests[address], func(r device.DivisionRequest) bool { return r.Rank == rank }); j >= 0 {
				requests[address] = slices.Delete(requests[address], j, j+1)
				if refusals[address] == nil {
					refusals[address] = map[int]device.Refusal{}
				}
				refusals[address][rank] = device.Refusal{Why: why}
			}
		}
	}
}

// shrunkPool returns the pool without a partition that would get the smaller parts of a GPU which only
// follows another's division, or nil. A GPU that follows that division already goes on doing so.
func (b *builder) shrunkPool(vendor device.Vendor, dev *device.Function, asked []device.DivisionRequest, decision device.Decision) *entry {
	if len(decision.Settings) == 0 || slices.ContainsFunc(asked, func(r device.DivisionRequest) bool { return r.Rank == decision.Rank }) {
		return nil
	}
	if was := b.node.State.Divisions[dev.Address]; was.Resource == b.entries[decision.Rank].ResourceName && maps.Equal(was.Settings, decision.Settings) {
		return nil
	}
	found := b.node.FoundSettings(dev)
	next := maps.Clone(found)
	maps.Copy(next, decision.Settings)
	if len(vendor.Slices(dev, next).Profiles) <= max(1, len(vendor.Slices(dev, found).Profiles)) {
		return nil
	}
	ids := lineage(b.node, dev)
	for _, e := range b.entries {
		switch {
		case !e.selector.matches(ids) || !e.selector.matchesDriver(ids):
		case e.request.Uniform():
			return nil
		case e.Mode == v1alpha1.ModeContainer && e.request.Empty() && e.SRIOV == nil:
			return e
		}
	}
	return nil
}
