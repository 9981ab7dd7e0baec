package diff

import (
	"cmp"
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// walker finds the path from one card's hardware to a layout.
type walker struct {
	node  *model.Node
	path  model.Path
	found *model.Findings
}

func pathTo(n *model.Node, c *model.Card, l model.Layout, found *model.Findings) model.Path {
	w := walker{node: n, found: found, path: model.Path{Layout: l, Governed: map[model.SettingOf]string{}}}
	for _, dev := range c.Devices {
		want, parts := w.want(dev), n.PartsUnder(l, dev)
		found.Partial = found.Partial || parts.Unknown
		division, divided := l.Divisions[dev.Address]
		if possible := dev.SRIOV != nil || division.NumVFs == 0; divided && possible {
			want.Division = &division
		}
		for _, part := range parts.Functions {
			partWant := w.want(part)
			if partWant.Assignment != nil {
				want.VFs = append(want.VFs, *partWant.Assignment)
			}
			w.addSteps(part, partWant)
		}
		w.addSteps(dev, want)
	}
	slices.SortStableFunc(w.path.Steps, func(a, b device.Step) int { return cmp.Compare(rank(a), rank(b)) })
	return w.path
}

// rank orders a card's steps: by their Order, with those on its VFs right after the division.
func rank(step device.Step) int {
	const stages = int(device.OrderOverride) + 1
	if step.Function.Parent != nil {
		return int(device.OrderDividing)*(stages+1) + 1 + int(step.Order())
	}
	return int(step.Order()) * (stages + 1)
}

func driverSteps(n *model.Node, c *model.Card) []device.Step {
	steps := slices.Clone(n.Drivers[c.Vendor].Steps)
	for i := range steps {
		steps[i].Affects = n.Driven(c.Vendor)
	}
	return steps
}

func (w *walker) want(f *device.Function) device.Want {
	driver := w.node.DriverOf(f)
	present := driver.Preinstalled || driver.Allowed != ""
	want := device.Want{Original: map[device.Setting]string{}, DriverReady: driver.Ready, DriverIdle: driver.Idle && present}
	for setting, saved := range w.node.Originals[f.Ref()].Settings {
		want.Original[setting] = saved.Value
	}
	if to, ok := w.path.Assignments[f.Ref()]; ok {
		want.Assignment = &to
		return want
	}
	for _, sibling := range w.node.Siblings(f) {
		if to := w.path.Assignments[sibling.Ref()]; to.Mode.Passthrough() {
			want.Companion = &to
		}
	}
	return want
}

// addSteps adds what takes f to its goals, and each setting that has no goal back to what was found.
func (w *walker) addSteps(f *device.Function, want device.Want) {
	n, governed := w.node, w.path.Governed
	of := func(setting device.Setting) model.SettingOf { return model.SettingOf{Ref: f.Ref(), Setting: setting} }
	if want.Assignment != nil {
		w.path.Units = append(w.path.Units, f)
	}
	goals := n.Inventory.Families.Goals(f, want)
	for _, goal := range goals {
		governed[of(goal.Setting)] = goal.Policy
		// The override belongs to a driver that is not the one found.
		if goal.Setting == device.SettingDriver && goal.Value != want.Original[device.SettingDriver] {
			governed[of(device.SettingOverride)] = goal.Policy
		}
	}
	if policy := w.keepsMACFrom(f, want); policy != "" && n.Changed(f, device.SettingMAC) {
		governed[of(device.SettingMAC)] = policy
	}
	wanted, saved := len(goals), n.Originals[f.Ref()].Settings
	for _, setting := range slices.Sorted(maps.Keys(saved)) {
		goal := device.Goal{Setting: setting, Value: saved[setting].Value, Policy: saved[setting].Policy}
		if setting == device.SettingDriver && n.AwaitsDefaultDriver(f) {
			goal.Value = "" // Leave the GPU unbound; a driver loaded later will bind it.
		}
		if _, has := governed[of(setting)]; !has && !f.Predicted {
			goals = append(goals, goal)
		}
	}

	after := *f // f, as the steps so far will have left it
	for i, goal := range goals {
		step := n.Vendors.Step(f, goal)
		if i >= wanted {
			step.Restoring, step.Parts = true, saved[goal.Setting].Parts
		}
		if !w.needed(step, &after, want) {
			continue
		}
		if goal.Setting == device.SettingDriver {
			after.Driver, after.Override = goal.Value, ""
			if step.Action == device.ActionBindVFIO {
				after.Override = goal.Value
			}
		}
		step.Affects, step.TakesFromHost = reach(n, step)
		step.Affects = append(step.Affects, stalled(n, step)...)
		w.path.Steps = append(w.path.Steps, step)
	}
}

// keepsMACFrom returns the policy, if any, for whose sake f must not get its hand-set address back
// yet: a unit's address is its pod's to choose, and a VF that Riser has made has Riser's.
func (w *walker) keepsMACFrom(f *device.Function, want device.Want) string {
	if to := cmp.Or(want.Assignment, want.Companion); to != nil {
		return to.Policy
	}
	if f.Parent != nil && w.node.Changed(f.Parent, device.SettingNumVFs) {
		return w.path.Divisions[f.Parent.Address].Policy
	}
	return ""
}

// needed reports whether a step has anything to do once the function is as after describes it.
func (w *walker) needed(step device.Step, after *device.Function, want device.Want) bool {
	f := step.Function
	switch current, known := after.Current(step.Setting); {
	case step.Setting == device.SettingDriver:
		anyHostDriverWillDo := step.Value == device.DriverDefault && f.OnHostDriver()
		return step.Value != f.Driver && !anyHostDriverWillDo
	case !known:
		// An interface that is yet to appear will need its MTU.
		toAppear := f.Predicted || after.Driver != f.Driver
		return toAppear && !step.Restoring
	case !f.HasParts(step.Parts):
		return true
	case current == step.Value && step.Spec.DividesGPU():
		return f.GPU.Pending == step.Setting
	case current == step.Value:
		return step.Setting == device.SettingNumVFs && f.SRIOV.Unfinished
	case step.Spec.Repairs:
		return w.canRepair(f)
	case step.Setting == device.SettingMAC:
		return f.InUse == "" // The host has come to rely on the address that the interface has now.
	case step.Setting == device.SettingLink && step.Value == device.LinkDown:
		return !f.UsedByHost() // The host has come to rely on the link, so it is no longer Riser's to take down.
	case step.Setting == device.SettingMTU && want.Assignment != nil && heldAsAssigned(w.node, f, *want.Assignment):
		// A pod or its CNI plugin may set the MTU of its own VF. The MTU is put right when the pod has gone.
		w.found.Poll = true
		return false
	default:
		return true
	}
}

// canRepair reports whether nobody has f. A repair is not worth a slot, so it is put off until then.
func (w *walker) canRepair(f *device.Function) bool {
	if f.InOtherNetns || f.Protected() != "" {
		return false // An event says when that ends.
	}
	held := w.node.Usage.Unknown != "" || len(w.node.Holds[f.Address]) > 0
	w.found.Poll = w.found.Poll || held
	return !held
}

// heldAsAssigned reports whether a pod has f, and got it as the assignment describes it.
func heldAsAssigned(n *model.Node, f *device.Function, to device.PoolAssignment) bool {
	offer := n.State.Offers[f.Address]
	return offer.Assignment == to && !offer.Withdrawn && offer.BootID == n.Inventory.BootID && n.Allocated(f.Address, to)
}

// reach returns the functions whose holders a step would disturb, and those that it would take from the host.
func reach(n *model.Node, step device.Step) (affects, fromHost []*device.Function) {
	f, allowedOnHostsCard := step.Function, step.Named || step.Restoring
	switch {
	case f.Predicted, restatesLimit(n, step), step.Setting == device.SettingOverride, step.Setting == device.SettingAutoprobe, step.Value == device.LinkUp:
		return nil, nil
	case step.Spec.Scope == device.ScopeFabric:
		fromHost = append(n.Peers(f), f)
		for _, member := range fromHost {
			affects = append(affects, member.WithParts()...)
		}
		return affects, fromHost
	case step.Spec.NeedsGPUDriver():
		return f.WithParts(), nil
	case step.Setting == device.SettingNumVFs && f.Kind == v1alpha1.KindNIC && len(f.VFs) == 0 && !isUnit(n, f):
		// A card's first VFs take nothing from those who use the card itself.
		if !step.Named {
			fromHost = f.WithVFs()
		}
		return nil, fromHost
	case step.Action == device.ActionBindVFIO:
		return append(f.WithParts(), n.Siblings(f)...), append(f.WithVFs(), n.Siblings(f)...)
	case step.Setting == device.SettingDriver && f.OnVFIO():
		return append(f.WithVFs(), n.Siblings(f)...), f.WithVFs()
	case step.Setting != device.SettingDriver && step.Setting != device.SettingLink && allowedOnHostsCard:
		return f.WithParts(), f.VFs
	default:
		return f.WithParts(), f.WithVFs()
	}
}

// restatesLimit reports whether a step only gives a card back the power limit under which it is on offer, which is the one that its holders were given.
func restatesLimit(n *model.Node, step device.Step) bool {
	return step.Setting == device.SettingPowerLimit && slices.ContainsFunc(step.Function.WithParts(), func(f *device.Function) bool {
		offer, offered := n.State.Offers[f.Address]
		limit := device.PowerValue(int32(offer.Assignment.PowerLimitWatts) * device.MilliwattsPerWatt)
		return offered && !offer.Withdrawn && !offer.Suspended && limit == step.Value
	})
}

// stalled returns the functions beyond a step's reach whose work would stop all the same, because the step has
// their driver let go of a GPU. A step on a whole fabric does so too.
func stalled(n *model.Node, step device.Step) (functions []*device.Function) {
	if !step.Unbinds() && step.Spec.Scope != device.ScopeFabric {
		return nil
	}
	for _, gpu := range n.StalledBy(step.Function) {
		if !slices.Contains(step.Affects, gpu) {
			functions = append(functions, gpu.WithParts()...)
		}
	}
	return functions
}

// isUnit reports whether f is on offer, or allocated, under anyone's name.
func isUnit(n *model.Node, f *device.Function) bool {
	_, offered := n.State.Offers[f.Address]
	return offered || n.Foreign[f.Address] != "" || slices.ContainsFunc(n.Holds[f.Address], model.Hold.FromKubelet)
}
