package model

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Card is what changes together: a device, its VFs, and whatever shares an IOMMU group or a memory
// partition with one of them. Steps, slots and failures are all per card. So that they are for a
// vendor's driver too, each driver has a card without devices.
type Card struct {
	// Index is the card's place in Node.Cards, and in each list that a stage returns.
	Index   int
	Devices []*device.Function
	// Keys name the card in an operation: the addresses of its devices, or its driver's vendor.
	Keys []string
	// Vendor is the one whose driver the card needs, or is for.
	Vendor v1alpha1.Vendor

	// Offers are the card's units in the layout in force.
	Offers []Offer
	// Running are the card's steps that have not returned.
	Running []device.Step
}

// IsDriver reports whether the card is for a vendor's driver.
func (c *Card) IsDriver() bool { return len(c.Devices) == 0 }

// Topology indexes an inventory.
type Topology struct {
	Vendors device.Vendors
	// Cards has the drivers last, so that their steps can give way to those of their GPUs.
	Cards []*Card
	// CardAt finds a card by any of its keys.
	CardAt    map[string]*Card
	ByRef     map[device.Ref]*device.Function
	ByAddress map[string]*device.Function
	// groups lists the members of each IOMMU group, without bridges.
	groups  map[int32][]*device.Function
	fabrics map[string][]*device.Function
}

func newTopology(inv *device.Inventory) Topology {
	t := Topology{
		Vendors: inv.Vendors, CardAt: map[string]*Card{}, ByRef: map[device.Ref]*device.Function{}, ByAddress: map[string]*device.Function{},
		groups: map[int32][]*device.Function{}, fabrics: map[string][]*device.Function{},
	}
	for _, f := range inv.Functions() {
		t.ByRef[f.Ref()], t.ByAddress[f.Address] = f, f
		if f.IOMMUGroup != nil && !f.Bridge() {
			t.groups[*f.IOMMUGroup] = append(t.groups[*f.IOMMUGroup], f)
		}
		if fabric := t.fabricOf(f); fabric != "" {
			t.fabrics[fabric] = append(t.fabrics[fabric], f)
		}
	}
	for _, dev := range inv.Devices {
		if t.CardAt[dev.Address] == nil && !dev.Bridge() {
			c := &Card{Index: len(t.Cards), Vendor: t.Vendors.NameOf(dev)}
			t.Cards = append(t.Cards, c)
			t.gather(c, dev)
		}
	}
	for _, driver := range inv.Drivers {
		c := &Card{Index: len(t.Cards), Keys: []string{string(driver.Vendor)}, Vendor: driver.Vendor}
		t.Cards, t.CardAt[c.Keys[0]] = append(t.Cards, c), c
	}
	return t
}

// gather adds a device to a card, and with it every device that an IOMMU group or a fabric ties to it.
func (t Topology) gather(c *Card, dev *device.Function) {
	if t.CardAt[dev.Address] != nil {
		return
	}
	t.CardAt[dev.Address] = c
	c.Devices, c.Keys = append(c.Devices, dev), append(c.Keys, dev.Address)
	for _, f := range dev.WithVFs() {
		for _, tied := range slices.Concat(t.Siblings(f), t.Peers(f)) {
			t.gather(c, t.ByAddress[tied.Ref().Device()])
		}
	}
}

// CardOf returns the card that a function is on.
func (t Topology) CardOf(f *device.Function) *Card { return t.CardAt[f.Ref().Device()] }

// Siblings returns the other members of a function's IOMMU group.
func (t Topology) Siblings(f *device.Function) []*device.Function {
	if f.IOMMUGroup == nil || len(t.groups[*f.IOMMUGroup]) < 2 {
		return nil
	}
	return except(f, t.groups[*f.IOMMUGroup])
}

// Peers returns the other GPUs that share a setting with f, through their fabric.
func (t Topology) Peers(f *device.Function) []*device.Function {
	return except(f, t.fabrics[t.fabricOf(f)])
}

func (t Topology) fabricOf(f *device.Function) string {
	isShared := func(s device.SettingSpec) bool { return s.Scope == device.ScopeFabric && f.Knows(s.Name) }
	if f.IsSlice() || !slices.ContainsFunc(t.Vendors.TraitsOf(f).Settings, isShared) {
		return ""
	}
	return f.GPU.Fabric
}

func except(f *device.Function, members []*device.Function) []*device.Function {
	return slices.DeleteFunc(slices.Clone(members), func(member *device.Function) bool { return member == f })
}
