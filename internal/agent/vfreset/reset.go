package vfreset

import (
	"fmt"
	"log/slog"
	"slices"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/device/nic"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// Reset puts back the settings of each VF among the units that a pod is about to get.
func (r *Resetter) Reset(ids []string) error {
	for _, id := range ids {
		r.mu.Lock()
		at, isVF := r.places[id]
		r.mu.Unlock()
		if !isVF {
			continue
		}
		// The key keeps a VF from being handed out while a late write to its card may still land.
		if err := r.limit.Do(at.card, func() error { return r.reset(id, at) }); err != nil {
			return fmt.Errorf("%s (VF %d of %s) cannot be cleared of its last holder's settings: %w", id, at.index, at.card, err)
		}
	}
	return nil
}

func (r *Resetter) reset(address string, at place) error {
	r.mu.Lock()
	err := r.load()
	found := r.found[address]
	r.mu.Unlock()
	if err != nil {
		return err
	}
	now, err := r.read(at, found != nil)
	unchanged := found != nil && now != nil && *found == *now
	if now == nil || unchanged {
		return err
	}
	if held, err := r.held(address); held || err != nil {
		return err
	}
	if found == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.found[address] = now
		return r.save()
	}

	slog.Info("Resetting a VF for its next pod", "device", address, "from", *now, "to", *found)
	if err := nic.SetVFSettings(r.machine, at.card, map[int]host.VFSettings{at.index: *found}); err != nil {
		return fmt.Errorf("the driver refused: %w. %s", err, pci.SeeKernelLog)
	}
	if now, err = r.read(at, true); now != nil && *now != *found {
		return fmt.Errorf("the driver accepted %+v, but it reads %+v. %s", *found, *now, pci.SeeKernelLog)
	}
	return err
}

// read returns nil for a VF whose card's driver tells no settings. A driver that has told them
// before is silent only while the VF is in reset.
func (r *Resetter) read(at place, toldBefore bool) (*host.VFSettings, error) {
	if !toldBefore {
		if all, err := r.machine.VFSettings(at.card); err != nil || len(all) == 0 {
			return nil, err
		}
	}
	settings, err := nic.AwaitVFSettings(r.machine, at.card, at.index)
	if err != nil {
		return nil, err
	}
	return new(withoutAddresses(settings)), nil
}

// held asks the host, and not the kubelet, which gives out the VF of a pod that was deleted by force
// while that still runs, and allocates again for running pods once it has lost its checkpoint.
func (r *Resetter) held(address string) (bool, error) {
	vf := inventory.Read(r.machine, address)
	uppers, err := r.machine.UppersElsewhere()
	stacked := slices.ContainsFunc(vf.Net.Interfaces, func(name string) bool { return uppers[name] != "" })
	return vf.InOtherNetns || stacked || len(r.processes.Find([]*device.Function{&vf})[address]) > 0, err
}
