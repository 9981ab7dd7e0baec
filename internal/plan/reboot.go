package plan

import (
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// rebootKey stands for the whole node among a change's targets.
const rebootKey = "reboot"

// rebootNeed is the case for rebooting a node.
type rebootNeed struct {
	// wantedBy are the policies with a VFIO pool on a node that has no IOMMU.
	wantedBy set[string]
	// policies are those, and the owners of everything that a reboot affects.
	policies set[string]
	// step is set if a reboot would help and is allowed.
	step   *device.Step
	failed bool
}

// noIOMMU says why f, which has no IOMMU group, cannot be bound, and what to do about it.
func (p *planner) noIOMMU(e *entry, f *device.Function) v1alpha1.Problem {
	const firmware = "Enable VT-d or AMD-Vi in the firmware"
	iommu := p.Inventory.Host.IOMMU
	if iommu.Enabled {
		return problem(v1alpha1.ReasonIOMMUDisabled,
			"%s cannot be bound to vfio-pci: it has no IOMMU group, though other devices do. Check the firmware's IOMMU settings for its slot.", f)
	}
	if p.reboot.wantedBy == nil {
		p.reboot.wantedBy = set[string]{}
	}
	p.reboot.wantedBy.add(e.policy)
	p.out.Poll = true // An edit to the boot configuration raises no event.
	p.out.Partial = p.out.Partial || iommu.StagedIn != ""

	cause := "Devices of " + f.Ref().Device() + " cannot be bound to vfio-pci: the node has no IOMMU."
	if f.Parent == nil {
		cause = f.Address + " cannot be bound to vfio-pci: it has no IOMMU group."
	}
	switch {
	case iommu.MissingArgument == "":
		return problem(v1alpha1.ReasonIOMMUDisabled, "%s %s.", cause, firmware)
	case p.rebootedInVain():
		return problem(v1alpha1.ReasonRebootFailed,
			"%s The kernel still lacks %s after Riser's reboot, and Riser will not reboot again. Fix the boot loader's configuration and reboot the node.",
			cause, iommu.MissingArgument)
	case iommu.StagedIn == "":
		return problem(v1alpha1.ReasonIOMMUDisabled, "%s %s and boot with %s.", cause, firmware, iommu.MissingArgument)
	default:
		return problem(v1alpha1.ReasonRebootRequired,
			"%s %s is in %s, but takes effect only after a reboot. Reboot the node, or set rollout.reboot: IfNeeded in each of its policies.",
			cause, iommu.MissingArgument, iommu.StagedIn)
	}
}

func (p *planner) rebootedInVain() bool {
	return p.State.Reboot != nil && p.State.Reboot.BootID != p.Inventory.BootID
}

func (p *planner) rebooting() bool {
	return p.reboot.step != nil && p.out.State.Reboot != nil
}

// considerReboot adds a reboot if it would bring the IOMMU, has not been tried, and every policy
// that it touches allows it.
func (p *planner) considerReboot() {
	if len(p.reboot.wantedBy) == 0 {
		// The devices that the reboot was for may only be late, and must not bring a second one.
		wantsVFIO := slices.ContainsFunc(p.entries, func(e *entry) bool { return e.Mode.Passthrough() })
		if wantsVFIO && p.rebootedInVain() && !p.Inventory.Host.IOMMU.Enabled {
			p.out.State.Reboot = p.State.Reboot
		}
		return
	}
	p.out.State.Reboot = p.State.Reboot
	iommu := p.Inventory.Host.IOMMU
	withheld := slices.ContainsFunc(p.pools.ordered, func(pool *pool) bool { return pool.withheld })
	// On OpenShift a reboot is the Machine Config Operator's to make.
	if iommu.StagedIn == "" || p.rebootedInVain() || withheld || p.Spec.OpenShift != nil {
		return
	}
	step := device.Step{Action: device.ActionReboot, Goal: device.Goal{Value: iommu.MissingArgument}, Disruptive: true}
	step.Spec.Failure = v1alpha1.ReasonRebootFailed
	policies := maps.Clone(p.reboot.wantedBy)
	for _, f := range p.Inventory.Functions() {
		claim, claimed := p.wanted.claims[f.Ref()]
		offer, offered := p.State.Offers[f.Address]
		if claimed {
			policies.add(claim.Policy)
		}
		if offered {
			policies.add(offer.Assignment.Policy)
		}
		if claimed || offered || slices.ContainsFunc(p.holds[f.Address], func(h hold) bool { return h.Resource != "" }) {
			step.Affects = append(step.Affects, f)
		}
	}
	for name := range policies {
		if policy := p.policies[name]; policy != nil && policy.Reboot != v1alpha1.RebootIfNeeded {
			return
		}
	}
	p.reboot.step, p.reboot.policies = &step, policies
	p.out.Steps = append(p.out.Steps, step)
	p.findings.drop(v1alpha1.ReasonRebootRequired)
}

// scheduleReboot reboots once the node is drained and nothing else is going on.
func (p *planner) scheduleReboot() {
	step := p.reboot.step
	if step == nil {
		return
	}
	p.reboot.failed = p.reportFailure(*step)
	busy := len(p.Running) > 0 || len(p.out.Batches) > 0 || p.Attempts[step.Key()].BackingOff
	if !p.drainedForReboot() || busy || p.Usage.Unknown != "" || p.awaitsApproval(p.change) || len(p.holdersOf(p.wanted, *step)) > 0 {
		return
	}
	p.out.State.Reboot = &Reboot{Argument: step.Value, BootID: p.Inventory.BootID}
	p.out.Batches = append(p.out.Batches, []device.Step{*step})
}

// rebootGranted reports whether the node has the slot for a reboot that it needs.
func (p *planner) rebootGranted() bool {
	return p.reboot.step != nil && p.granted && p.change.reboots()
}

// drainedForReboot reports whether the operator has also moved the pods without devices off the node.
func (p *planner) drainedForReboot() bool { return p.rebootGranted() && p.Spec.Slot.Drained }

func (p *planner) rebootProgress() progress {
	if step := p.reboot.step; step != nil {
		steps := []device.Step{*step}
		return progress{steps: steps, disruptive: steps, open: true, needsSlot: true, failed: p.reboot.failed}
	}
	// A reboot that did not bring the IOMMU is a failed change, which keeps its slot.
	inVain := p.out.State.Reboot != nil && p.rebootedInVain()
	return progress{open: inVain, failed: inVain}
}
