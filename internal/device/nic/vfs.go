package nic

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// unfinishedFile exists from before a card's VFs are made until they have their addresses. An
// agent that finds it makes them again. A reboot removes it, along with the VFs.
func unfinishedFile(address string) string { return "/var/run/riser/unfinished-" + address }

// MakeVFs gives a card VFs whose addresses are the same after every boot, or those that it was found with.
func MakeVFs(ctx context.Context, m host.Machine, step device.Step) error {
	card, marker := step.Function, unfinishedFile(step.Function.Address)
	setsUpVFs := !step.Restoring || len(recordedVFs(step)) > 0
	// GUIDs are given through the port's interface, which only this module makes.
	if card.LacksIPoIB() && setsUpVFs {
		if err := m.LoadModule(ctx, "ib_ipoib"); err != nil {
			return fmt.Errorf("the InfiniBand port has no interface: %w. Install the kernel's module ib_ipoib on the node", err)
		}
	}
	if setsUpVFs {
		if err := m.Files().WriteFile(marker, nil, 0o644); err != nil {
			return err
		}
	}
	if step.Restoring {
		_, _ = dropGUIDs(m, card) // The VFs are about to go. A GUID that comes back with a new one is dropped again below.
	}
	if err := pci.SetNumVFs(m, card.Address, step.Value); err != nil {
		if host.Text(m, pci.Path(card.Address, "sriov_numvfs")) == step.Value {
			return err // The write has failed only after making the VFs, which still lack their addresses.
		}
		return errors.Join(err, m.Files().Remove(marker))
	}
	if step.Restoring {
		if err := restoreVFs(m, step); err != nil {
			return fmt.Errorf("giving the VFs the settings that they were found with: %w. %s. To leave the card as it is, set deletionPolicy to Retain",
				err, pci.SeeKernelLog)
		}
	} else if err := addressVFs(m, card); err != nil {
		return fmt.Errorf("giving the VFs their addresses: %w. %s", err, pci.SeeKernelLog)
	}
	if made, err := readCard(m, card); err == nil {
		AwaitInterfaces(ctx, m, made.VFs...)
	}
	return m.Files().Remove(marker)
}

// readCard reads a card afresh, with its interfaces and the addresses of its VFs.
func readCard(m host.Machine, stale *device.Function) (*device.Function, error) {
	card := &device.Function{Address: stale.Address}
	return card, errors.Join(pci.Discover(m, card), readInterfaces(m, card))
}

func addressVFs(m host.Machine, stale *device.Function) error {
	card, err := readCard(m, stale)
	if err != nil || len(card.Net.Interfaces) == 0 {
		return err
	}
	name := card.Net.Interfaces[0]
	links, err := m.Links()
	if err != nil {
		return err
	}
	link, listed := links[name]
	if !listed {
		return fmt.Errorf("finding %s: %w", name, syscall.ENODEV)
	}
	for _, vf := range card.VFs {
		address := stableAddress(link.PermanentAddress, vf.Index, card.Net.LinkType)
		switch err := retryInReset(func() error { return m.SetVFAddress(name, vf.Index, address) }); {
		case errors.Is(err, errors.ErrUnsupported), errors.Is(err, syscall.EPERM):
			return nil // As on a DPU, whose own processor decides.
		case err != nil:
			return fmt.Errorf("the driver of %s refused %s for VF %d: %w", name, address, vf.Index, err)
		}
		if err := adopt(m, vf, address); err != nil {
			return fmt.Errorf("%s: %w", vf.Address, err)
		}
	}
	if card.Net.LinkType == v1alpha1.LinkInfiniBand {
		return followPort(m, name)
	}
	// Some drivers list whichever address the VF has picked for itself, so only the lack of one shows a lost write.
	now, err := m.VFSettings(name)
	if index := slices.IndexFunc(now, func(vf host.VFSettings) bool { return !vf.Unknown && vf.MAC == "" }); index >= 0 {
		return fmt.Errorf("the driver of %s accepted them, but VF %d has none", name, index)
	}
	return err
}

// followPort has the links of an InfiniBand port's VFs follow the port's own. They are made with their links down.
func followPort(m host.Machine, name string) error {
	current, err := m.VFSettings(name)
	if err != nil {
		return err
	}
	settings := map[int]host.VFSettings{}
	for index, vf := range current {
		vf.LinkState = host.VFLinkAuto
		settings[index] = vf
	}
	if err := SetVFSettings(m, name, settings); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("the driver of %s refused to have the VFs' links follow the port: %w", name, err)
	}
	return nil
}

// SetVFSettings is the machine's SetVFSettings, but waits for VFs that are in reset.
func SetVFSettings(m host.Machine, name string, settings map[int]host.VFSettings) error {
	return retryInReset(func() error { return m.SetVFSettings(name, settings) })
}

// AwaitVFSettings returns the settings of one of a card's VFs, once that is out of reset.
func AwaitVFSettings(r host.Reader, name string, index int) (settings host.VFSettings, err error) {
	err = retryInReset(func() error {
		all, err := r.VFSettings(name)
		if err != nil {
			return err
		}
		if index >= len(all) || all[index].Unknown {
			return fmt.Errorf("the driver does not answer for the VF: %w", syscall.EAGAIN)
		}
		settings = all[index]
		return nil
	})
	return settings, err
}

