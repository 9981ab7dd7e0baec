package plan

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// claimer gives each unit to the first pool that matches it.
type claimer struct {
	*planner
	// parts holds each device's VFs or slices under the wanted layout, and divided whether it is no unit itself.
	parts   map[string][]*device.Function
	divided set[string]
}

func (p *planner) claim() {
	c := claimer{planner: p, parts: map[string][]*device.Function{}, divided: set[string]{}}
	for _, dev := range p.Inventory.Devices {
		c.parts[dev.Address], c.divided[dev.Address] = p.partsUnder(p.wanted, dev)
	}
	total := 0
	for _, e := range p.entries {
		units, each := c.candidates(e), max(1, e.replicas())
		free := each * len(slices.DeleteFunc(slices.Clone(units), func(f *device.Function) bool { return c.owners[f.Ref()] != nil }))
		if total+free > v1alpha1.MaxUnitsPerNode {
			p.refuseEverywhere(e, problem(v1alpha1.ReasonTooManyUnits,
				"The %s claims nothing: its %d units would take the node past %d. Match fewer devices.", e, free, v1alpha1.MaxUnitsPerNode))
			continue
		}
		before := len(p.wanted.claims)
		for _, f := range units {
			c.take(e, f)
		}
		total += each * (len(p.wanted.claims) - before)
	}
}

// candidates returns the units that an entry matches.
func (c claimer) candidates(e *entry) []*device.Function {
	var units []*device.Function
	for _, dev := range c.Inventory.Devices {
		matched := slices.DeleteFunc(c.unitsOf(e, dev), func(f *device.Function) bool { return !c.matches(e, f) })
		if limit, limited := e.request.Limit(); limited {
			// The slices beyond its count are those of other pools with the same profile.
			matched = slices.DeleteFunc(matched, func(f *device.Function) bool { return c.owners[f.Ref()] != nil })
			matched = matched[:min(len(matched), limit)]
		}
		units = append(units, matched...)
	}
	return units
}

// unitsOf returns what a device comes as to an entry: in parts, or whole.
func (c claimer) unitsOf(e *entry, dev *device.Function) []*device.Function {
	parts := c.parts[dev.Address]
	_, asked := c.wanted.divisions[dev.Address]
	switch sliced := c.divided[dev.Address] && (len(parts) == 0 || parts[0].IsSlice()); {
	case e.VGPU != nil && sliced:
		return slices.Clone(parts)
	case dev.Bridge(), e.VGPU != nil, e.SRIOV != nil && (sliced || len(parts) == 0), e.Mode.Passthrough() && sliced && asked:
		return nil
	case !c.divided[dev.Address], e.Mode.Passthrough() && sliced:
		return []*device.Function{dev}
	default:
		return slices.Clone(parts)
	}
}

func (c claimer) matches(e *entry, f *device.Function) bool {
	lineage := c.lineage(f)
	if !e.vfs.contains(f.Index) || !c.fits(e, f) || !e.matcher.matches(lineage) || !e.matcher.intends(lineage) || c.parked(e, f) {
		return false
	}
	if len(e.Match.Drivers) > 0 && f.Predicted && lineage[0].driver == "" {
		c.out.Partial = true
		e.undecided.add(f.Ref().Device())
	}
	return e.matcher.matchesDriver(lineage)
}

// owner returns the pool that has taken f, or the GPU that it is a slice of, or one of its slices.
func (c claimer) owner(f *device.Function) *entry {
	owner := c.owners[f.Ref()]
	if f.IsSlice() {
		return cmp.Or(owner, c.owners[f.Parent.Ref()])
	}
	for _, slice := range c.parts[f.Address] {
		owner = cmp.Or(owner, c.owners[slice.Ref()])
	}
	return owner
}

