package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// nodeDevice is a card, a VF or a slice, as a DeviceNode's status describes it.
type nodeDevice struct {
	v1alpha1.DeviceState
	kind v1alpha1.DeviceKind
	// address is the PCI address, which for a slice is its GPU's.
	address string
	// id is the kubelet's name for the device. A missing part has none.
	id     string
	serial string
	// card is the device that a VF or slice is a part of, and parts are a card's VFs and slices.
	card  *nodeDevice
	parts []*nodeDevice
	// missing is true for a part that is in a pool but does not exist now, and for a GPU whose slices are yet to be made.
	missing   bool
	noCarrier bool
}

// nodeDevices returns each card of a status, followed by its parts.
func nodeDevices(status *v1alpha1.DeviceNodeStatus) []*nodeDevice {
	var cards, all []*nodeDevice
	for _, dev := range status.Devices {
		cards = append(cards, newCard(dev))
	}
	for _, fault := range status.Faults {
		onBus := func(card *nodeDevice) bool { return card.address == fault.Device }
		if fault.Code == device.FaultOffBus && !slices.ContainsFunc(cards, onBus) {
			cards = append(cards, newCard(v1alpha1.Device{Address: fault.Device, Kind: v1alpha1.KindGPU}))
		}
	}
	slices.SortFunc(cards, func(a, b *nodeDevice) int { return cmp.Compare(a.address, b.address) })
	for _, card := range cards {
		// A GPU that its driver cannot reach is described only by its faults and repairs.
		card.serial = cmp.Or(card.serial, repairsOf(status, card.address).Serial)
		for _, fault := range status.Faults {
			if fault.Device == card.address && card.parts == nil && card.kind == v1alpha1.KindGPU {
				card.Pool, card.serial = cmp.Or(card.Pool, fault.ResourceName), cmp.Or(card.serial, fault.Serial)
			}
		}
		all = append(append(all, card), card.parts...)
	}
	return all
}

func newCard(dev v1alpha1.Device) *nodeDevice {
	card := &nodeDevice{DeviceState: dev.DeviceState, kind: dev.Kind, address: dev.Address, id: dev.Address, noCarrier: dev.NoCarrier}
	if dev.GPU != nil {
		card.id, card.serial, card.Product = cmp.Or(dev.GPU.ID, dev.Address), dev.GPU.Serial, cmp.Or(dev.GPU.Name, dev.Product)
	}
	add := func(address string, state v1alpha1.DeviceState) *nodeDevice {
		part := &nodeDevice{DeviceState: state, kind: dev.Kind, address: address, card: card}
		part.Product = cmp.Or(state.Product, card.Product)
		if state.GPU != nil {
			part.id, part.Product = state.GPU.ID, strings.TrimSpace(part.Product+" "+state.GPU.Profile)
		}
		card.parts = append(card.parts, part)
		return part
	}
	for _, run := range dev.VFs {
		for _, address := range run.Addresses {
			vf := add(address, run.DeviceState)
			vf.id = cmp.Or(vf.id, address)
		}
	}
	for _, slice := range dev.Slices {
		add(dev.Address, slice)
	}
	for _, part := range dev.MissingParts {
		add(dev.Address, v1alpha1.DeviceState{Pool: part.Pool, Terms: part.Terms}).missing = true
	}
	if undivided := dev.Kind == v1alpha1.KindGPU && card.parts == nil && !card.pooled(); undivided && dev.Division != nil {
		card.Pool, card.missing = dev.Division.Pool, true
	}
	return card
}

// whole returns the device's card, which may be the device itself.
func (d *nodeDevice) whole() *nodeDevice { return cmp.Or(d.card, d) }

// hasAddress is false for a slice and for a missing part, which only borrow their card's.
func (d *nodeDevice) hasAddress() bool { return d.card == nil || d.address != d.card.address }

// name is how an annotation or a message names the device.
func (d *nodeDevice) name() string {
	if d.hasAddress() {
		return d.address
	}
	return d.id
}

// isNamed reports whether a word is the device's ID or address.
func (d *nodeDevice) isNamed(word string) bool {
	byID := d.id != "" && strings.EqualFold(word, d.id)
	byAddress := d.hasAddress() && device.NormalAddress(word) == d.address
	return byID || byAddress
}

func (d *nodeDevice) pooled() bool { return d.Pool != "" }

// listed reports whether riser devices has a row for the device. A card whose parts are in pools is shown by those.
func (d *nodeDevice) listed() bool {
	standsAlone := d.kind != v1alpha1.KindOther && !slices.ContainsFunc(d.parts, (*nodeDevice).pooled)
	return d.pooled() || standsAlone
}

