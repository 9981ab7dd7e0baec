package plan

import (
	"cmp"
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// difference is how one card's hardware stands to a layout.
type difference struct {
	layout
	// units are the functions that the layout claims, predicted ones included.
	units []*device.Function
	// steps make the hardware match the layout, in order.
	steps []device.Step
	// governed gives the policy that wants each setting that has a goal, met or not.
	governed map[settingOf]string
}

type settingOf struct {
	ref     device.Ref
	setting device.Setting
}

func (p *planner) differ(c *card, l layout) difference {
	d := difference{layout: l, governed: map[settingOf]string{}}
	for _, dev := range c.devices {
		want := p.want(l, dev)
		if division, ok := l.divisions[dev.Address]; ok && (dev.SRIOV != nil || division.NumVFs == 0) {
			want.Division = &division
		}
		parts, _ := p.partsUnder(l, dev)
		for _, vf := range parts {
			vfWant := p.want(l, vf)
			if vfWant.Assignment != nil {
				want.VFs = append(want.VFs, *vfWant.Assignment)
			}
			p.addSteps(&d, vf, vfWant)
		}
		p.addSteps(&d, dev, want)
	}
	slices.SortStableFunc(d.steps, func(a, b device.Step) int { return cmp.Compare(rank(a), rank(b)) })
	return d
}

func (p *planner) want(l layout, f *device.Function) device.Want {
	want := device.Want{Original: map[device.Setting]string{}, DriverReady: f.Kind == v1alpha1.KindGPU && p.driverOf(f).Ready}
	for setting, saved := range p.originals[f.Ref()].Settings {
		want.Original[setting] = saved.Value
	}
	if claim, ok := l.claims[f.Ref()]; ok {
		want.Assignment = &claim
		return want
	}
	for _, sibling := range p.siblings(f) {
		if claim := l.claims[sibling.Ref()]; claim.Mode.Passthrough() {
			want.Companion = &claim
		}
	}
	return want
}

// addSteps adds what takes f to its goals, and each setting that has no goal back to what was found.
func (p *planner) addSteps(d *difference, f *device.Function, want device.Want) {
	if want.Assignment != nil {
		d.units = append(d.units, f)
	}
	goals := append(p.Families.Goals(f, want), driverGoals(d.layout, f)...)
	for _, goal := range goals {
		d.governed[settingOf{f.Ref(), goal.Setting}] = goal.Policy
		// The override belongs to a driver that is not the one found.
		if goal.Setting == device.SettingDriver && goal.Value != want.Original[device.SettingDriver] {
			d.governed[settingOf{f.Ref(), device.SettingOverride}] = goal.Policy
		}
	}
	wanted := len(goals)
	settings := p.originals[f.Ref()].Settings
	if _, saved := settings[device.SettingMAC]; saved {
		if policy := p.keepsMACFrom(d.layout, f, want); policy != "" {
			d.governed[settingOf{f.Ref(), device.SettingMAC}] = policy
		}
	}
	for _, setting := range slices.Sorted(maps.Keys(settings)) {
		if _, governed := d.governed[settingOf{f.Ref(), setting}]; !governed && !f.Predicted {
			goals = append(goals, device.Goal{Setting: setting, Value: p.restored(f, setting), Policy: settings[setting].Policy})
		}
	}

	after := *f // f, as the steps so far will have left it
	for i, goal := range goals {
		step := p.Vendors.Step(f, goal)
		step.Restoring = i >= wanted
		step.Version = p.driverVersion(step)
		if step.Restoring {
			step.Parts = settings[goal.Setting].Parts
		}
		if !p.needed(step, &after, want) {
			continue
		}
		if goal.Setting == device.SettingDriver {
			after.Driver, after.Override = goal.Value, ""
			if step.Action == device.ActionBindVFIO {
				after.Override = goal.Value
			}
		}
		step.Affects, step.TakesFromHost = p.reach(step)
		d.steps = append(d.steps, step)
	}
}

// keepsMACFrom returns the policy, if any, for whose sake f must not get its hand-set address back
// yet: a unit's address is its pod's to choose, and a VF that Riser has made has Riser's.
func (p *planner) keepsMACFrom(l layout, f *device.Function, want device.Want) string {
	if claim := cmp.Or(want.Assignment, want.Companion); claim != nil {
		return claim.Policy
	}
	card := device.Ref(f.Ref().Device())
	if _, remade := p.originals[card].Settings[device.SettingNumVFs]; remade && f.Parent != nil {
		return l.divisions[string(card)].Policy
	}
	return ""
}

// needed reports whether a step has anything to do once the function is as after describes it.
func (p *planner) needed(step device.Step, after *device.Function, want device.Want) bool {
	f := step.Function
	current, known := after.Current(step.Setting)
	switch {
	case step.Setting == device.SettingDriver:
		return step.Value != f.Driver && (step.Value != device.DriverDefault || !f.OnHostDriver())
	case !known:
		// An interface that is yet to appear will need its MTU.
		return !step.Restoring && (f.Predicted || after.Driver != f.Driver)
	case !f.HasParts(step.Parts):
		return true
	case current == step.Value:
		if step.Spec.DividesGPU() {
			return f.GPU.Pending == step.Setting
		}
		return step.Setting == device.SettingNumVFs && f.SRIOV.Unfinished
	case step.Setting == device.SettingMAC:
		return f.InUse == "" // The host has come to rely on the address that the interface has now.
	case step.Setting == device.SettingLink && step.Value == device.LinkDown:
		// The host has come to rely on the link, so it is no longer Riser's to take down.
		return !slices.ContainsFunc(withVFs(f), func(f *device.Function) bool { return f.InUse != "" })
	case step.Setting == device.SettingMTU && want.Assignment != nil && p.heldAsClaimed(f, *want.Assignment):
		// A pod or its CNI plugin may set the MTU of its own VF. That is put right when it has gone.
		p.out.Poll = true
		return false
	default:
		return true
	}
}

// reach returns the functions whose holders a step would disturb, and those that it would take
// from the host.
func (p *planner) reach(step device.Step) (affects, cuts []*device.Function) {
	f := step.Function
	switch {
	case f.Predicted, step.Setting == device.SettingOverride, step.Value == device.LinkUp:
		return nil, nil
	case step.Action == device.ActionSwitchDriver:
		return p.driven(f), nil
	case step.Spec.Scope == device.ScopeFabric:
		cuts = append(p.hive(f), f)
		for _, member := range cuts {
			affects = append(affects, member.WithParts()...)
		}
		return affects, cuts
	case step.Spec.DividesGPU():
		return f.WithParts(), nil
	case step.Setting == device.SettingNumVFs && f.Kind == v1alpha1.KindNIC && len(f.VFs) == 0 && !p.isUnit(f):
		// A card's first VFs take nothing from those who use the card itself.
		if !step.Named {
			cuts = withVFs(f)
		}
		return nil, cuts
	case step.Action == device.ActionBindVFIO:
		return append(f.WithParts(), p.siblings(f)...), append(withVFs(f), p.siblings(f)...)
	case step.Setting == device.SettingDriver && f.OnVFIO():
		return append(withVFs(f), p.siblings(f)...), withVFs(f)
	case step.Setting != device.SettingDriver && step.Setting != device.SettingLink && (step.Named || step.Restoring):
		return f.WithParts(), f.VFs
	default:
		return f.WithParts(), withVFs(f)
	}
}

// isUnit reports whether f is on offer, or allocated, under anyone's name.
func (p *planner) isUnit(f *device.Function) bool {
	_, offered := p.State.Offers[f.Address]
	return offered || p.foreign[f.Address] != "" || slices.ContainsFunc(p.holds[f.Address], func(h hold) bool { return h.Resource != "" })
}

// rank orders a card's steps. A function needs its host driver for anything else to be set, and
// a card's link and MTU must be up to what its VFs get for as long as they have it.
func rank(step device.Step) int {
	const stages = int(device.OrderOverride) + 1
	if step.Function.Parent != nil {
		return int(device.OrderDividing)*(stages+1) + 1 + int(step.Order())
	}
	return int(step.Order()) * (stages + 1)
}
