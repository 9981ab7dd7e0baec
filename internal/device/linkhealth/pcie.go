package linkhealth

import (
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// card is the functions that share a PCI Express link, with the bridges that lead to them.
type card struct {
	host host.Reader
	// functions and bridges are addresses. The bridges go upwards: the port at the link's other end, and then
	// those that lead to this card alone. AMD's GPUs, for one, have a switch between themselves and their slot.
	functions, bridges []string
	gpu                bool
	// passedThrough is true if a pod's own driver can reset a function or a VF at any time.
	passedThrough bool
	// inGuest reports whether a hypervisor makes the widths up.
	inGuest func() bool
}

// pcieSources returns a source for each card that has a link or counts errors.
func (m *Monitor) pcieSources(devices []*device.Function) (sources []source) {
	var slots []string
	bySlot := map[string][]*device.Function{}
	for _, f := range devices {
		slot, _, _ := strings.Cut(f.Address, ".")
		if f.Bridge() {
			continue
		}
		if bySlot[slot] == nil {
			slots = append(slots, slot)
		}
		bySlot[slot] = append(bySlot[slot], f)
	}
	above, cardsBelow := map[string][]string{}, map[string]int{}
	for _, slot := range slots {
		above[slot] = bridgesAbove(m.host, bySlot[slot][0].Address)
		for _, bridge := range above[slot] {
			cardsBelow[bridge]++
		}
	}
	for _, slot := range slots {
		c := card{host: m.host, bridges: above[slot], inGuest: m.inGuest}
		if shared := slices.IndexFunc(c.bridges, func(bridge string) bool { return cardsBelow[bridge] > 1 }); shared >= 0 {
			c.bridges = c.bridges[:max(shared, 1)]
		}
		for _, f := range bySlot[slot] {
			c.functions, c.gpu = append(c.functions, f.Address), c.gpu || f.Kind == v1alpha1.KindGPU
			c.passedThrough = c.passedThrough || slices.ContainsFunc(f.WithVFs(), (*device.Function).OnVFIO)
		}
		// A server has hundreds of functions inside its processors, which would only make each poll dearer.
		onChip := len(c.bridges) == 0 && !c.gpu && bySlot[slot][0].Kind != v1alpha1.KindNIC && bySlot[slot][0].Driver == ""
		if !onChip {
			sources = append(sources, source{"slot " + slot, pcieRules, bySlot[slot], c.read})
		}
	}
	return sources
}

// bridgesAbove returns the addresses in a function's path, from its own bridge up to the root port.
func bridgesAbove(r host.Reader, address string) (bridges []string) {
	target, _ := r.Readlink(pci.DevicesDir + "/" + address) // A capture may hold a directory here.
	parts := strings.Split(target, "/")
	for _, part := range slices.Backward(parts[:len(parts)-1]) {
		if !device.IsAddress(part) {
			break
		}
		bridges = append(bridges, part)
	}
	return bridges
}

func (c card) read() reading { return reading{counters: c.errors(), narrow: c.narrow()} }
