// Package match turns the policies into the wanted layout: each card's VFs or slices, and each unit's pool.
// An earlier pool wins over a later one.
package match

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// Layout returns what the policies ask of the node.
func Layout(n *model.Node) (*model.Wanted, model.Findings) {
	w := &model.Wanted{
		Layout: model.NewLayout(), Withheld: sets.New[string](), Owners: map[device.Ref]*model.Entry{},
		Displaced: map[model.PoolName]string{}, NeedIOMMU: sets.New[string](),
	}
	for range n.Cards {
		w.Refused = append(w.Refused, sets.New[string]())
	}
	b := &builder{node: n, wanted: w, conflicts: conflicts{node: n, wanted: w}}
	b.orderEntries()
	b.withhold()
	b.withholdUntilReboot()
	b.conflicts.overNode()
	b.divideIntoVFs()
	b.divideGPUs()
	assign(b)
	b.explainEmptyPools()
	b.warnOfIndexes()
	for _, e := range b.entries {
		e.MayFill = b.mayFill(e)
	}
	w.Excluders, w.Overrides = b.excluders(), b.conflicts.overrides()
	return w, b.found
}

// builder fills in a wanted layout.
type builder struct {
	node      *model.Node
	entries   []*entry
	wanted    *model.Wanted
	conflicts conflicts
	found     model.Findings
}

// refuse reports that a device cannot be what a pool asks. Whatever else the pool's policy would take
// away on that card then waits until the policy is corrected.
func (b *builder) refuse(f *device.Function, e *entry, why v1alpha1.Problem) {
	c := b.node.CardOf(f)
	b.wanted.Refused[c.Index].Insert(e.Policy)
	b.found.Refuse(c, e.Blame(why))
}

// refuseEverywhere is refuse for a pool that can have no device at all.
func (b *builder) refuseEverywhere(e *entry, why v1alpha1.Problem) {
	for _, refused := range b.wanted.Refused {
		refused.Insert(e.Policy)
	}
	b.found.Add(e.Blame(why))
}

// withhold withholds each pool that another plugin serves, or whose held IDs cannot all be placed: any of
// its units might then be one that is held.
func (b *builder) withhold() {
	n := b.node
	ownsDriver := slices.ContainsFunc(slices.Collect(maps.Values(n.Drivers)), func(d model.Driver) bool { return d.Owner != "" })
	managesDevices := len(b.entries)+len(n.Originals)+len(n.State.Offers) > 0 || ownsDriver
	if n.Usage.Unknown != "" && managesDevices {
		b.found.Poll = true
		b.found.Add(model.Problem(v1alpha1.ReasonKubeletUnreachable,
			"Nothing is changed until the kubelet says which devices are held: %s. Check the kubelet, and the chart's kubeletDir.", n.Usage.Unknown))
	}
	served := sets.New[string]()
	for _, e := range b.wanted.Named {
		if !n.Usage.ForeignResources[e.ResourceName] {
			served.Insert(e.ResourceName)
			continue
		}
		b.withholdPool(e.ResourceName, model.Problem(v1alpha1.ReasonForeignOwner,
			"Another device plugin serves %s, so Riser neither serves it nor changes its devices. Stop that plugin on this node to hand it over.",
			e.ResourceName))
	}
	for _, id := range slices.Sorted(maps.Keys(n.Holds)) {
		for _, holder := range n.Holds[id] {
			if served.Has(holder.Resource) && !device.IsAddress(device.Ref(id).Device()) {
				b.withholdPool(holder.Resource, model.Problem(v1alpha1.ReasonUnknownHolder,
					"%s is withheld: %s holds it under the ID %q, which could be any of its devices. Let that pod finish, or delete it.",
					holder.Resource, holder, id))
			}
		}
	}
}

func (b *builder) withholdPool(resource string, why v1alpha1.Problem) {
	for _, e := range b.entries {
		if e.ResourceName == resource {
			why = e.Blame(why)
		}
	}
	b.wanted.Withheld.Insert(resource)
	why.ResourceName, b.found.Poll = resource, true
	b.found.Add(why)
}

// withholdUntilReboot withholds the new pools of a policy for which OpenShift has yet to reboot the node.
// Their holders would lose their work, or hold up that reboot. A pool that the node offers already goes on.
func (b *builder) withholdUntilReboot() {
	if b.node.Spec.OpenShift == nil {
		return
	}
	offered := sets.New[string]()
	for _, offer := range b.node.State.Offers {
		offered.Insert(offer.Assignment.Resource)
	}
	for _, e := range b.entries {
		if b.node.Spec.AwaitsReboot(e.Policy) && !offered.Has(e.ResourceName) {
			b.wanted.Withheld.Insert(e.ResourceName)
			b.found.Add(model.Problem(v1alpha1.ReasonMachineConfigPending,
				"%s is offered once the node has rebooted for its MachineConfig.", e.ResourceName), e.Policy)
		}
	}
}

// explainEmptyPools reports what a pool passed over, if that has left the pool with nothing.
func (b *builder) explainEmptyPools() {
	filled := sets.New[string]()
	for _, to := range b.wanted.Assignments {
		filled.Insert(to.Resource)
	}
	for _, vfs := range b.wanted.DriverVFs {
		filled.Insert(vfs.Assignment.Resource)
	}
	for _, e := range b.entries {
		for _, why := range e.passedOver {
			if !filled.Has(e.ResourceName) && !e.Optional() {
				b.found.Add(e.Blame(why))
			}
		}
	}
}

func (b *builder) mayFill(e *entry) bool {
	for address, division := range b.wanted.Divisions {
		if division.Policy == e.Policy && len(b.node.PartsUnder(b.wanted.Layout, b.node.ByAddress[address]).Functions) == 0 {
			return true
		}
	}
	return len(e.Undecided) > 0
}

func (b *builder) excluders() map[string][]string {
	policies := map[string][]string{}
	for _, e := range b.entries {
		for _, dev := range b.node.Inventory.Devices {
			if len(e.Match.Exclude) > 0 && !b.node.Policies.IsDefault(e.Policy) && e.selector.excludes(lineage(b.node, dev)) {
				policies[dev.Address] = append(policies[dev.Address], e.Policy)
			}
		}
	}
	return policies
}

// Driverless reports each GPU that a pool for containers passes over only because it has no driver
// for match.drivers to find. The node would otherwise be Ready, and lose its startup taint, with no GPU.
func Driverless(n *model.Node, w *model.Wanted) (found model.Findings) {
	for _, dev := range n.Inventory.Devices {
		unbound := dev.Driver == "" && dev.Override == ""
		unusable := unbound || slices.Contains(n.Vendors.TraitsOf(dev).UnusableDrivers, dev.Driver)
		_, divided := w.Divisions[dev.Address]
		if !unusable || n.Vendors.Of(dev) == nil || w.Owners[dev.Ref()] != nil || divided {
			continue
		}
		i := slices.IndexFunc(w.Entries, func(e *model.Entry) bool {
			return e.Mode == v1alpha1.ModeContainer && len(e.Match.Drivers) > 0 && newSelector(e.Match).matches(lineage(n, dev))
		})
		if i >= 0 {
			found.Poll = true // A driver's files appear without an event.
			found.Add(n.MissingDriver(dev, w.Entries[i].Policy))
		}
	}
	return found
}
