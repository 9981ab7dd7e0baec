package match

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// divideIntoVFs lets the first pool that asks for a number of VFs on a card decide that number.
func (b *builder) divideIntoVFs() {
	n, deciders, total := b.node, map[string]*entry{}, 0
	for _, e := range b.entries {
		count, divides := e.numVFs()
		if !divides {
			continue
		}
		for _, dev := range n.Inventory.Devices {
			ids := lineage(n, dev.PredictVF(0))
			ids[0].Address = "" // One VF's address says nothing about the card.
			if dev.Bridge() || !e.selector.matches(ids) || !e.selector.specificEnough(ids) || hasOtherVFs(n, e, dev) {
				continue
			}
			if owner := b.takenWhole(e, dev); owner != nil {
				b.conflicts.record(e.Policy, owner.Policy, n.CardOf(dev), dev.Address)
				continue
			}
			if first := deciders[dev.Address]; first != nil {
				b.yield(e, first, dev)
				continue
			}
			if getsVFsFromDriver(n, dev) {
				deciders[dev.Address] = e
				b.takeDriverVFs(e, dev)
				continue
			}
			named := e.selector.names(ids[1:])
			why, passOver := cannotDivide(n, e, dev, named, total)
			b.warnOfHostsCard(e, dev, named)
			if why == nil {
				deciders[dev.Address], total = e, total+count
				b.wanted.Divisions[dev.Address] = device.Division{Policy: e.Policy, Resource: e.ResourceName, NumVFs: count, Named: named}
				continue
			}
			e.refused.Insert(dev.Address)
			old, divided := n.InForce.Divisions[dev.Address]
			if passOver && !divided {
				e.passedOver = append(e.passedOver, *why)
				continue
			}
			// A mistake in an edit must not take away the VFs that the card has.
			deciders[dev.Address] = e
			b.refuse(dev, e, *why)
			if divided {
				b.wanted.Divisions[dev.Address], total = old, total+old.NumVFs
			}
		}
	}
}

// warnOfHostsCard tells of a card that a pool matches without naming it, and that the host uses. VFs that the card
// has already hide that it gets none, until a reboot takes them away.
func (b *builder) warnOfHostsCard(e *entry, dev *device.Function, named bool) {
	if dev.SRIOV != nil && dev.InUse != "" && !named {
		b.found.Warn("Riser makes no VFs on %s for the %s, now or after a reboot, because the host uses it (%s). "+
			"Name it in match.addresses or match.interfaces to allow that, or in match.exclude.", dev, e, dev.InUse)
	}
}

// hasOtherVFs reports whether a card was found with VFs, none of them on a driver that the pool asks for.
func hasOtherVFs(n *model.Node, e *entry, dev *device.Function) bool {
	return !n.Changed(dev, device.SettingNumVFs) && len(dev.VFs) > 0 &&
		!slices.ContainsFunc(dev.VFs, func(vf *device.Function) bool { return e.selector.matchesDriver(lineage(n, vf)) })
}

// takenWhole returns the pool of an earlier policy that has a card as one unit, and so keeps e from dividing it.
func (b *builder) takenWhole(e *entry, dev *device.Function) *entry {
	parts := b.node.PartsUnder(b.wanted.Layout, dev).Functions
	hasVFs := len(parts) > 0 && !parts[0].IsSlice()
	if _, divided := b.wanted.Divisions[dev.Address]; divided || hasVFs {
		return nil
	}
	ids := lineage(b.node, dev)
	for _, earlier := range b.entries {
		if earlier.Policy == e.Policy {
			break
		}
		if s := earlier.selector; earlier.SRIOV == nil && s.matches(ids) && s.specificEnough(ids) && s.matchesDriver(ids) {
			return earlier
		}
	}
	return nil
}

// yield deals with a pool that asks for VFs on a card whose number an earlier pool has decided.
func (b *builder) yield(e, first *entry, dev *device.Function) {
	count, _ := e.numVFs()
	switch decided, _ := first.numVFs(); {
	case count == decided:
		if first.refused.Has(dev.Address) {
			e.refused.Insert(dev.Address)
		}
	case e.Policy == first.Policy:
		b.refuse(dev, e, model.Problem(v1alpha1.ReasonPoolConflict,
			"The %s asks for %d VFs on %s, where the earlier pool %s asks for %d. Give them the same numVFs.",
			e, count, dev, first.ResourceName, decided))
	default:
		b.conflicts.record(e.Policy, first.Policy, b.node.CardOf(dev), fmt.Sprintf("the number of VFs on %s (%d, not %d)", dev, decided, count))
	}
}