// servesContainers reports whether the card, or a part of it, is in a pool for containers.
func (d *nodeDevice) servesContainers() bool {
	own := d.pooled() && !d.Terms.Mode.Passthrough()
	return own || slices.ContainsFunc(d.parts, (*nodeDevice).servesContainers)
}

// faults returns those of the device and its card, without quarantines.
func (d *nodeDevice) faults(status *v1alpha1.DeviceNodeStatus) (faults []v1alpha1.DeviceFault) {
	card, cutShort := d.whole(), len(status.Faults) >= v1alpha1.MaxProblems
	for _, fault := range status.Faults {
		ofPort := device.Fault{Code: fault.Code}.OfPort()
		// A fault of a card's link is listed under each of its VFs in place of the card, and the list may have had room for only some of them.
		underPart := slices.ContainsFunc(card.parts, func(part *nodeDevice) bool { return part.address == fault.Device })
		ofOwnLink := underPart && d == card && device.Fault{Code: fault.Code}.OfLink()
		ofSibling := underPart && cutShort && ofPort
		concerned := fault.Device == d.address || fault.Device == card.address || ofOwnLink || ofSibling
		ignored := d.Terms.IgnoreLink && ofPort
		repeated := slices.ContainsFunc(faults, func(f v1alpha1.DeviceFault) bool { return f.Message == fault.Message })
		if concerned && !ignored && !repeated && fault.Code != device.FaultQuarantined {
			faults = append(faults, fault)
		}
	}
	if cutShort && !anyTakesOut(faults) {
		if why := d.unlistedFault(); why != "" {
			faults = append(faults, v1alpha1.DeviceFault{Device: d.address, ResourceName: d.Pool, Message: why})
		}
	}
	return faults
}

// requested reports whether the device's GPU is to be repaired or checked only because an admin has asked.
func (d *nodeDevice) requested(status *v1alpha1.DeviceNodeStatus) bool {
	current := repairsOf(status, d.whole().address).Current
	return current != nil && current.Cause == v1alpha1.CauseRequest
}

// unlistedFault returns what the device's own description says is wrong, for when status.faults has had no room.
func (d *nodeDevice) unlistedFault() string {
	card := d.whole()
	if card.noCarrier && d.pooled() && !d.Terms.IgnoreLink {
		return "its port has no carrier"
	}
	return cmp.Or(d.Unhealthy, d.Fault, card.Unhealthy)
}

func anyTakesOut(faults []v1alpha1.DeviceFault) bool {
	return slices.ContainsFunc(faults, func(f v1alpha1.DeviceFault) bool { return !f.Degraded })
}

// keptOutBy reports whether a quarantine keeps the device out: its own, its card's, or that of a slice which has gone.
func (d *nodeDevice) keptOutBy(q v1alpha1.Quarantine) bool {
	card := d.whole()
	namesPart := slices.ContainsFunc(card.parts, func(part *nodeDevice) bool { return part.isNamed(q.Name) })
	leftToCard := q.Device == card.address && !namesPart
	return d.isNamed(q.Name) || card.isNamed(q.Name) || leftToCard
}

// repairsOf returns the zero value for a device that has no entry.
func repairsOf(status *v1alpha1.DeviceNodeStatus, address string) v1alpha1.DeviceRepairs {
	if i := slices.IndexFunc(status.Repairs, func(r v1alpha1.DeviceRepairs) bool { return r.Device == address }); i >= 0 {
		return status.Repairs[i]
	}
	return v1alpha1.DeviceRepairs{}
}

// findDevice returns the device that an admin has named by address, ID or serial number.
func findDevice(node *v1alpha1.DeviceNode, word string) (*nodeDevice, error) {
	devices := nodeDevices(&node.Status)
	if i := slices.IndexFunc(devices, func(d *nodeDevice) bool { return d.isNamed(word) }); i >= 0 {
		return devices[i], nil
	}
	var (
		onBoard           []*nodeDevice
		addresses, choice []string
	)
	for _, d := range devices {
		if d.serial != "" && strings.EqualFold(d.serial, word) {
			onBoard, addresses = append(onBoard, d), append(addresses, d.address)
		}
		if d.card == nil && (d.listed() || len(d.parts) > 0) {
			choice = append(choice, d.address)
		}
	}
	switch {
	case len(onBoard) == 1:
		return onBoard[0], nil
	case len(onBoard) > 1:
		return nil, fmt.Errorf("several devices of %s have the serial number %s: name one of %s", node.Name, word, strings.Join(addresses, ", "))
	case len(choice) == 0:
		return nil, fmt.Errorf("%s has reported no GPU or NIC: see `riser status %[1]s`", node.Name)
	default:
		return nil, fmt.Errorf("%s has no device with the address, ID or serial number %q. Its cards are %s; `riser devices %[1]s` also lists their VFs and slices",
			node.Name, word, strings.Join(choice, ", "))
	}
}
