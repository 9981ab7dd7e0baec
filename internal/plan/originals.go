package plan

import (
	"cmp"
	"maps"
	"slices"

	"riser.io/riser/internal/device"
)

// applicableOriginals leaves out what a policy has retained, and what was found on a card that
// has since been replaced, or is absent.
func (p *planner) applicableOriginals() map[device.Ref]Original {
	originals := map[device.Ref]Original{}
	for ref, original := range p.State.Originals {
		if p.byAddress[ref.Device()] == nil {
			p.keepForItsReturn(ref, original)
		}
		f := p.byRef[ref]
		if p.cardAt[ref.Device()] == nil || f != nil && f.ReadError == "" && (f.Vendor != original.Vendor || f.DeviceID != original.DeviceID) {
			continue
		}
		if p.swapped(ref) {
			continue
		}
		original.Fingerprint = cmp.Or(original.Fingerprint, p.fingerprint(ref))
		original.Settings = maps.Clone(original.Settings)
		maps.DeleteFunc(original.Settings, func(_ device.Setting, saved Saved) bool { return p.retained(saved.Policy) })
		if len(original.Settings) > 0 {
			originals[ref] = original
		}
	}
	return originals
}

// fingerprint returns that of a function's card, or "".
func (p *planner) fingerprint(ref device.Ref) string {
	if card := p.byAddress[ref.Device()]; card != nil {
		return card.Fingerprint()
	}
	return ""
}

// swapped reports whether a function's record is of another card than the one that is in its slot now.
func (p *planner) swapped(ref device.Ref) bool {
	was, is := p.State.Originals[ref].Fingerprint, p.fingerprint(ref)
	return was != "" && is != "" && was != is
}

// keepForItsReturn carries over the record of an absent card, which a firmware reset, a PCI rescan
// or a slow boot hides for a while. A policy that has left does not wait for a card that may never return.
func (p *planner) keepForItsReturn(ref device.Ref, original Original) {
	original.Settings = maps.Clone(original.Settings)
	maps.DeleteFunc(original.Settings, func(_ device.Setting, saved Saved) bool { return !p.assigned(saved.Policy) })
	if len(original.Settings) > 0 {
		p.out.State.Originals[ref] = original
	}
}

// updateOriginals carries over what is still to be put back on a card, and adds what its steps
// are about to change.
func (p *planner) updateOriginals(c *card) {
	outstanding := map[settingOf]bool{}
	for _, step := range c.course.steps {
		outstanding[settingOf{step.Function.Ref(), step.Setting}] = true
	}
	// Sorted, so that each PF is settled before its VFs.
	for _, ref := range p.originalsOn(c) {
		original := p.originals[ref]
		kept := map[device.Setting]Saved{}
		for setting, saved := range original.Settings {
			at := settingOf{ref, setting}
			if setting == device.SettingDriver && p.outlivesItsDriver(ref) {
				saved.Value = device.DriverDefault
			}
			if policy, governed := c.course.governed[at]; governed {
				kept[setting] = Saved{Value: saved.Value, Policy: policy, Parts: saved.Parts}
			} else if outstanding[at] || p.undecided(c, at, outstanding) {
				// What a rebind hides goes to the policy that now wants that rebind, or the one before it could never leave.
				if heir, rebound := c.course.governed[settingOf{ref, device.SettingDriver}]; rebound && !outstanding[at] && !p.assigned(saved.Policy) {
					saved.Policy = heir
				}
				kept[setting] = saved
			} else if division, divided := p.dividedBy(ref); divided {
				// Putting the number of VFs back makes them anew, and each must then become what it was.
				kept[setting] = Saved{Value: saved.Value, Policy: division}
			}
		}
		if original.Settings = kept; len(kept) > 0 {
			p.out.State.Originals[ref] = original
		}
	}

	repairs := p.repairs(c)
	for _, step := range c.active {
		// No step starts while others run, and what those leave halfway is not what was found.
		if len(c.running) > 0 {
			break
		}
		if !step.Restoring {
			// Bringing a link up goes along with a repair, but is not one.
			p.saveBefore(step, repairs[step.Key()] && step.Setting != device.SettingLink)
		}
		if c.started && p.starts(step) {
			p.saveAtStart(step)
		}
	}
}

