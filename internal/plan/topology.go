package plan

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// card is a set of functions that change together: a device, its VFs, and whatever shares an
// IOMMU group or a memory partition with one of them. A vendor's driver is a card too. Steps, slots and failures are all per card.
type card struct {
	// key is the address of its first device.
	key     string
	devices []*device.Function

	// toWanted and toOld lead from the hardware to each of the two layouts.
	toWanted, toOld difference
	// offers are its units in the layout in force, and losses those that the wanted layout takes away.
	offers, losses []Offer
	// policies own what the disruptive steps and the losses affect.
	policies set[string]
	// refusedFor are the policies that ask it for the impossible, or that disagree about it.
	refusedFor set[string]
	// running are its steps that have not returned.
	running []device.Step
	// frozen is true if no step may be taken, because of who else may be using the card.
	frozen bool
	// stuck is true if it gets none of the wanted layout, because an essential part cannot be had.
	stuck bool
	// possible are the steps to the wanted layout that are not forbidden.
	possible []device.Step
	// needsSlot is true if it can reach the wanted layout only with a slot.
	needsSlot bool
	// held says why its change looks like a mistake, and granted is true if that change has its slot.
	held    string
	granted bool
	// troubled are the policies that cannot have some part of the wanted layout. "" stands for all.
	troubled set[string]
	// waiting is true if some part of it is to come by itself.
	waiting bool
	// started is true if this plan starts a batch for it.
	started bool
	// dormant are the policies that have units on it which are to come back.
	dormant set[string]
	// failed is true if one of its steps failed when it was last tried.
	failed bool

	// course is the difference that is acted on in this plan, and active the steps of it that are taken.
	course *difference
	active []device.Step

	// predicted has the claims of the units that each device will offer, and served counts those that it offers now.
	predicted map[string][]device.PoolAssignment
	served    map[string]int
	// awaited hold a unit that is to join another pool.
	awaited []v1alpha1.Holder
}

// topology indexes an inventory.
type topology struct {
	vendors device.Vendors
	cards   []*card
	// cardAt finds a card by the address of any of its devices.
	cardAt    map[string]*card
	byRef     map[device.Ref]*device.Function
	byAddress map[string]*device.Function
	// groups lists the members of each IOMMU group, without bridges.
	groups map[int32][]*device.Function
	hives  map[string][]*device.Function
}

func newTopology(inv *device.Inventory, vendors device.Vendors) topology {
	t := topology{
		vendors:   vendors,
		cardAt:    map[string]*card{},
		byRef:     map[device.Ref]*device.Function{},
		byAddress: map[string]*device.Function{},
		groups:    map[int32][]*device.Function{},
		hives:     map[string][]*device.Function{},
	}
	// The drivers come last, so that their steps can give way to those of their GPUs.
	devices := slices.Clone(inv.Devices)
	for _, driver := range inv.Drivers {
		devices = append(devices, device.DriverFunction(driver))
	}
	for _, dev := range devices {
		for _, f := range dev.WithParts() {
			t.index(f)
		}
	}
	for _, f := range devices {
		if t.cardAt[f.Address] == nil && !f.Bridge() {
			c := &card{
				key: f.Address, policies: set[string]{}, refusedFor: set[string]{}, troubled: set[string]{}, dormant: set[string]{},
				predicted: map[string][]device.PoolAssignment{}, served: map[string]int{},
			}
			t.cards = append(t.cards, c)
			t.gather(c, f)
		}
	}
	return t
}

func (t topology) index(f *device.Function) {
	t.byRef[f.Ref()], t.byAddress[f.Address] = f, f
	if f.IOMMUGroup != nil && !f.Bridge() {
		t.groups[*f.IOMMUGroup] = append(t.groups[*f.IOMMUGroup], f)
	}
	if hive := t.hiveOf(f); hive != "" {
		t.hives[hive] = append(t.hives[hive], f)
	}
}

// isDriver reports whether the card stands for a vendor's driver.
func (c *card) isDriver() bool {
	_, is := c.devices[0].Current(device.SettingDriverConfig)
	return is
}

// gather adds a device to a card, and with it every device that an IOMMU group or a hive ties to it.
func (t topology) gather(c *card, dev *device.Function) {
	if t.cardAt[dev.Address] != nil {
		return
	}
	t.cardAt[dev.Address] = c
	c.devices = append(c.devices, dev)
	for _, f := range withVFs(dev) {
		for _, sibling := range slices.Concat(t.siblings(f), t.hive(f)) {
			t.gather(c, t.byAddress[sibling.Ref().Device()])
		}
	}
}

func (t topology) cardOf(f *device.Function) *card { return t.cardAt[f.Ref().Device()] }

// siblings returns the other members of a function's IOMMU group.
func (t topology) siblings(f *device.Function) []*device.Function {
	if f.IOMMUGroup == nil || len(t.groups[*f.IOMMUGroup]) < 2 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(t.groups[*f.IOMMUGroup]), func(member *device.Function) bool { return member == f })
}

func withVFs(f *device.Function) []*device.Function { return append([]*device.Function{f}, f.VFs...) }
