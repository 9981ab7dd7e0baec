package model

import (
	"cmp"
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Node is an Input, indexed for the stages. No stage modifies it.
type Node struct {
	Input
	Topology
	Policies Policies
	Drivers  map[v1alpha1.Vendor]Driver
	Health   Health
	// Holds and Foreign are Usage.Holders and Usage.ForeignDevices, by address.
	Holds   map[string][]Hold
	Foreign map[string]string
	// Originals is State.Originals, without what no longer applies.
	Originals map[device.Ref]Original
	// InForce is what the node has been serving, less what policies have let go of with Retain.
	InForce Layout
	// Numbering is State.Numbering, brought up to date.
	Numbering Numbering
}

// Health says which faults count against a function, which need not exist yet.
type Health interface {
	// Faults includes those of the card that f is a part of.
	Faults(f *device.Function) []device.Fault
	// UnitFaults adds those that count only in a pool.
	UnitFaults(f *device.Function, to device.PoolAssignment) []device.Fault
	// Degradations are the faults of f, or of its card, with which it still works. No other method returns them.
	Degradations(f *device.Function) []device.Fault
	// DriverFaults are those that the vendor's driver reports, whether or not an admin has cleared them.
	DriverFaults(f *device.Function) []device.Fault
}

// NewNode indexes an input.
func NewNode(in Input, drivers map[v1alpha1.Vendor]Driver, health Health) *Node {
	n := &Node{Input: in, Topology: newTopology(in.Inventory), Policies: Policies{&in.Spec}, Drivers: drivers, Health: health}
	n.Numbering = numberingOf(in)
	n.Holds, n.Foreign = resolveHolders(n)
	n.Originals, n.InForce = applicableOriginals(n), NewLayout()
	for _, address := range slices.Sorted(maps.Keys(in.State.Offers)) {
		if offer := in.State.Offers[address]; n.IsInForce(offer) {
			n.InForce.Assignments[offer.Ref] = offer.Assignment
			if c := n.CardAt[offer.Ref.Device()]; c != nil {
				c.Offers = append(c.Offers, offer)
			}
		}
	}
	n.InForce.Divisions = divisionsInForce(n)
	for _, step := range in.Running {
		for _, c := range n.Cards {
			onCard := slices.ContainsFunc(step.Touches(), func(f *device.Function) bool { return n.CardOf(f) == c })
			if onCard && step.Action != device.ActionReboot {
				c.Running = append(c.Running, step)
			}
		}
		if c := n.CardAt[string(step.Vendor)]; c != nil && step.OnDriver() {
			c.Running = append(c.Running, step)
		}
	}
	return n
}

// applicableOriginals leaves out what a policy has retained, and what was found on a card that
// has since been replaced, or is absent.
func applicableOriginals(n *Node) map[device.Ref]Original {
	originals := map[device.Ref]Original{}
	for ref, original := range n.State.Originals {
		f := n.ByRef[ref]
		otherModel := f != nil && f.ReadError == "" && f.Model() != original.Vendor+":"+original.DeviceID
		if n.CardAt[ref.Device()] == nil || n.ByAddress[ref.Device()] == nil || otherModel || n.Swapped(ref) {
			continue
		}
		original.Fingerprint = cmp.Or(original.Fingerprint, n.ByAddress[ref.Device()].Fingerprint())
		if original, left := original.Without(n.Policies.Retained); left {
			originals[ref] = original
		}
	}
	return originals
}

func divisionsInForce(n *Node) map[string]device.Division {
	divisions := map[string]device.Division{}
	for address, division := range n.State.Divisions {
		// A division that was never reached is not in force, and must not be finished unasked.
		dev := n.ByAddress[address]
		if !n.Policies.Retained(division.Policy) && dev != nil && dev.NumVFs() == division.NumVFs && dev.Has(division.Settings) {
			divisions[address] = division
		}
	}
	for ref := range n.InForce.Assignments {
		if division, divided := n.State.Divisions[ref.Device()]; divided {
			divisions[ref.Device()] = division
		}
	}
	return divisions
}

// Swapped reports whether a function's record is of another card than the one that is in its slot now.
func (n *Node) Swapped(ref device.Ref) bool {
	was, is := n.State.Originals[ref].Fingerprint, n.ByAddress[ref.Device()].Fingerprint()
	return was != "" && is != "" && was != is
}

// Changed reports whether Riser has a setting of f to put back.
func (n *Node) Changed(f *device.Function, setting device.Setting) bool {
	_, saved := n.Originals[f.Ref()].Settings[setting]
	return saved
}

// DividedByRiser reports whether Riser has a GPU's division to put back.
func (n *Node) DividedByRiser(f *device.Function) bool {
	for setting := range n.Originals[f.Ref()].Settings {
		if n.Vendors.Spec(setting).DividesGPU() {
			return true
		}
	}
	return false
}

// SlicesForVMs reports whether a GPU's present driver makes slices for virtual machines.
func (n *Node) SlicesForVMs(f *device.Function) bool {
	return slices.ContainsFunc(n.Vendors.TraitsOf(f).Settings, func(s device.SettingSpec) bool { return s.ForVMs && f.Knows(s.Name) })
}

// IsInForce reports whether a unit is on offer, or is to come back as it was.
func (n *Node) IsInForce(offer Offer) bool {
	dev := n.ByAddress[offer.Ref.Device()]
	swapped := offer.Model != "" && dev != nil && dev.ReadError == "" && dev.Model() != offer.Model
	return !offer.Withdrawn && !n.Policies.Retained(offer.Assignment.Policy) && !swapped
}

// AwaitsRebuild reports whether a unit is part of the layout in force, though it is not on offer.
func (n *Node) AwaitsRebuild(offer Offer) bool {
	notOffered := offer.Suspended || offer.BootID != n.Inventory.BootID
	return notOffered && n.IsInForce(offer)
}

// RebootedAlready reports whether the reboot that Riser asked for has happened. If the node needed
// nothing more, the record of that reboot would be gone.
func (n *Node) RebootedAlready() bool {
	from := n.State.RebootedFrom()
	return from != "" && from != n.Inventory.BootID
}
