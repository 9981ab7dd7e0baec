package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// hold is a holder, with the address of what it was given.
type hold struct {
	Holder
	unit string
}

// under reports whether the holder got its device under a claim's name, and through its API.
func (h hold) under(claim device.PoolAssignment) bool {
	return h.Resource == claim.Resource && h.API == claim.API
}

// name says under which name, and API, the holder got its device.
func (h hold) name() string {
	if h.API == v1alpha1.APIDRA {
		return h.Resource + " through a ResourceClaim"
	}
	return h.Resource
}

// resolveHolders turns the kubelet's device IDs into addresses.
func (p *planner) resolveHolders() {
	byID := map[string]string{}
	for address, f := range p.byAddress {
		if f.GPU != nil && !f.GPU.Divided {
			byID[f.GPU.ID] = address
		}
	}
	// What an ID meant when it was offered comes first: it may have gone with the driver.
	offeredAs := map[unitName]string{}
	for address, offer := range p.State.Offers {
		offeredAs[offer.name(address)] = address
	}
	resolve := func(resource, key, id string) string {
		id, _, _ = strings.Cut(cmp.Or(id, key), replicaSeparator)
		return cmp.Or(offeredAs[unitName{resource, id}], byID[id], key)
	}

	p.holds, p.foreign = map[string][]hold{}, map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(p.Usage.Holders)) {
		for _, holder := range p.Usage.Holders[key] {
			unit := key
			if holder.Resource != "" {
				unit = resolve(holder.Resource, key, holder.ID)
			}
			// A slice that cannot be seen any more is still a hold on its GPU.
			at := unit
			if p.byAddress[at] == nil {
				at = device.Ref(unit).Device()
			}
			p.holds[at] = append(p.holds[at], hold{holder, unit})
		}
	}
	for key, resource := range p.Usage.ForeignDevices {
		p.foreign[resolve(resource, key, "")] = resource
	}
	for address, f := range p.byAddress {
		if driver := p.Usage.ForeignGPUs[f.Vendor]; driver != "" && f.Kind == v1alpha1.KindGPU {
			p.foreign[address] = "claims on " + driver
		}
	}
}

// holders returns what stands in the way of a step on f towards a layout.
func (p *planner) holders(step device.Step, f *device.Function, l layout) []v1alpha1.Holder {
	var holders []v1alpha1.Holder
	for _, h := range p.holds[f.Address] {
		// A pod keeps its allocation over a reboot, but cannot start until the unit is offered again.
		// Making the unit what it was is therefore no harm to that pod.
		offer, known := p.State.Offers[h.unit]
		claim, claimed := l.claims[offer.Ref]
		// Nor is it to one whose slice went with a restart of the driver.
		sliceGone := offer.Suspended && p.byAddress[h.unit] == nil && claimed &&
			step.Spec.DividesGPU() && step.Value == p.old.divisions[offer.Ref.Device()].Settings[step.Setting]
		rebuilding := known && (offer.BootID != p.Inventory.BootID || sliceGone) && (!claimed || claim == offer.Assignment) && h.under(offer.Assignment)
		if !rebuilding && h.Obstructs(step) {
			h.Device = f.Address
			holders = append(holders, h.Holder.Holder)
		}
	}
	if f.InOtherNetns && len(holders) == 0 {
		holders = append(holders, v1alpha1.Holder{Device: f.Address, Description: "a network namespace that has its interface"})
	}
	return holders
}

// holdersOf returns the holders of everything that steps affect, each once.
func (p *planner) holdersOf(l layout, steps ...device.Step) []v1alpha1.Holder {
	var all []v1alpha1.Holder
	seen := set[string]{}
	for _, step := range steps {
		for _, f := range step.Affects {
			for _, holder := range p.holders(step, f, l) {
				// One pod can be found twice: by name through the kubelet, and by UID through an open file.
				if !seen[holder.String()] && (holder.PodUID == "" || !seen[string(holder.PodUID)]) {
					all = append(all, holder)
				}
				seen.add(holder.String(), string(holder.PodUID))
			}
		}
	}
	return all
}

// allocated reports whether the kubelet has given a unit to a pod under a claim's name and API.
func (p *planner) allocated(unit string, claim device.PoolAssignment) bool {
	return slices.ContainsFunc(slices.Concat(p.holds[unit], p.holds[device.Ref(unit).Device()]), func(h hold) bool {
		return h.unit == unit && h.under(claim)
	})
}

// heldAsClaimed reports whether a pod has f, and got it as the claim describes it.
func (p *planner) heldAsClaimed(f *device.Function, claim device.PoolAssignment) bool {
	offer := p.State.Offers[f.Address]
	return offer.Assignment == claim && !offer.Withdrawn && offer.BootID == p.Inventory.BootID && p.allocated(f.Address, claim)
}
