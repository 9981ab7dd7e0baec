package model

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// ReplicaSeparator stands between a shared unit's ID and a replica's number, as other plugins have it.
const ReplicaSeparator = "::"

// Hold is a holder, with the address of the unit that it was given.
type Hold struct {
	Holder
	Unit string
}

// Under reports whether the holder got its device under a pool's name, and through that pool's API.
func (h Hold) Under(to device.PoolAssignment) bool {
	return h.Resource == to.Resource && h.API == to.API
}

// FromKubelet reports whether the kubelet allocated the device.
func (h Hold) FromKubelet() bool { return h.Resource != "" }

// resolveHolders turns the kubelet's device IDs into addresses.
func resolveHolders(n *Node) (holds map[string][]Hold, foreign map[string]string) {
	byID := map[string]string{}
	for address, f := range n.ByAddress {
		if f.GPU != nil && !f.GPU.Divided {
			byID[f.GPU.ID] = address
		}
	}
	// What an ID meant when it was offered comes first, as the ID may have gone with the driver.
	offeredAs := map[UnitName]string{}
	for address, offer := range n.State.Offers {
		offeredAs[offer.Name(address)] = address
	}
	resolve := func(resource, key, id string) string {
		id, _, _ = strings.Cut(cmp.Or(id, key), ReplicaSeparator)
		return cmp.Or(offeredAs[UnitName{resource, id}], byID[id], key)
	}

	holds, foreign = map[string][]Hold{}, map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(n.Usage.Holders)) {
		for _, holder := range n.Usage.Holders[key] {
			unit := key
			if holder.Resource != "" {
				unit = resolve(holder.Resource, key, holder.ID)
			}
			// A slice that cannot be seen any more is still a hold on its GPU.
			at := unit
			if n.ByAddress[at] == nil {
				at = device.Ref(unit).Device()
			}
			holds[at] = append(holds[at], Hold{holder, unit})
		}
	}
	for key, resource := range n.Usage.ForeignDevices {
		foreign[resolve(resource, key, "")] = resource
	}
	for address, f := range n.ByAddress {
		if driver := n.Usage.ForeignGPUs[f.Vendor]; driver != "" && f.Kind == v1alpha1.KindGPU {
			foreign[address] = "claims on " + driver
		}
	}
	return holds, foreign
}

// Holders returns what stands in the way of a step on f towards a layout.
func (n *Node) Holders(l Layout, step device.Step, f *device.Function) []v1alpha1.Holder {
	var holders []v1alpha1.Holder
	for _, h := range n.Holds[f.Address] {
		if h.Obstructs(step) && !rebuildsFor(n, h, l, step) {
			h.Device = f.Address
			holders = append(holders, h.Holder.Holder)
		}
	}
	if f.InOtherNetns && len(holders) == 0 {
		holders = append(holders, v1alpha1.Holder{Device: f.Address, Description: "a network namespace that has its interface"})
	}
	return holders
}

// rebuildsFor reports whether a step only makes a holder's unit what it was. A pod keeps its allocation over
// a reboot, or over a restart of the driver that took its slice, but cannot start until the unit is back.
func rebuildsFor(n *Node, h Hold, l Layout, step device.Step) bool {
	offer, known := n.State.Offers[h.Unit]
	next, assigned := l.Assignments[offer.Ref]
	remakesSlice := offer.Suspended && n.ByAddress[h.Unit] == nil && assigned &&
		step.Spec.DividesGPU() && step.Value == n.InForce.Divisions[offer.Ref.Device()].Settings[step.Setting]
	gone := offer.BootID != n.Inventory.BootID || remakesSlice
	unchanged := !assigned || next == offer.Assignment
	return known && gone && unchanged && h.Under(offer.Assignment)
}

// HoldersOf returns the holders of everything that steps affect, each once.
func (n *Node) HoldersOf(l Layout, steps ...device.Step) []v1alpha1.Holder {
	var all []v1alpha1.Holder
	seen := sets.New[string]()
	for _, step := range steps {
		for _, f := range step.Affects {
			for _, holder := range n.Holders(l, step, f) {
				// One pod can be found twice: by name through the kubelet, and by UID through an open file.
				names := []string{holder.String(), cmp.Or(string(holder.PodUID), holder.String())}
				if !seen.HasAny(names...) {
					all = append(all, holder)
				}
				seen.Insert(names...)
			}
		}
	}
	return all
}

// Allocated reports whether the kubelet has given a unit to a pod under a pool's name and API.
func (n *Node) Allocated(unit string, to device.PoolAssignment) bool {
	return slices.ContainsFunc(slices.Concat(n.Holds[unit], n.Holds[device.Ref(unit).Device()]), func(h Hold) bool {
		return h.Unit == unit && h.Under(to)
	})
}

// ServedElsewhere reports whether another plugin offers f. If so, found gets a problem for the policies, unless the plugin
// has one of their own resource names, which is reported once for the pool.
func (n *Node) ServedElsewhere(f *device.Function, policies []string, found *Findings) bool {
	resource, foreign := n.Foreign[f.Address]
	reported := n.Usage.ForeignResources[resource] && slices.ContainsFunc(n.Spec.Policies, func(policy v1alpha1.AssignedPolicy) bool {
		return policy.HasPool(resource)
	})
	if foreign && !reported {
		found.Poll = true
		found.Add(Problem(v1alpha1.ReasonForeignOwner,
			"Another plugin serves devices of %s as %s, so Riser leaves them alone. Stop that plugin on this node to hand them over.",
			f.Ref().Device(), resource), policies...)
	}
	return foreign
}
