package report

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan"
)

// This file carries the layout in force into a status and back. A plan can name a loss only if it knows that layout whole.

func termsOf(offer plan.Offer) v1alpha1.OfferTerms {
	assignment := offer.Assignment
	terms := v1alpha1.OfferTerms{
		API: assignment.API, Replicas: int32(assignment.Replicas), MTU: int32(assignment.MTU), RDMA: assignment.RDMA, VhostNet: assignment.VhostNet,
		ExcludeTopology: assignment.ExcludeTopology, IgnoreLink: assignment.IgnoreLink, Named: assignment.Named, UnsafeNoIOMMU: assignment.UnsafeNoIOMMU,
	}
	terms.PowerLimitWatts, terms.Features = int32(assignment.PowerLimitWatts), assignment.Features.List()
	terms.Strategy = assignment.Strategy
	terms.OnDemand = assignment.OnDemand
	if assignment.Mode != v1alpha1.ModeContainer {
		terms.Mode = assignment.Mode
	}
	switch {
	case offer.Withdrawn:
		terms.State = v1alpha1.OfferWithdrawn
	case offer.Suspended:
		terms.State = v1alpha1.OfferSuspended
	}
	return terms
}

// restoreOffer remembers that a function is in a pool.
func restoreOffer(in *plan.Input, f *device.Function, pool, policy string, terms v1alpha1.OfferTerms, driver string) {
	offer := plan.Offer{
		Ref: f.Ref(), BootID: in.Inventory.BootID, Withdrawn: terms.State == v1alpha1.OfferWithdrawn, Suspended: terms.State == v1alpha1.OfferSuspended,
		Assignment: device.PoolAssignment{
			Policy: policy, Resource: pool, Mode: cmp.Or(terms.Mode, v1alpha1.ModeContainer), API: terms.API, Replicas: int(terms.Replicas), MTU: int(terms.MTU),
			RDMA: terms.RDMA, VhostNet: terms.VhostNet, ExcludeTopology: terms.ExcludeTopology, IgnoreLink: terms.IgnoreLink, Named: terms.Named,
			UnsafeNoIOMMU: terms.UnsafeNoIOMMU,
		},
	}
	offer.Assignment.PowerLimitWatts, offer.Assignment.Features = int(terms.PowerLimitWatts), device.FeaturesIn(terms.Features)
	offer.Assignment.Strategy = terms.Strategy
	offer.Assignment.OnDemand = terms.OnDemand
	needsDriver := f.IsSlice() || offer.Assignment.Mode == v1alpha1.ModeContainer
	if vendor := in.Inventory.Vendors.Of(f); vendor != nil && needsDriver {
		offer.Vendor, offer.Driver = vendor.Name(), driver
	}
	in.State.Offers[f.Address] = offer
}

// missingParts returns the offers of a device's VFs or slices that do not exist now.
func missingParts(f *device.Function, stored plan.State) []v1alpha1.MissingPart {
	exists := map[string]bool{}
	for _, part := range f.WithParts() {
		exists[part.Address] = true
	}
	var missing []v1alpha1.MissingPart
	for address, offer := range stored.Offers {
		if text, isPart := strings.CutPrefix(string(offer.Ref), f.Address+"#"); isPart && !exists[address] {
			index, _ := strconv.Atoi(text)
			missing = append(missing, v1alpha1.MissingPart{Index: int32(index), Pool: offer.Assignment.Resource, Policy: offer.Assignment.Policy, Terms: termsOf(offer)})
		}
	}
	slices.SortFunc(missing, func(a, b v1alpha1.MissingPart) int {
		return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.Pool, b.Pool))
	})
	return missing
}

func driversOf(inv *device.Inventory, stored plan.State) []v1alpha1.DriverStatus {
	drivers := slices.Clone(inv.Drivers)
	for i, driver := range drivers {
		drivers[i].Policy = stored.Drivers[driver.Vendor]
	}
	return drivers
}

func divisionOf(f *device.Function, stored plan.State) *v1alpha1.Division {
	division, divided := stored.Divisions[f.Address]
	if !divided {
		return nil
	}
	return &v1alpha1.Division{
		Pool: division.Resource, Policy: division.Policy, NumVFs: int32(division.NumVFs), Named: division.Named,
		Settings: convertKeys[string](division.Settings),
	}
}

func restoreDivision(in *plan.Input, f *device.Function, division *v1alpha1.Division) {
	if division != nil {
		in.State.Divisions[f.Address] = device.Division{
			Resource: division.Pool, Policy: division.Policy, NumVFs: int(division.NumVFs), Named: division.Named,
			Settings: convertKeys[device.Setting](division.Settings),
		}
	}
}

func convertKeys[To, From ~string](settings map[From]string) map[To]string {
	if len(settings) == 0 {
		return nil
	}
	converted := map[To]string{}
	for key, value := range settings {
		converted[To(key)] = value
	}
	return converted
}