// cannotDivide says why a card cannot get a pool's VFs, and whether a pool that does not name
// the card should simply pass it over.
func cannotDivide(n *model.Node, e *entry, dev *device.Function, named bool, total int) (why *v1alpha1.Problem, passOver bool) {
	switch count, _ := e.numVFs(); {
	case dev.SRIOV == nil:
		return new(model.Problem(v1alpha1.ReasonUnsupportedDevice,
			"%s cannot have VFs for the %s: it has no SR-IOV capability. Exclude the card, or enable SR-IOV %s.",
			dev, e, dev.FirmwareAdvice(count))), !named
	case dev.InUse != "" && !named && count != dev.NumVFs():
		return new(model.Problem(v1alpha1.ReasonDeviceInUse,
			"%s gets no VFs for the %s: the host uses it (%s). Name it in match.addresses or match.interfaces to allow that.",
			dev, e, dev.InUse)), true
	case dev.NumVFs() == 0 && !e.SRIOV.BreakHardwareBond && n.InForce.Divisions[dev.Address].NumVFs == 0 && hardwareBond(n, dev) != "":
		return new(model.Problem(v1alpha1.ReasonDeviceInUse,
			"%s gets no VFs for the %s: they would end the card's hardware bond, and take the RDMA device %s from the host. "+
				"Leave the card out of the match, or set sriov.breakHardwareBond: true.", dev, e, hardwareBond(n, dev))), !named
	case count > dev.SRIOV.TotalVFs:
		return new(model.Problem(v1alpha1.ReasonVFCreationFailed,
			"%s cannot have the %d VFs of the %s: it allows %d. Lower numVFs, or raise the limit %s.",
			dev, count, e, dev.SRIOV.TotalVFs, dev.FirmwareAdvice(count))), false
	case total+count > v1alpha1.MaxUnitsPerNode:
		return new(model.Problem(v1alpha1.ReasonTooManyUnits,
			"%s gets no VFs for the %s: the node would have more than %d units. Lower numVFs, or match fewer cards.",
			dev, e, v1alpha1.MaxUnitsPerNode)), false
	default:
		return nil, false
	}
}

// hardwareBond returns the RDMA device that a port shares with the other ports of its card, or "".
// Only the card's first function shows that device.
func hardwareBond(n *model.Node, port *device.Function) string {
	slot, _, _ := strings.Cut(port.Address, ".")
	if first := n.ByAddress[slot+".0"]; first != nil && first.Net.RDMA.Bonded() {
		return first.Net.RDMA.Name
	}
	return ""
}

// getsVFsFromDriver reports whether a card's driver makes its VFs as it loads, and takes no write to sriov_numvfs.
func getsVFsFromDriver(n *model.Node, dev *device.Function) bool {
	driver := n.Vendors.TraitsOf(dev).VFDriver
	if driver == nil || dev.SRIOV == nil {
		return false
	}
	return dev.Driver == driver.Module || n.DriverOf(dev).Wanted.ForVMs
}

// takeDriverVFs lets a pool have the VFs that such a card has now. Another number comes only with a change of driver.
func (b *builder) takeDriverVFs(e *entry, dev *device.Function) {
	b.wanted.Divisions[dev.Address] = device.Division{Policy: e.Policy, Resource: e.ResourceName, NumVFs: dev.NumVFs()}
	vfs := model.DriverVFs{Device: dev, Assignment: assignmentTo(e.Entry)}
	switch count, _ := e.numVFs(); {
	case dev.NumVFs() == count:
	case b.node.DriverOf(dev).Changing():
		b.found.Partial = true
		for i := min(count, dev.NumVFs()); i < max(count, dev.NumVFs()); i++ {
			if e.takesVF(i) {
				vfs.Gain += cmp.Compare(count, dev.NumVFs())
			}
		}
	default:
		c, driver := b.node.CardOf(dev), b.node.Vendors.TraitsOf(dev).VFDriver
		b.found.Fail(c) // The driver's change stops at this node.
		b.found.Refuse(c, model.Problem(v1alpha1.ReasonVFCreationFailed,
			"%s has %d VFs from %s, and the %s asks for %d. %s. The node's kernel log (dmesg) may say more.",
			dev, dev.NumVFs(), driver.Title, e, count, driver.Advice))
	}
	b.wanted.DriverVFs = append(b.wanted.DriverVFs, vfs)
}
