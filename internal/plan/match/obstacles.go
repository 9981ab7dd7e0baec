package match

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// obstacle says why an entry cannot have a unit that it matches.
func (a assigner) obstacle(e *entry, f *device.Function) *v1alpha1.Problem {
	switch mtu := assignmentTo(e.Entry).MTU; {
	case f.InUse != "":
		return new(model.Problem(v1alpha1.ReasonDeviceInUse,
			"%s cannot join the %s: the host uses it (%s). Leave it out of the match, or stop using it on the host.", f, e, f.InUse))
	case mtu > maxMTU(f, e.Mode):
		return new(model.Problem(v1alpha1.ReasonUnsupportedDevice,
			"The VFs of %s cannot have the MTU %d of the %s: they allow %d. Lower sriov.mtu.", f.Ref().Device(), mtu, e, maxMTU(f, e.Mode)))
	case e.request.OnDemand() != "":
		return cmp.Or(a.onDemandObstacle(e, f), powerObstacle(e, f))
	case e.Mode.Passthrough() && !f.IsSlice():
		return a.vfioObstacle(e, f)
	case f.Kind != v1alpha1.KindNIC && a.node.Vendors.Of(f) == nil:
		var names []string
		for _, vendor := range a.node.Vendors {
			names = append(names, string(vendor.Name()))
		}
		return new(model.Problem(v1alpha1.ReasonUnsupportedDevice,
			"%s cannot join the %s: mode Container serves only NICs, and the GPUs of %s. Use mode: VFIO.", f, e, strings.Join(names, " and ")))
	case sharingObstacle(a.node, e, f) != "":
		return new(model.Problem(v1alpha1.ReasonUnsupportedDevice, "%s cannot join the %s: %s.", f, e, sharingObstacle(a.node, e, f)))
	default:
		return cmp.Or(powerObstacle(e, f), imexObstacle(a.node, e, f))
	}
}

// maxMTU returns the largest MTU that a pool can give a VF, as far as the kernel tells. The VF's card must carry that MTU too.
func maxMTU(f *device.Function, mode v1alpha1.Mode) int {
	limit := math.MaxInt
	if f.Parent != nil {
		limit = cmp.Or(f.Parent.Net.MaxMTU, limit)
	}
	if mode == v1alpha1.ModeContainer {
		limit = min(limit, cmp.Or(f.Net.MaxMTU, limit))
	}
	return limit
}

func (a assigner) vfioObstacle(e *entry, f *device.Function) *v1alpha1.Problem {
	hasGroup := f.IOMMUGroup != nil && !f.NoIOMMU
	getsGroup := f.Predicted && f.Parent.IOMMUGroup != nil
	mayHaveGroup := f.ReadError != "" && a.node.Inventory.Host.IOMMU.Enabled
	switch {
	case hasGroup, getsGroup, mayHaveGroup:
	case e.UnsafeNoIOMMU && !a.node.Inventory.Host.IOMMU.Enabled:
		return a.noIOMMUModeObstacle(e)
	default:
		return new(a.noIOMMU(e, f))
	}
	for _, sibling := range a.node.Siblings(f) {
		var why string
		switch _, assigned := a.wanted.Assignments[sibling.Ref()]; {
		case sibling.InUse != "":
			why = "the host uses (" + sibling.InUse + ")"
		case assigned:
			why = "is in the " + a.wanted.Owners[sibling.Ref()].String()
		case a.parts[sibling.Address].Divided:
			why = "has VFs or slices"
		case e.selector.excludes(lineage(a.node, sibling)):
			why = "the pool excludes"
		default:
			continue
		}
		return new(model.Problem(v1alpha1.ReasonIOMMUGroupNotViable,
			"%s cannot be bound to vfio-pci: it shares IOMMU group %d with %s, which %s. Enable ACS in the firmware, or move the card to another slot.",
			f, *f.IOMMUGroup, sibling, why))
	}
	if f.GPU != nil && f.GPU.UnbindObstacle != "" && slices.ContainsFunc(a.node.StalledBy(f), a.staysOnHost) {
		return new(model.Problem(v1alpha1.ReasonUnsupportedDevice, "%s cannot be bound to vfio-pci while other GPUs stay on %s: %s.", f, f.Driver, f.GPU.UnbindObstacle))
	}
	return nil
}

