package agent

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/plan"
)

const (
	// udevDir exists on a host that runs udev. A reboot empties it, as it removes the VFs.
	udevDir   = "/run/udev"
	udevRules = udevDir + "/rules.d/85-riser-vfs.rules"
)

// keepVFsUnmanaged keeps NetworkManager off Riser's VFs. NetworkManager would run DHCP on each that appears or comes back from a pod,
// and a VF with an address counts as the host's. The rules must be loaded before the plan's steps start.
func (a *agent) keepVFsUnmanaged(ctx context.Context, inv *device.Inventory, p *plan.Plan) error {
	if !a.disk.Exists(udevDir) {
		return nil
	}
	old, err := a.disk.ReadFile(udevRules)
	rules := unmanagedRules(inv, p, string(old))
	switch {
	case host.IgnoreAbsent(err) == nil && string(old) == rules:
		return nil
	case rules == "":
		err = a.disk.Remove(udevRules)
	default:
		err = a.disk.WriteFile(udevRules, []byte(rules), 0o644)
	}
	if err != nil {
		return err
	}
	// udev also notices the rules by itself within seconds, so only VFs that are made at once depend on this.
	if err := a.runProgram(ctx, "udevadm", a.machine.ReloadUdev); err != nil {
		slog.Warn("udev cannot be told of its new rules", "error", err)
	}
	return nil
}

// unmanagedRules has a rule for each VF that Riser makes, offers or sets up, and that the host does not use. A rule goes
// by the card and the index, because a VF's name and address are not known before it exists.
//
// An old rule stays while its VF seems to be in use, or its card cannot be read. A scan often says so of VFs that have just
// been made, when udev has yet to look at them.
func unmanagedRules(inv *device.Inventory, p *plan.Plan, old string) string {
	settingUp := sets.New[device.Ref]()
	for _, step := range p.Active {
		if !step.Restoring {
			settingUp.Insert(step.Ref())
		}
	}
	var rules strings.Builder
	for _, card := range inv.Devices {
		if card.ReadError != "" {
			for rule := range strings.Lines(old) {
				if strings.Contains(rule, card.Address) {
					rules.WriteString(rule)
				}
			}
			continue
		}
		if card.Kind != v1alpha1.KindNIC {
			continue
		}
		indexes := sets.New[int]()
		if _, made := p.State.Originals[card.Ref()].Settings[device.SettingNumVFs]; made {
			for index := range p.State.Divisions[card.Address].NumVFs {
				indexes.Insert(index)
			}
		}
		for _, vf := range card.VFs {
			if _, offered := p.State.Offers[vf.Address]; offered || settingUp.Has(vf.Ref()) {
				indexes.Insert(vf.Index)
			} else if vf.InUse != "" && !strings.Contains(old, unmanagedRule(card.Address, vf.Index)) {
				indexes.Delete(vf.Index)
			}
		}
		for _, index := range sets.List(indexes) {
			rules.WriteString(unmanagedRule(card.Address, index))
		}
		for _, vf := range card.VFs {
			if _, offered := p.State.Offers[vf.Address]; offered {
				rules.WriteString(returningRule(card.Address, vf))
			}
		}
	}
	return rules.String()
}

func unmanagedRule(card string, index int) string {
	// udev puts the interface's name in place of %k.
	path := pci.Path(card, fmt.Sprintf("virtfn%d/net/%%k", index))
	return fmt.Sprintf(`SUBSYSTEM=="net", ACTION!="remove", TEST=="%s", ENV{NM_UNMANAGED}="1"`+"\n", path)
}

// returningRule is for a VF that comes back from a pod. Such a VF is often renamed before udev has looked at it, and a rule that goes by its name then misses it.
func returningRule(card string, vf *device.Function) string {
	link := pci.Path(card, fmt.Sprint("virtfn", vf.Index))
	return fmt.Sprintf(`SUBSYSTEM=="net", ACTION!="remove", DEVPATH=="*/%s/net/*", TEST=="%s", ENV{NM_UNMANAGED}="1"`+"\n", vf.Address, link)
}
