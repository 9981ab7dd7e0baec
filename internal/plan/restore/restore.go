// Package restore keeps the record of what Riser found before it changed anything. The diff stage turns each
// recorded setting that no pool has a goal for into a step back, and Restore is nothing else.
package restore

import (
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// Record carries over what is still to be put back, and adds what the schedule's steps are about to change.
func Record(n *model.Node, s *model.Schedule) (map[device.Ref]model.Original, model.Findings) {
	r := recorder{node: n, out: map[device.Ref]model.Original{}}
	// A firmware reset, a PCI rescan or a slow boot hides a card for a while. A policy that has left does
	// not wait for a card that may never return.
	for ref, original := range n.State.Originals {
		if original, left := original.Without(n.Policies.Left); left && n.ByAddress[ref.Device()] == nil {
			r.out[ref] = original
		}
	}
	// Sorted, so that each PF is settled before its VFs.
	refs := slices.Sorted(maps.Keys(n.Originals))
	for _, c := range s.Cards {
		outstanding := map[model.SettingOf]bool{}
		for _, step := range c.Path.Steps {
			outstanding[model.SettingOf{Ref: step.Ref(), Setting: step.Setting}] = true
		}
		for _, ref := range refs {
			if n.CardAt[ref.Device()] == c.Card {
				r.carryOver(c, ref, outstanding)
			}
		}
		// No step starts while others run, and what those leave halfway is not what was found.
		if len(c.Running) == 0 {
			r.saveFor(c)
		}
	}
	return r.out, r.found
}

// Drivers returns the policy that each driver of Riser's belongs to after this plan.
func Drivers(n *model.Node, s *model.Schedule) map[v1alpha1.Vendor]string {
	owners := map[v1alpha1.Vendor]string{}
	for vendor, owner := range n.State.Drivers {
		if _, present := n.Drivers[vendor]; !present && !n.Policies.Left(owner) {
			owners[vendor] = owner
		}
	}
	for vendor, d := range n.Drivers {
		c := s.Cards[n.CardAt[string(vendor)].Index]
		// The first step also makes a driver that was retained Riser's to remove again.
		begins := len(c.Running) == 0 && len(c.Active) > 0
		remains := !c.FollowsWanted() || len(c.Path.Steps)+len(c.Running) > 0 || d.Installation.Installed != ""
		switch owned, wanted := d.Owner != "", d.WantedBy != "" && c.FollowsWanted(); {
		case wanted && owned, wanted && begins:
			owners[vendor] = d.WantedBy
		case owned && remains:
			owners[vendor] = d.Owner
		}
	}
	return owners
}

type recorder struct {
	node  *model.Node
	out   map[device.Ref]model.Original
	found model.Findings
}

// carryOver keeps each of a function's recorded settings that has yet to be put back.
func (r *recorder) carryOver(c *model.CardSchedule, ref device.Ref, outstanding map[model.SettingOf]bool) {
	n, original, kept := r.node, r.node.Originals[ref], map[device.Setting]model.Saved{}
	heir, rebound := c.Path.Governed[model.SettingOf{Ref: ref, Setting: device.SettingDriver}]
	division, divided := r.out[device.Ref(ref.Device())].Settings[device.SettingNumVFs]
	for setting, saved := range original.Settings {
		at := model.SettingOf{Ref: ref, Setting: setting}
		if setting == device.SettingDriver && outlivesItsDriver(n, ref) {
			saved.Value = device.DriverDefault
		}
		switch policy, governed := c.Path.Governed[at]; {
		case governed:
			saved.Policy = policy
		case outstanding[at]:
		case r.undecided(c, at, outstanding):
			// A rebind hides this setting. Charge it to the policy that wants the rebind, so that the one that has left can finish.
			if rebound && n.Policies.Left(saved.Policy) {
				saved.Policy = heir
			}
		case divided && division.Value != "0" && string(ref) != ref.Device():
			// Putting the number of VFs back makes them anew, and each must then become what it was.
			saved = model.Saved{Value: saved.Value, Policy: division.Policy}
		default:
			continue
		}
		kept[setting] = saved
	}
	if original.Settings = kept; len(kept) > 0 {
		r.out[ref] = original
	}
}

// undecided reports whether it is too early to say that a setting is back as it was found.
func (r *recorder) undecided(c *model.CardSchedule, at model.SettingOf, outstanding map[model.SettingOf]bool) bool {
	n, f := r.node, r.node.ByRef[at.Ref]
	switch {
	case len(c.Running) > 0 || n.ByAddress[at.Ref.Device()].ReadError != "":
		return true
	case f == nil:
		return false
	case f.Parent != nil && outstanding[model.SettingOf{Ref: f.Parent.Ref(), Setting: device.SettingNumVFs}]:
		return true // The VF is due to go, but another policy may keep it first.
	case at.Setting == device.SettingDriver && n.AwaitsDefaultDriver(f) && n.DriverOf(f).Allowed != "":
		return true // Riser's driver may be loaded already, and then takes no GPU by itself.
	}
	if n.Vendors.Spec(at.Setting).NeedsGPUDriver() {
		driver, traits := n.DriverOf(f), n.Vendors.TraitsOf(f)
		driverGone := driver.Owner != "" && driver.State == model.DriverAbsent
		switch {
		case driverGone && slices.ContainsFunc(traits.Settings, func(s device.SettingSpec) bool {
			return s.OutlastsDriver && !n.Policies.Left(n.Originals[at.Ref].Settings[s.Name].Policy)
		}):
			return true // A setting outlasts the driver, and the next driver will find it.
		case driverGone, traits.VFDriver != nil && f.Driver == traits.VFDriver.Module:
			return false // Nothing is left that could read the setting, or put it back.
		case f.GPU == nil && !f.OnVFIO():
			// A driver's files appear without an event.
			r.found.Merge(model.Findings{Problems: []v1alpha1.Problem{driver.Missing(f.String())}, Poll: true, Partial: true})
			return true
		case at.Setting == device.SettingPowerLimit && n.PowerUnreadable(f):
			r.found.Merge(model.Findings{Problems: []v1alpha1.Problem{model.PowerUnknown(f)}, Poll: true, Partial: true})
			return true
		case slices.ContainsFunc(c.Path.Steps, func(s device.Step) bool { return s.Spec.Scope == device.ScopeFabric }):
			return true
		case f.GPU != nil && slices.ContainsFunc(c.Path.Steps, func(s device.Step) bool { return s.Function == f && s.RestoresNonHostDriver() }):
			return false // The GPU is about to leave its driver, so this setting cannot be read again.
		}
	}
	driver := model.SettingOf{Ref: at.Ref, Setting: device.SettingDriver}
	_, rebound := c.Path.Governed[driver]
	mayBeHidden := rebound || f.InOtherNetns
	hidden := mayBeHidden && !f.Knows(at.Setting)
	return f.ReadError != "" || outstanding[driver] || hidden
}

// outlivesItsDriver reports whether a GPU was found as the kernel had left it, with a driver or for
// want of one, and its vendor's driver is now coming or going. Restore then leaves the choice of driver to the kernel.
func outlivesItsDriver(n *model.Node, ref device.Ref) bool {
	f, found := n.ByRef[ref], n.Originals[ref].Settings
	driver := found[device.SettingDriver].Value
	kernelsChoice := driver == "" || device.IsHostDriver(driver)
	return f != nil && f.IsWholeGPU() && betweenDrivers(n, f) && found[device.SettingOverride].Value == "" && kernelsChoice
}

// leftUnbound reports whether a function's lack of a driver says nothing of how it was found: Riser has read a GPU's
// division through a driver, the driver that Riser installs is not up, or Riser was stopped as it rebound a new VF.
func leftUnbound(n *model.Node, f *device.Function) bool {
	if f.Driver != "" || f.Override != "" {
		return false
	}
	if f.Parent != nil {
		return f.Parent.SRIOV != nil && f.Parent.SRIOV.Unfinished
	}
	risersDoing := n.DividedByRiser(f) || betweenDrivers(n, f)
	return f.IsWholeGPU() && risersDoing
}

func betweenDrivers(n *model.Node, f *device.Function) bool {
	return n.DriverOf(f).Owner != "" && !n.DriverOf(f).Ready
}