// staysOnHost reports whether no pool passes a GPU through, be it one that has had its turn or a later one.
func (a assigner) staysOnHost(gpu *device.Function) bool {
	if owner := a.owner(gpu); owner != nil {
		return !owner.Mode.Passthrough()
	}
	return !slices.ContainsFunc(a.builder.entries, func(e *entry) bool { return e.Mode.Passthrough() && slices.Contains(a.candidates(e), gpu) })
}

// noIOMMUModeObstacle says why a pool that would do without an IOMMU cannot.
func (a assigner) noIOMMUModeObstacle(e *entry) *v1alpha1.Problem {
	switch a.node.Inventory.Host.IOMMU.NoIOMMUMode {
	case v1alpha1.NoIOMMUEnabled:
		return nil
	case v1alpha1.NoIOMMUDisabled:
		a.builder.found.Poll = true // The parameter can be set without an event.
		return new(model.Problem(v1alpha1.ReasonIOMMUDisabled,
			"The %s needs an IOMMU or VFIO's no-IOMMU mode, and the node has neither. "+
				"Run `echo options vfio enable_unsafe_noiommu_mode=1 > /etc/modprobe.d/vfio-noiommu.conf` on it, and reboot.", e))
	default:
		a.builder.found.Partial = true // The mode shows once the first step has loaded the module.
		return nil
	}
}

// noIOMMU says why f, which has no IOMMU group, cannot be bound, and what to do about that.
func (a assigner) noIOMMU(e *entry, f *device.Function) v1alpha1.Problem {
	const firmware = "Enable VT-d or AMD-Vi in the firmware"
	iommu := a.node.Inventory.Host.IOMMU
	if iommu.Enabled {
		return model.Problem(v1alpha1.ReasonIOMMUDisabled,
			"%s cannot be bound to vfio-pci: it has no IOMMU group, though other devices do. Check the firmware's IOMMU settings for its slot.", f)
	}
	a.wanted.NeedIOMMU.Insert(e.Policy)
	// An edit to the boot configuration raises no event.
	a.builder.found.Merge(model.Findings{Poll: true, Partial: iommu.StagedIn != ""})

	cause := "Devices of " + f.Ref().Device() + " cannot be bound to vfio-pci: the node has no IOMMU."
	if f.Parent == nil {
		cause = f.Address + " cannot be bound to vfio-pci: it has no IOMMU group."
	}
	if iommu.NoIOMMUMode == v1alpha1.NoIOMMUEnabled && e.Mode == v1alpha1.ModeVFIO {
		cause += " VFIO's no-IOMMU mode isolates nothing, so only a pool with unsafeNoIOMMU: true uses it."
	}
	switch {
	case iommu.BlockingArgument != "":
		return model.Problem(v1alpha1.ReasonIOMMUDisabled, "%s Remove %s from the kernel's arguments, and reboot.", cause, iommu.BlockingArgument)
	case iommu.MissingArgument == "":
		return model.Problem(v1alpha1.ReasonIOMMUDisabled, "%s %s.", cause, firmware)
	case a.node.RebootedAlready():
		return model.Problem(v1alpha1.ReasonRebootFailed,
			"%s The kernel still lacks %s after Riser's reboot, and Riser will not reboot again. Fix the boot loader's configuration and reboot the node.",
			cause, iommu.MissingArgument)
	case iommu.StagedIn == "":
		return model.Problem(v1alpha1.ReasonIOMMUDisabled, "%s %s and boot with %s.", cause, firmware, iommu.MissingArgument)
	default:
		return model.Problem(v1alpha1.ReasonRebootRequired,
			"%s %s is in %s, but takes effect only after a reboot. Reboot the node, or set rollout.reboot: IfNeeded in each of its policies.",
			cause, iommu.MissingArgument, iommu.StagedIn)
	}
}