// retryInReset repeats a call for a few seconds while the VF is in reset, as it is just after it was made or
// changed. i40e then answers EAGAIN, and ice EBUSY.
func retryInReset(call func() error) error {
	inReset := func(err error) bool { return errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EBUSY) }
	return retry.OnError(wait.Backoff{Steps: 20, Duration: 200 * time.Millisecond}, inReset, call)
}

// adopt has a VF's driver, which has already picked an address, take the card's. Telling it is
// much quicker than starting it anew, but works only for a MAC address. An RDMA device reads its node
// GUID, which the card derives from that address, only as its driver starts.
func adopt(m host.Machine, vf *device.Function, address net.HardwareAddr) error {
	hasRDMA := m.Exists(pci.Path(vf.Address, "infiniband"))
	if err := readInterfaces(m, vf); err == nil && !hasRDMA && len(address) == macLength && len(vf.Net.Interfaces) > 0 {
		if m.SetAddress(vf.Net.Interfaces[0], address) == nil {
			return nil
		}
	}
	return pci.Reprobe(m, vf.Address)
}

const macLength, guidLength = 6, 8

// stableAddress derives a VF's MAC address or GUID from its port's. Users' DHCP servers and subnet
// managers come to depend on the result, so it must never change.
func stableAddress(port net.HardwareAddr, index int, link v1alpha1.LinkType) net.HardwareAddr {
	length := macLength
	if link == v1alpha1.LinkInfiniBand {
		// Of an IPoIB address, only the port's GUID at its end outlasts a reboot.
		length, port = guidLength, port[max(0, len(port)-guidLength):]
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%d", port, index))
	const group, local = 1, 2
	sum[0] = sum[0]&^group | local
	return sum[:length]
}

// VFStates tells, among the settings of a port's VFs, the addresses that Riser derives from the port's own.
func VFStates(port net.HardwareAddr, link v1alpha1.LinkType, settings []host.VFSettings) []device.VFState {
	var states []device.VFState
	for index, vf := range settings {
		states = append(states, device.VFState{VFSettings: vf, RisersAddress: cmp.Or(vf.MAC, vf.PortGUID) == stableAddress(port, index, link).String()})
	}
	return states
}

// recordedVFs returns the settings that a step is to give back to a card's VFs.
func recordedVFs(step device.Step) []host.VFSettings {
	if step.Parts == nil {
		return nil
	}
	return step.Parts.VFs
}

// dropGUIDs takes Riser's GUIDs from an InfiniBand port's VFs, and returns those VFs. mlx5 remembers
// a GUID until it is unloaded, and gives it to each later VF of the same index.
func dropGUIDs(m host.Machine, stale *device.Function) (dropped []*device.Function, err error) {
	if stale.Net.LinkType != v1alpha1.LinkInfiniBand {
		return nil, nil
	}
	card, err := readCard(m, stale)
	if err != nil || len(card.Net.Interfaces) == 0 || len(card.VFs) == 0 {
		return nil, err
	}
	name := card.Net.Interfaces[0]
	settings, err := m.VFSettings(name)
	states := VFStates(stale.Net.PermanentAddress, v1alpha1.LinkInfiniBand, settings)
	for _, vf := range card.VFs {
		if vf.Index >= len(states) || !states[vf.Index].RisersAddress {
			continue
		}
		if err := m.SetVFAddress(name, vf.Index, host.NoGUID); err != nil {
			return nil, fmt.Errorf("the driver of %s refused to clear the GUID of VF %d: %w", name, vf.Index, err)
		}
		dropped = append(dropped, vf)
	}
	return dropped, err
}

// restoreVFs makes a card's new VFs as those before them were found.
func restoreVFs(m host.Machine, step device.Step) error {
	dropped, err := dropGUIDs(m, step.Function)
	if err != nil {
		return err
	}
	for _, vf := range dropped {
		if err := pci.Reprobe(m, vf.Address); err != nil {
			return fmt.Errorf("%s: %w", vf.Address, err)
		}
	}
	if found := recordedVFs(step); len(found) > 0 {
		return restoreSettings(m, step.Function, found)
	}
	return nil
}

// restoreSettings gives a card's new VFs the settings that those before them were found with, and reads them back.
func restoreSettings(m host.Machine, stale *device.Function, found []host.VFSettings) error {
	card, err := readCard(m, stale)
	if err != nil {
		return err
	}
	if len(card.Net.Interfaces) == 0 {
		return errors.New("the card has no network interface on the host")
	}
	name := card.Net.Interfaces[0]
	if len(card.VFs) != len(found) {
		return fmt.Errorf("%s shows %d VFs, and not %d", name, len(card.VFs), len(found))
	}
	known := maps.Collect(slices.All(found))
	maps.DeleteFunc(known, func(_ int, settings host.VFSettings) bool { return settings.Unknown })
	if err := SetVFSettings(m, name, known); err != nil {
		return fmt.Errorf("the driver of %s refused: %w", name, err)
	}
	for _, vf := range card.VFs {
		// A VF's driver takes its MAC address and its GUIDs from the card only as it starts.
		if was := found[vf.Index]; cmp.Or(was.MAC, was.NodeGUID, was.PortGUID) != "" {
			if err := pci.Reprobe(m, vf.Address); err != nil {
				return fmt.Errorf("%s: %w", vf.Address, err)
			}
		}
	}
	now, err := m.VFSettings(name)
	for index, settings := range now[:min(len(now), len(found))] {
		if !(device.VFState{VFSettings: settings}).Is(found[index]) {
			return fmt.Errorf("the driver of %s accepted them, but VF %d reads %+v", name, index, settings)
		}
	}
	return err
}