func (p *planner) originalsOn(c *card) []device.Ref {
	var refs []device.Ref
	for ref := range p.originals {
		if p.cardAt[ref.Device()] == c {
			refs = append(refs, ref)
		}
	}
	slices.Sort(refs)
	return refs
}

// undecided reports whether it is too early to say that a setting is back as it was found.
func (p *planner) undecided(c *card, at settingOf, outstanding map[settingOf]bool) bool {
	if len(c.running) > 0 || p.byAddress[at.ref.Device()].ReadError != "" {
		return true
	}
	f := p.byRef[at.ref]
	if f == nil {
		return false
	}
	ofGPU, traits := p.Vendors.Spec(at.setting).DividesGPU(), p.Vendors.TraitsOf(f)
	switch {
	case at.setting == device.SettingDriverConfig:
		return p.Spec.Installation(p.driverOf(f).Vendor).Installed != ""
	case f.Parent != nil && outstanding[settingOf{f.Parent.Ref(), device.SettingNumVFs}]:
		return true // The VF is due to go, but another policy may keep it first.
	case at.setting == device.SettingDriver && p.foundNoDriver(f) && p.driverOf(f).Allowed != "":
		return true // Riser's driver may be loaded already, and then takes no GPU by itself.
	case ofGPU && p.driverGone(f) && slices.ContainsFunc(traits.Settings, func(s device.SettingSpec) bool {
		return s.OutlastsDriver && p.assigned(p.originals[at.ref].Settings[s.Name].Policy)
	}):
		return true // A memory mode outlasts the driver, and the next one will find it.
	case ofGPU && (p.driverGone(f) || traits.VFDriver != nil && f.Driver == traits.VFDriver.Module):
		return false // Nothing is left that could read the setting, or put it back.
	case ofGPU && f.GPU == nil && !f.OnVFIO():
		p.findings.add(p.noDriver(f))
		return true
	case ofGPU && slices.ContainsFunc(c.course.steps, func(s device.Step) bool { return s.Spec.Scope == device.ScopeFabric }):
		return true
	case ofGPU && f.GPU != nil && slices.ContainsFunc(c.course.steps, func(s device.Step) bool { return s.Function == f && parksAgain(s) }):
		return false // This is the last that can be read of it.
	}
	driver := settingOf{at.ref, device.SettingDriver}
	_, rebound := c.course.governed[driver]
	_, known := f.Current(at.setting)
	return f.ReadError != "" || outstanding[driver] || !known && (rebound || f.InOtherNetns)
}

// dividedBy returns the policy for which Riser changed the number of VFs on a VF's card, if the
// card had VFs before.
func (p *planner) dividedBy(vf device.Ref) (policy string, divided bool) {
	saved, divided := p.out.State.Originals[device.Ref(vf.Device())].Settings[device.SettingNumVFs]
	return saved.Policy, divided && saved.Value != "0" && string(vf) != vf.Device()
}

// repairs returns the keys of the steps that undo someone else's edit to a card that was being served.
func (p *planner) repairs(c *card) set[string] {
	served := func(f *device.Function) bool {
		offer := p.State.Offers[f.Address]
		return offer.BootID == p.Inventory.BootID && !offer.Suspended && !p.swapped(device.Ref(f.Ref().Device()))
	}
	if slices.ContainsFunc(c.toOld.units, served) {
		return keysOf(c.toOld.steps)
	}
	return nil
}

// saveBefore records what a step changes, and what it destroys on the way.
func (p *planner) saveBefore(step device.Step, repair bool) {
	f := step.Function
	if step.Action == device.ActionSwitchDriver {
		p.save(f, step.Setting, "", step.Policy) // One that was retained is still Riser's to remove.
		return
	}
	if repair {
		// What Riser found is what the step goes back to, and not the edit.
		p.save(f, step.Setting, step.Value, step.Policy)
		return
	}
	_, again := p.out.State.Originals[f.Ref()].Settings[step.Setting]
	if step.Setting == device.SettingDriver && p.leftUnbound(f) {
		if step.Action == device.ActionBindDriver {
			return // That is where it was found.
		}
		p.save(f, step.Setting, device.DriverDefault, step.Policy)
	}
	p.saveCurrent(f, step.Policy, step.Setting)
	switch {
	case again:
	case step.Spec.DividesGPU():
		for _, s := range p.Vendors.TraitsOf(f).Settings {
			p.saveCurrent(f, step.Policy, s.Name)
		}
	case step.Setting == device.SettingDriver:
		p.saveCurrent(f, step.Policy, device.SettingOverride, device.SettingMTU)
		for _, s := range p.Vendors.TraitsOf(f).Settings {
			if !s.OutlastsDriver {
				p.saveCurrent(f, step.Policy, s.Name)
			}
		}
		p.saveMAC(f, step.Policy)
		if f.Parent == nil {
			p.saveCurrent(f, step.Policy, device.SettingLink)
		}
	case step.Setting == device.SettingNumVFs:
		for _, vf := range f.VFs {
			if !vf.OnHostDriver() {
				p.saveCurrent(vf, step.Policy, device.SettingDriver, device.SettingOverride)
			}
			p.saveCurrent(vf, step.Policy, device.SettingMTU)
			p.saveMAC(vf, step.Policy)
		}
	}
}

