package match

import (
	"cmp"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// assigner gives each unit to the first pool that matches it.
type assigner struct {
	node    *model.Node
	wanted  *model.Wanted
	builder *builder
	// parts holds each device's VFs or slices under the wanted layout.
	parts map[string]model.Parts
	// limiters holds, by address, the pool that decides each GPU's power limit.
	limiters map[string]*entry
}

func assign(b *builder) {
	a := assigner{node: b.node, wanted: b.wanted, builder: b, parts: map[string]model.Parts{}, limiters: map[string]*entry{}}
	for _, dev := range a.node.Inventory.Devices {
		a.parts[dev.Address] = a.node.PartsUnder(a.wanted.Layout, dev)
	}
	replicas := 0
	for _, e := range b.entries {
		units, each, before := a.candidates(e), assignmentTo(e.Entry).Replicas, len(a.wanted.Assignments)
		free := len(slices.DeleteFunc(slices.Clone(units), a.taken))
		if before+free > v1alpha1.MaxUnitsPerNode {
			b.refuseEverywhere(e, model.Problem(v1alpha1.ReasonTooManyUnits,
				"The %s claims nothing: with its %d units, the node would have more than the limit of %d. Match fewer devices.", e, free, v1alpha1.MaxUnitsPerNode))
			continue
		}
		if replicas+each*free > v1alpha1.MaxReplicasPerNode {
			b.refuseEverywhere(e, model.Problem(v1alpha1.ReasonTooManyUnits,
				"The %s claims nothing: its %d replicas would take the node past %d, which is near the most that the kubelet accepts. "+
					"Lower sharing.replicas to %d, or match fewer GPUs.", e, each*free, v1alpha1.MaxReplicasPerNode, (v1alpha1.MaxReplicasPerNode-replicas)/free))
			continue
		}
		for _, f := range units {
			a.take(e, f)
		}
		replicas += each * (len(a.wanted.Assignments) - before)
	}
}

func (a assigner) taken(f *device.Function) bool { return a.wanted.Owners[f.Ref()] != nil }

// candidates returns the units that an entry matches.
func (a assigner) candidates(e *entry) (units []*device.Function) {
	for _, dev := range a.node.Inventory.Devices {
		matched := slices.DeleteFunc(a.unitsOf(e, dev), func(f *device.Function) bool { return !a.matches(e, f) })
		if limit, limited := e.request.Limit(); limited {
			// The slices beyond the pool's count are those of other pools with the same profile.
			matched = slices.DeleteFunc(matched, a.taken)
			matched = matched[:min(len(matched), limit)]
		}
		units = append(units, matched...)
	}
	return units
}

// unitsOf returns what a device comes as to an entry: in parts, or whole.
func (a assigner) unitsOf(e *entry, dev *device.Function) []*device.Function {
	parts := a.parts[dev.Address]
	_, asked := a.wanted.Divisions[dev.Address]
	hasVFs := len(parts.Functions) > 0 && !parts.Functions[0].IsSlice()
	switch sliced := parts.Divided && !hasVFs; {
	case e.request.ForVMs() && sliced:
		return slices.Clone(parts.Functions)
	case dev.Bridge(), e.request.ForVMs(), e.SRIOV != nil && !hasVFs, e.Mode.Passthrough() && sliced && asked:
		return nil
	case e.request.OnDemand() != "" && (asked || hasVFs):
		return nil
	case !parts.Divided, e.Mode.Passthrough() && sliced, e.request.OnDemand() != "":
		return []*device.Function{dev}
	default:
		return slices.Clone(parts.Functions)
	}
}

func (a assigner) matches(e *entry, f *device.Function) bool {
	ids, fits := lineage(a.node, f), e.request.Empty()
	if vendor := a.node.Vendors.Of(f); vendor != nil {
		fits = vendor.Fits(e.request, f)
	}
	if !e.takesVF(f.Index) || !fits || !e.selector.matches(ids) || !e.selector.specificEnough(ids) || boundToOtherDriver(a.node, e, f) {
		return false
	}
	if len(e.Match.Drivers) > 0 && f.Predicted && ids[0].driver == "" {
		a.builder.found.Partial = true
		e.Undecided.Insert(f.Ref().Device())
	}
	return e.selector.matchesDriver(ids)
}

// owner returns the pool that has taken f, or the GPU that f is a slice of, or one of f's slices.
func (a assigner) owner(f *device.Function) *model.Entry {
	owner := cmp.Or(a.wanted.Owners[f.Ref()], a.wanted.Owners[f.Whole().Ref()])
	for _, part := range a.parts[f.Address].Functions {
		owner = cmp.Or(owner, a.wanted.Owners[part.Ref()])
	}
	return owner
}

func (a assigner) take(e *entry, f *device.Function) {
	n, w, ref, to := a.node, a.wanted, f.Ref(), assignmentTo(e.Entry)
	if owner := a.owner(f); owner != nil {
		// Two pools that would make the same of a unit do not disagree.
		if to.Policy = owner.Policy; to == assignmentTo(owner) && w.Owners[ref] == owner {
			a.builder.conflicts.lose(e.Policy, owner.Policy, f.String())
		} else {
			a.builder.conflicts.record(e.Policy, owner.Policy, n.CardOf(f), f.String())
		}
		return
	}
	old, wasOffered := n.InForce.Assignments[ref]
	if e.refused.Has(ref.Device()) {
		if wasOffered && old.Policy == e.Policy {
			w.Owners[ref], w.Assignments[ref] = e.Entry, old
		}
		return
	}
	if a.passesOverForSlices(e, f) {
		return
	}

	w.Owners[ref] = e.Entry
	ids := lineage(n, f)
	if why := a.obstacle(e, f); why != nil {
		if why.Reason == v1alpha1.ReasonDeviceInUse && !wasOffered && !e.selector.names(ids[:1]) {
			e.passedOver = append(e.passedOver, *why)
			return
		}
		a.builder.refuse(f, e, *why)
		// A mistake in an edit must not take away a unit that works.
		if wasOffered {
			w.Assignments[ref] = old
		}
		return
	}
	to.Named = e.selector.names(ids[len(ids)-1:])
	to.PowerLimitWatts, to.Features = a.powerLimit(e, f), to.Features.Union(driverFeatures(n, e, f))
	if _, err := n.Inventory.Families.Access(f, to, n.Inventory.Host); err != nil && wasOffered && f.ReadError == "" {
		a.builder.refuse(f, e, model.MissingFiles(f, to, err))
		to = old
	}
	w.Assignments[ref] = to
	if to.Mode.Passthrough() {
		for _, sibling := range n.Siblings(f) {
			w.Owners[sibling.Ref()] = e.Entry
		}
	}
}
