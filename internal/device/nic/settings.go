package nic

import (
	"cmp"
	"errors"
	"fmt"
	"net"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// VFStates tells, among the settings of a port's VFs, the addresses that Riser derives from the port's own.
func VFStates(port net.HardwareAddr, link v1alpha1.LinkType, settings []host.VFSettings) []device.VFState {
	var states []device.VFState
	for index, vf := range settings {
		states = append(states, device.VFState{VFSettings: vf, RisersAddress: cmp.Or(vf.MAC, vf.PortGUID) == stableAddress(port, index, link).String()})
	}
	return states
}

// restoreVFs gives a card's new VFs the settings that those before them were found with, and reads them back.
func restoreVFs(m host.Machine, stale *device.Function, found []host.VFSettings) error {
	card, err := readCard(m, stale)
	if err != nil {
		return err
	}
	if len(card.Net.Interfaces) == 0 {
		return errors.New("the card has no network interface on the host")
	}
	name := card.Net.Interfaces[0]
	if err := m.SetVFSettings(name, found); err != nil {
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