func (c claimer) take(e *entry, f *device.Function) {
	ref := f.Ref()
	if owner := c.owner(f); owner != nil {
		// Two pools that would make the same of a unit do not disagree.
		same := e.claim(false)
		same.Policy = owner.policy
		if same == owner.claim(false) && c.owners[ref] == owner {
			c.findings.lose(e.policy, owner.policy, f.String())
		} else {
			c.outvote(e.policy, owner.policy, c.cardOf(f), f.String())
		}
		return
	}
	old, wasOffered := c.old.claims[ref]
	if e.refused[ref.Device()] {
		if wasOffered && old.Policy == e.policy {
			c.owners[ref], c.wanted.claims[ref] = e, old
		}
		return
	}

	c.owners[ref] = e
	lineage := c.lineage(f)
	if why := c.obstacle(e, f); why != nil {
		if why.Reason == v1alpha1.ReasonDeviceInUse && !wasOffered && !e.matcher.names(lineage[:1]) {
			e.passedOver = append(e.passedOver, *why)
			return
		}
		c.refuseEntry(c.cardOf(f), e, *why)
		// A mistake in an edit must not take away a unit that works.
		if wasOffered {
			c.wanted.claims[ref] = old
		}
		return
	}
	claim := e.claim(e.matcher.names(lineage[len(lineage)-1:]))
	if _, err := c.unit(f, claim); err != nil && wasOffered && f.ReadError == "" {
		c.refuseEntry(c.cardOf(f), e, missingFiles(f, claim, err))
		claim = old
	}
	c.wanted.claims[ref] = claim
	if claim.Mode.Passthrough() {
		for _, sibling := range c.siblings(f) {
			c.owners[sibling.Ref()] = e
		}
	}
}

// obstacle says why an entry cannot have a unit that it matches.
func (c claimer) obstacle(e *entry, f *device.Function) *v1alpha1.Problem {
	switch {
	case f.InUse != "":
		return new(problem(v1alpha1.ReasonDeviceInUse,
			"%s cannot join the %s: the host uses it (%s). Leave it out of the match, or stop using it on the host.", f, e, f.InUse))
	case e.claim(false).MTU > maxMTU(f, e.Mode):
		return new(problem(v1alpha1.ReasonUnsupportedDevice,
			"The VFs of %s cannot have the MTU %d of the %s: they allow %d. Lower sriov.mtu.", f.Ref().Device(), *e.SRIOV.MTU, e, maxMTU(f, e.Mode)))
	case e.Mode.Passthrough() && !f.IsSlice():
		return c.vfioObstacle(e, f)
	case f.Kind != v1alpha1.KindNIC && c.vendors.Of(f) == nil:
		return new(problem(v1alpha1.ReasonUnsupportedDevice,
			"%s cannot join the %s: mode Container serves only NICs, and the GPUs of %s. Use mode: VFIO.", f, e, vendorNames(c.Vendors)))
	default:
		return nil
	}
}

// maxMTU returns the largest MTU that a pool can give a VF, as far as the kernel tells. The VF's card must carry it too.
func maxMTU(f *device.Function, mode v1alpha1.Mode) int {
	limit := math.MaxInt
	if f.Parent != nil {
		limit = cmp.Or(f.Parent.Net.MaxMTU, limit)
	}
	if mode == v1alpha1.ModeContainer {
		limit = min(limit, cmp.Or(f.Net.MaxMTU, limit))
	}
	return limit
}

func (c claimer) vfioObstacle(e *entry, f *device.Function) *v1alpha1.Problem {
	if f.IOMMUGroup == nil && (!f.Predicted || f.Parent.IOMMUGroup == nil) && f.ReadError == "" {
		return new(c.noIOMMU(e, f))
	}
	for _, sibling := range c.siblings(f) {
		var why string
		switch _, claimed := c.wanted.claims[sibling.Ref()]; {
		case sibling.InUse != "":
			why = "the host uses (" + sibling.InUse + ")"
		case claimed:
			why = "is in the " + c.owners[sibling.Ref()].String()
		case c.divided[sibling.Address]:
			why = "has VFs or slices"
		case e.matcher.excludes(c.lineage(sibling)):
			why = "the pool excludes"
		default:
			continue
		}
		return new(problem(v1alpha1.ReasonIOMMUGroupNotViable,
			"%s cannot be bound to vfio-pci: it shares IOMMU group %d with %s, which %s. Enable ACS in the firmware, or move the card to another slot.",
			f, *f.IOMMUGroup, sibling, why))
	}
	return nil
}

// explainEmptyPools reports what a pool passed over, if that has left it with nothing.
func (p *planner) explainEmptyPools() {
	for _, claim := range p.wanted.claims {
		p.pools.get(claim.Resource).policies.add(claim.Policy)
	}
	for _, e := range p.entries {
		if len(p.pools.get(e.ResourceName).policies) == 0 && !e.Optional() {
			for _, why := range e.passedOver {
				p.findings.add(about(why, e.policy))
			}
		}
	}
}

func vendorNames(vendors device.Vendors) string {
	var names []string
	for _, vendor := range vendors {
		names = append(names, string(vendor.Name()))
	}
	return strings.Join(names, " and ")
}