// starts reports whether a step is in one of this plan's batches.
func (p *planner) starts(step device.Step) bool {
	return slices.ContainsFunc(p.out.Batches, func(batch []device.Step) bool {
		return slices.ContainsFunc(batch, func(other device.Step) bool { return other.Function == step.Function && other.Goal == step.Goal })
	})
}

// saveAtStart records what is not settled until a step's holders have gone. Until then a division
// is still its maker's to change, and a VF may have the VLAN of its pod.
func (p *planner) saveAtStart(step device.Step) {
	switch {
	case step.Action == device.ActionSwitchDriver:
		// A driver that comes or goes makes every GPU whole, also one that someone else has divided.
		for _, gpu := range step.Affects {
			if gpu.Parent == nil && gpu.GPU != nil && gpu.GPU.Divided {
				for _, s := range p.Vendors.TraitsOf(gpu).Settings {
					if !s.ForVMs {
						p.saveCurrent(gpu, step.Policy, s.Name)
						p.saveParts(gpu, s.Name)
					}
				}
			}
		}
	case step.Restoring:
	case step.Setting == device.SettingDriver:
		for _, s := range p.Vendors.TraitsOf(step.Function).Settings {
			p.saveParts(step.Function, s.Name)
		}
	default:
		p.saveParts(step.Function, step.Setting)
	}
}

// saveParts adds a function's parts to the record of a setting, unless that has them.
func (p *planner) saveParts(f *device.Function, setting device.Setting) {
	settings := p.out.State.Originals[f.Ref()].Settings
	saved, recorded := settings[setting]
	if !recorded || saved.Parts != nil {
		return
	}
	if current, _ := f.Current(setting); current == saved.Value {
		saved.Parts = f.Parts(p.Vendors.Spec(setting))
	} else if setting == device.SettingNumVFs && saved.Value != "0" {
		saved.Parts = &device.Parts{PlainVFs: true}
	}
	settings[setting] = saved
}

// saveMAC records an address that was set on an interface, unless it is one that a VF gets from its card anyway.
func (p *planner) saveMAC(f *device.Function, policy string) {
	if card := f.Parent; card != nil && card.SRIOV != nil && f.Index < len(card.SRIOV.VFStates) && card.SRIOV.VFStates[f.Index].MAC == f.Net.MAC {
		return
	}
	if f.Net.MAC != "" {
		p.save(f, device.SettingMAC, f.Net.MAC, policy)
	}
}

func (p *planner) saveCurrent(f *device.Function, policy string, settings ...device.Setting) {
	for _, setting := range settings {
		if value, known := f.Current(setting); known {
			p.save(f, setting, value, policy)
		}
	}
}

// save records a value, unless an earlier one is on record.
func (p *planner) save(f *device.Function, setting device.Setting, value, policy string) {
	if f.Predicted {
		return
	}
	original, ok := p.out.State.Originals[f.Ref()]
	if !ok {
		original = Original{
			Vendor: f.Vendor, DeviceID: f.DeviceID, Interfaces: f.Net.Interfaces, AltNames: f.Net.AltNames, LinkType: f.Net.LinkType,
			Fingerprint: p.fingerprint(f.Ref()), Driver: p.State.Offers[f.Address].Driver, Settings: map[device.Setting]Saved{},
		}
		if f.OnHostDriver() {
			original.Driver = f.Driver
		}
		p.out.State.Originals[f.Ref()] = original
	}
	if _, saved := original.Settings[setting]; !saved {
		original.Settings[setting] = Saved{Value: value, Policy: policy}
	}
}
