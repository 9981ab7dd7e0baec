// Package reboot decides whether the node should be rebooted to get its IOMMU.
package reboot

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// Consider returns a reboot if that would bring the IOMMU, has not been tried, and is allowed by every
// policy that it touches.
func Consider(n *model.Node, w *model.Wanted) model.Reboot {
	iommu, none := n.Inventory.Host.IOMMU, model.Reboot{From: n.State.RebootedFrom()}
	if len(w.NeedIOMMU) == 0 {
		// The devices that the reboot was for may only be late, and must not bring a second one.
		wantsVFIO := slices.ContainsFunc(w.Entries, func(e *model.Entry) bool { return e.Mode.Passthrough() })
		unidentified := slices.ContainsFunc(n.Inventory.Devices, func(f *device.Function) bool { return f.ReadError != "" && f.Vendor == "" })
		mayStillMatter := n.RebootedAlready() || unidentified
		if wantsVFIO && mayStillMatter && !iommu.Enabled {
			none.Undecided = unidentified
			return none
		}
		return model.Reboot{}
	}
	// On OpenShift a reboot is the Machine Config Operator's to make.
	if iommu.StagedIn == "" || n.RebootedAlready() || len(w.Withheld) > 0 || n.Spec.OpenShift != nil {
		return none
	}
	step, owners := device.RebootStep(iommu.MissingArgument), w.NeedIOMMU.Clone()
	for _, f := range n.Inventory.Functions() {
		to, assigned := w.Assignments[f.Ref()]
		offer, offered := n.State.Offers[f.Address]
		owners.Insert(to.Policy, offer.Assignment.Policy)
		if assigned || offered || slices.ContainsFunc(n.Holds[f.Address], model.Hold.FromKubelet) {
			step.Affects = append(step.Affects, f)
		}
	}
	for name := range owners.Delete("") {
		if policy := n.Policies.Get(name); policy != nil && policy.Reboot != v1alpha1.RebootIfNeeded {
			return none
		}
	}
	return model.Reboot{Step: &step, Budgets: owners, From: none.From}
}
