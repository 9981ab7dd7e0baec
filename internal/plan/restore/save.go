package restore

import (
	"slices"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// saveFor records what a card's active steps are about to change.
func (r *recorder) saveFor(c *model.CardSchedule) {
	n := r.node
	served := slices.ContainsFunc(c.ToInForce.Units, func(f *device.Function) bool {
		offer := n.State.Offers[f.Address]
		return offer.BootID == n.Inventory.BootID && !offer.Suspended && !n.Swapped(device.Ref(f.Ref().Device()))
	})
	toInForce, starting := model.KeysOf(c.ToInForce.Steps), model.KeysOf(c.Batch)
	for _, step := range c.Active {
		switch {
		case step.Restoring || step.OnDriver() || step.Spec.Repairs:
		case served && toInForce.Has(step.Key()) && step.Setting != device.SettingLink && step.Setting != device.SettingAutoprobe:
			// The step undoes someone else's edit to a card that was being served, so what Riser found is
			// what the step goes back to. Turning a link or autoprobe on goes along with such a step, but undoes nothing.
			r.save(step.Function, step.Setting, step.Value, step.Policy)
		default:
			r.saveBefore(step)
		}
		if starting.Has(step.Key()) {
			r.saveAtStart(step)
		}
	}
	if len(c.Batch) > 0 && c.Batch[0].Action == device.ActionReset {
		r.saveAtStart(c.Batch[0])
	}
}

// saveBefore records what a step changes, and what it destroys on the way.
func (r *recorder) saveBefore(step device.Step) {
	f := step.Function
	_, again := r.out[f.Ref()].Settings[step.Setting]
	if step.Setting == device.SettingDriver && leftUnbound(r.node, f) {
		if step.Action == device.ActionBindDriver {
			return // The step puts the function where it was found.
		}
		r.save(f, step.Setting, device.DriverDefault, step.Policy)
	}
	r.saveCurrent(f, step.Policy, step.Setting)
	switch settings := r.node.Vendors.TraitsOf(f).Settings; {
	case again:
	case step.Spec.DividesGPU():
		for _, s := range settings {
			r.saveCurrent(f, step.Policy, s.Name)
		}
	case step.Setting == device.SettingDriver:
		r.saveCurrent(f, step.Policy, device.SettingOverride, device.SettingMTU)
		for _, s := range settings {
			if !s.OutlastsDriver {
				r.saveCurrent(f, step.Policy, s.Name)
			}
		}
		r.saveMAC(f, step.Policy)
		if f.Parent == nil {
			r.saveCurrent(f, step.Policy, device.SettingLink)
		}
	case step.Setting == device.SettingNumVFs:
		for _, vf := range f.VFs {
			if !vf.OnHostDriver() {
				r.saveCurrent(vf, step.Policy, device.SettingDriver, device.SettingOverride)
			}
			r.saveCurrent(vf, step.Policy, device.SettingMTU)
			r.saveMAC(vf, step.Policy)
		}
	}
}

// saveAtStart records what is not settled until a step's holders have gone. Until then a division
// is still its maker's to change, and a VF may have the VLAN of its pod.
func (r *recorder) saveAtStart(step device.Step) {
	switch {
	case step.OnDriver(), step.Action == device.ActionReset:
		// A reset, or a driver that comes or goes, makes every GPU whole, also a GPU that someone else has divided.
		for _, gpu := range step.Affects {
			for _, s := range r.node.Vendors.TraitsOf(gpu).Settings {
				if gpu.Parent == nil && gpu.GPU != nil && gpu.GPU.Divided && !s.ForVMs {
					r.saveCurrent(gpu, step.Policy, s.Name)
					r.saveParts(gpu, s.Name)
				}
			}
		}
	case step.Restoring:
	case step.Setting == device.SettingDriver:
		for _, s := range r.node.Vendors.TraitsOf(step.Function).Settings {
			r.saveParts(step.Function, s.Name)
		}
	default:
		r.saveParts(step.Function, step.Setting)
	}
}

// saveParts adds a function's parts to the record of a setting, unless the record has them.
func (r *recorder) saveParts(f *device.Function, setting device.Setting) {
	settings := r.out[f.Ref()].Settings
	saved, recorded := settings[setting]
	if !recorded || saved.Parts != nil {
		return
	}
	if current, _ := f.Current(setting); current == saved.Value {
		saved.Parts = f.Parts(r.node.Vendors.Spec(setting))
	} else if setting == device.SettingNumVFs && saved.Value != "0" {
		saved.Parts = &device.Parts{PlainVFs: true}
	}
	settings[setting] = saved
}

// saveMAC records an address that was set on an interface, unless a VF gets that address from its card anyway.
func (r *recorder) saveMAC(f *device.Function, policy string) {
	card := f.Parent
	fromCard := card != nil && card.SRIOV != nil && f.Index < len(card.SRIOV.VFStates) && card.SRIOV.VFStates[f.Index].MAC == f.Net.MAC
	if f.Net.MAC != "" && !fromCard {
		r.save(f, device.SettingMAC, f.Net.MAC, policy)
	}
}

func (r *recorder) saveCurrent(f *device.Function, policy string, settings ...device.Setting) {
	for _, setting := range settings {
		if value, known := f.Current(setting); known {
			r.save(f, setting, value, policy)
		}
	}
}

// save records a value, unless an earlier one is on record.
func (r *recorder) save(f *device.Function, setting device.Setting, value, policy string) {
	if f.Predicted {
		return
	}
	original, ok := r.out[f.Ref()]
	if !ok {
		original = model.Original{
			Vendor: f.Vendor, DeviceID: f.DeviceID, Interfaces: f.Net.Interfaces, AltNames: f.Net.AltNames, LinkType: f.Net.LinkType,
			Fingerprint: r.node.ByAddress[f.Ref().Device()].Fingerprint(), Driver: r.node.State.Offers[f.Address].Driver,
			Settings: map[device.Setting]model.Saved{},
		}
		if f.OnHostDriver() {
			original.Driver = f.Driver
		}
		r.out[f.Ref()] = original
	}
	if _, saved := original.Settings[setting]; !saved {
		original.Settings[setting] = model.Saved{Value: value, Policy: policy}
	}
}
