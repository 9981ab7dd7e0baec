package agent

import (
	"context"
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/dra"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan"
)

// onDemandRefusal says why the cluster cannot have slices on demand. It asks the API server only on a node that has a use for them.
func (a *agent) onDemandRefusal(ctx context.Context, in plan.Input) *v1alpha1.Problem {
	if !in.Spec.SlicesOnDemand() {
		return nil
	}
	layout := a.dra.Layout(ctx)
	offered := slices.ContainsFunc(slices.Collect(maps.Values(in.State.Offers)), func(offer plan.Offer) bool { return offer.Assignment.OnDemand != "" })
	if layout == dra.LayoutUnknown && offered {
		return nil // An agent that starts without the API server keeps serving.
	}
	return layout.Refusal()
}

// isFaulty reports whether a GPU has a fault that keeps it from working, or is being repaired or checked.
func isFaulty(f *device.Function, state plan.State) bool {
	return state.Devices[f.Address].Repair != nil || slices.ContainsFunc(f.Faults, func(fault device.Fault) bool { return !fault.Degraded })
}

// holdAbandoned counts what released claims have left on a GPU as a holder, so that the GPU is neither changed nor given
// back before it is whole. A faulty GPU is left out, since it may take a reset to undo a slice there.
func holdAbandoned(in plan.Input, claims map[types.UID]dra.Claim) {
	for _, f := range in.Inventory.Devices {
		if !dra.Abandoned(f.GPU, claims) || isFaulty(f, in.State) {
			continue
		}
		to := in.State.Offers[f.Address].Assignment
		in.Usage.Holders[f.Address] = append(in.Usage.Holders[f.Address], plan.Holder{
			Holder: v1alpha1.Holder{Description: "the undoing of a released claim's slice"}, Resource: to.Resource, API: to.API,
		})
	}
}

// slice implements dra.Options.Slice.
func (a *agent) slice(ctx context.Context, gpuID string, keep, create []device.Place) error {
	for _, f := range a.scanned.Load().Devices {
		slicer, able := a.scanner.Session(a.Vendors.NameOf(f)).(device.Slicer)
		if !able || f.GPU == nil || f.GPU.ID != gpuID {
			continue
		}
		// A GPU's first and last slice can take a reset, which its link would count as a fault.
		if len(keep) == len(create) {
			defer a.scanner.Links().Disturb(device.Step{Function: f})()
		}
		return slicer.Slice(ctx, gpuID, keep, create)
	}
	return errors.New("its driver does not show the GPU")
}

// tidySlices brings the slices of each GPU in line with the claims, and reports where that fails.
func (a *agent) tidySlices(ctx context.Context, inv *device.Inventory, state plan.State) (problems problemList) {
	for _, f := range inv.Devices {
		if f.GPU == nil || f.GPU.OnDemand == nil || f.ReadError != "" {
			continue
		}
		// An attempt that resets the GPU makes its reading stale, and the last failure holds until that attempt ends.
		if !f.Stale {
			a.dra.Tidy(ctx, f.GPU)
		}
		if err := a.dra.TidyError(f.GPU.ID); err != nil && !isFaulty(f, state) {
			problems.add(v1alpha1.ReasonPartitionFailed,
				"%s does not have the slices that its claims call for: %v. Stop whatever else has the GPU open, and Riser will try again.", f, err)
		}
	}
	return problems
}
