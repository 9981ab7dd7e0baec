// Package rail says which of a machine's GPUs and NICs lie beside each other. A rail is a PCIe switch or
// a root complex, with the GPUs and the NICs below it that have none of the other kind nearer by.
package rail

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Place is where a device is in the PCIe tree. What is unknown is left zero.
type Place struct {
	NUMANode *int32
	// Root is the root complex, such as pci0000:00.
	Root string
	// Bridges are the addresses of the bridges between the root complex and the device, from the top.
	Bridges []string
}

// Closeness grows as the way between two devices gets shorter.
type Closeness int

// The degrees of closeness. Each further bridge that two devices share adds one to SameSwitch.
const (
	Apart Closeness = iota
	SameNUMANode
	SameRoot
	SameSwitch
)

// Between returns how close two places are.
func Between(a, b Place) Closeness {
	switch {
	case a.Root != "" && a.Root == b.Root:
		return SameRoot + Closeness(len(SharedBridges(a, b)))
	case a.NUMANode != nil && b.NUMANode != nil && *a.NUMANode == *b.NUMANode:
		return SameNUMANode
	default:
		return Apart
	}
}

// SharedBridges returns the bridges that are above both places, from the top.
func SharedBridges(a, b Place) []string {
	shared := 0
	for shared < min(len(a.Bridges), len(b.Bridges)) && a.Bridges[shared] == b.Bridges[shared] {
		shared++
	}
	return a.Bridges[:shared]
}

// Find returns the rail of each GPU and each NIC that is on one, by the keys of the arguments.
// A rail goes by the name of its root complex, or by the address of its switch.
func Find(gpus, nics map[string]Place) map[string]string {
	ofGPUs, ofNICs := junctions(gpus, nics), junctions(nics, gpus)
	rails := map[string]string{}
	for _, side := range [][2]map[string]string{{ofGPUs, ofNICs}, {ofNICs, ofGPUs}} {
		mutual := sets.New[string]()
		for _, junction := range side[1] {
			mutual.Insert(junction)
		}
		for name, junction := range side[0] {
			if mutual.Has(junction) {
				rails[name] = junction
			}
		}
	}
	return rails
}

// junctions returns, for each device, the lowest point of the tree that is also above one of the others.
func junctions(devices, others map[string]Place) map[string]string {
	aboveOthers := sets.New[string]()
	for _, place := range others {
		aboveOthers.Insert(place.above()...)
	}
	found := map[string]string{}
	for name, place := range devices {
		for _, point := range place.above() {
			if aboveOthers.Has(point) {
				found[name] = point
			}
		}
	}
	return found
}

// above returns the root complex and the bridges, from the top.
func (p Place) above() []string {
	if p.Root == "" {
		return nil
	}
	return slices.Concat([]string{p.Root}, p.Bridges)
}
