package plan

import (
	"fmt"
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// divideGPUs has each vendor decide how its GPUs are sliced.
func (p *planner) divideGPUs() {
	for _, vendor := range p.Vendors {
		var gpus []*device.Function
		asks := map[string][]device.DivisionRequest{}
		for _, dev := range p.Inventory.Devices {
			_, hasVFs := p.wanted.divisions[dev.Address]
			if p.Vendors.Of(dev) != vendor || hasVFs {
				continue
			}
			switch asked := p.asksFor(vendor, dev); {
			case dev.GPU != nil && !p.awaitsOtherDriver(dev, asked):
				gpus = append(gpus, dev)
				if len(asked) > 0 {
					asks[dev.Address] = asked
				}
			case len(asked) > 0:
				// Without the driver it is only known that the GPU will not be whole.
				p.divideGPU(dev, p.entries[asked[0].Rank], p.old.divisions[dev.Address].Settings)
			case p.hidesSlices(dev):
				p.wanted.divisions[dev.Address] = p.old.divisions[dev.Address]
			}
		}
		if len(asks) == 0 {
			continue
		}
		decisions := p.decideDivisions(vendor, gpus, asks)
		for _, dev := range gpus {
			p.follow(dev, decisions[dev.Address])
		}
	}
}

// hidesSlices reports whether a GPU's driver is away while slices that Riser made are to come back. Whether
// the pools still want those cannot be told until then, so the GPU's division stays in force.
func (p *planner) hidesSlices(dev *device.Function) bool {
	_, divided := p.old.divisions[dev.Address]
	passedThrough := slices.ContainsFunc(p.entries, func(e *entry) bool { return e.Mode.Passthrough() && e.VGPU == nil && e.matcher.matches(p.lineage(dev)) })
	return divided && !passedThrough && slices.ContainsFunc(p.cardOf(dev).offers, func(offer Offer) bool {
		return offer.Ref.Device() == dev.Address && p.awaitsDriver(offer) && p.listsPool(offer.Assignment)
	})
}

// awaitsOtherDriver reports whether a GPU's driver is yet to be replaced for what is asked of it: vGPUs need
// the vGPU Manager, and MIG slices the driver for containers.
func (p *planner) awaitsOtherDriver(dev *device.Function, asks []device.DivisionRequest) bool {
	virtual := slices.ContainsFunc(p.Vendors.TraitsOf(dev).Settings, func(s device.SettingSpec) bool { return s.ForVMs && dev.Knows(s.Name) })
	return len(asks) > 0 && (asks[0].VGPU != nil) != virtual && p.driverChanging(dev)
}

// asksFor returns the pools' wishes to divide a GPU, unless an earlier pool takes it whole.
func (p *planner) asksFor(vendor device.Vendor, dev *device.Function) []device.DivisionRequest {
	var asks []device.DivisionRequest
	var whole *entry
	lineage := p.lineage(dev)
	for rank, e := range p.entries {
		if e.SRIOV != nil || !e.matcher.matches(lineage) || !e.matcher.matchesDriver(lineage) || p.parked(e, dev) {
			continue
		}
		switch {
		case e.MIG == nil && e.VGPU == nil && e.Partition == nil:
			if whole == nil && len(asks) == 0 && (e.Mode.Passthrough() || !p.predict(dev, p.foundSettings(dev)).Divided) {
				whole = e
			} else if len(asks) > 0 && asks[0].Partition == nil {
				p.noteTie(e.policy, p.entries[asks[0].Rank].policy, p.cardOf(dev), dev.Address)
			}
		case !vendor.Divides(e.request):
		case whole != nil:
			e.refused.add(dev.Address)
			p.outvote(e.policy, whole.policy, p.cardOf(dev), dev.Address)
		default:
			asks = append(asks, device.DivisionRequest{MIG: e.MIG, VGPU: e.VGPU, Partition: e.Partition, Rank: rank})
		}
	}
	return asks
}

// parked reports whether someone else has taken a GPU from its driver, as for a VM. A pool for
// containers takes it back only by name.
func (p *planner) parked(e *entry, f *device.Function) bool {
	if f.Kind != v1alpha1.KindGPU || e.Mode.Passthrough() || f.Driver == "" || f.OnHostDriver() {
		return false
	}
	lineage := p.lineage(f)
	_, wasOffered := p.old.claims[f.Ref()]
	_, rebound := p.originals[f.Ref()].Settings[device.SettingDriver]
	return !wasOffered && !rebound && !e.matcher.names(lineage)
}

func (p *planner) divideGPU(dev *device.Function, e *entry, settings map[device.Setting]string) {
	p.wanted.divisions[dev.Address] = device.Division{Policy: e.policy, Resource: e.ResourceName, Settings: settings}
}

// follow acts on a vendor's decision for one GPU.
func (p *planner) follow(dev *device.Function, decision device.Decision) {
	p.out.Partial = p.out.Partial || decision.Partial
	if len(decision.Settings) > 0 {
		p.divideGPU(dev, p.entries[decision.Rank], decision.Settings)
	}
	for _, rank := range slices.Sorted(maps.Keys(decision.Refusals)) {
		e, refusal := p.entries[rank], decision.Refusals[rank]
		e.refused.add(dev.Address)
		why := problem(v1alpha1.ReasonUnsupportedDevice, "%s cannot be divided for the %s: %s.", dev, e, refusal.Why)
		switch {
		case refusal.Winner != nil && p.entries[*refusal.Winner].policy != e.policy:
			p.outvote(e.policy, p.entries[*refusal.Winner].policy, p.cardOf(dev), fmt.Sprint("the division of ", dev))
		case refusal.Winner != nil:
			why.Reason = v1alpha1.ReasonPoolConflict
			p.findings.add(about(why, e.policy))
		case len(dev.GPU.Settings) == 0 && !e.matcher.names(p.lineage(dev)):
			e.passedOver = append(e.passedOver, why)
		default:
			// A mistake in an edit must neither take away the GPU's slices, nor hand it out whole.
			p.refuseEntry(p.cardOf(dev), e, why)
			if old, divided := p.old.divisions[dev.Address]; divided {
				p.wanted.divisions[dev.Address] = old
				p.keepFollowers(dev, old)
			} else if _, wasOffered := p.old.claims[dev.Ref()]; len(decision.Settings) == 0 && !wasOffered {
				p.owners[dev.Ref()] = e
			}
		}
	}
}

// foundSettings returns a GPU's settings as they were before Riser changed them, without those
// that its present driver does not have.
func (p *planner) foundSettings(f *device.Function) map[device.Setting]string {
	settings := map[device.Setting]string{}
	if f.GPU != nil {
		for setting, value := range f.GPU.Settings {
			settings[device.Setting(setting)] = value
		}
	}
	for setting, saved := range p.originals[f.Ref()].Settings {
		if _, known := f.Current(setting); p.Vendors.Spec(setting).DividesGPU() && (known || f.GPU == nil) {
			settings[setting] = saved.Value
		}
	}
	return settings
}

func (p *planner) predict(f *device.Function, settings map[device.Setting]string) device.Prediction {
	switch vendor := p.Vendors.Of(f); {
	case f.GPU == nil || vendor == nil:
		return device.Prediction{}
	case f.Has(settings):
		return device.Prediction{Divided: f.GPU.Divided}
	default:
		return vendor.Slices(f, settings)
	}
}

// slicesUnder is partsUnder for a GPU without VFs.
func (p *planner) slicesUnder(l layout, dev *device.Function) (parts []*device.Function, divided bool) {
	division, asked := l.divisions[dev.Address]
	if dev.GPU == nil {
		return nil, asked
	}
	settings := p.foundSettings(dev)
	maps.Copy(settings, division.Settings)
	if dev.Has(settings) {
		return dev.Slices, dev.GPU.Divided
	}
	prediction := p.predict(dev, settings)
	p.out.Partial = p.out.Partial || prediction.Unknown
	for i, profile := range prediction.Profiles {
		slice := dev.Slice(i, &device.GPU{GPUStatus: v1alpha1.GPUStatus{Profile: profile}})
		slice.Predicted = true
		parts = append(parts, slice)
	}
	return parts, prediction.Divided || prediction.Unknown
}

func (p *planner) fits(e *entry, f *device.Function) bool {
	if vendor := p.Vendors.Of(f); vendor != nil {
		return vendor.Fits(e.request, f)
	}
	return e.request.Empty()
}

// hive returns the other GPUs whose memory partition goes with that of f.
func (t topology) hive(f *device.Function) []*device.Function {
	return slices.DeleteFunc(slices.Clone(t.hives[t.hiveOf(f)]), func(member *device.Function) bool { return member == f })
}

func (t topology) hiveOf(f *device.Function) string {
	coupled := slices.ContainsFunc(t.vendors.TraitsOf(f).Settings, func(s device.SettingSpec) bool { return s.Scope == device.ScopeFabric && f.Knows(s.Name) })
	if !coupled || f.IsSlice() {
		return ""
	}
	return f.GPU.Fabric
}

// hiveMayGrow reports whether a step on a whole hive should wait for a GPU that is just coming
// back to its driver, and may turn out to be a member.
func (p *planner) hiveMayGrow(step device.Step) bool {
	return step.Spec.Scope == device.ScopeFabric && slices.ContainsFunc(p.out.Steps, func(other device.Step) bool {
		return other.Action == device.ActionBindDriver && p.Vendors.Of(other.Function) == p.Vendors.Of(step.Function) &&
			(!other.Disruptive || p.cardOf(other.Function).granted) && p.Attempts[other.Key()].Failure == "" && len(p.holdersOf(p.wanted, other)) == 0
	})
}
