package diff

import (
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// losses returns the offers on a card that the wanted layout takes away, with or without a step.
func losses(n *model.Node, w *model.Wanted, d *model.Diff) (lost []model.Loss) {
	present := map[device.Ref]*device.Function{}
	for _, f := range d.ToInForce.Units {
		present[f.Ref()] = f
	}
	for _, offer := range d.Offers {
		next, kept := w.Assignments[offer.Ref]
		switch f := present[offer.Ref]; {
		case kept && !narrows(offer.Assignment, next) && !n.Drivers[offer.Vendor].Withdraws(offer.Assignment.Features, next.Features):
		case f != nil && stillOffered(n, d, f, offer), f == nil && n.AwaitsDriver(offer) && !w.Lists(offer.Assignment):
			loss := model.Loss{Offer: offer, Overridden: overridden(n, w, offer)}
			if winner := w.Displaced[model.PoolOf(offer.Assignment)]; winner != "" {
				loss.Displacers = []string{winner}
			}
			if n.Policies.IsDefault(offer.Assignment.Policy) {
				loss.Displacers = append(loss.Displacers, w.Excluders[offer.Ref.Device()]...)
			}
			lost = append(lost, loss)
		}
	}
	return lost
}

// narrows reports whether a pod that could have a unit under one assignment cannot count on as much under the next.
func narrows(was, next device.PoolAssignment) bool {
	gainsVMs := was.Mode == v1alpha1.ModeVFIO && next.Mode == v1alpha1.ModeVirtualMachine
	// The first replicas change the unit's ID, and end its exclusive use.
	gainsReplicas := was.Replicas > 0 && next.Replicas > was.Replicas
	switch {
	case was.ComputeMode() != next.ComputeMode(): // Each replica's limits change.
		return true
	case was.Resource != next.Resource, was.API != next.API, was.Mode != next.Mode && !gainsVMs, was.Replicas != next.Replicas && !gainsReplicas:
		return true
	case was.OnDemand != "" && was.OnDemand != next.OnDemand && next.OnDemand != v1alpha1.AnyProfile:
		return true
	case was.RDMA && !next.RDMA, was.VhostNet && !next.VhostNet:
		return true
	default:
		return false
	}
}

// stillOffered reports whether f is still the unit that was offered. What the hardware or the host's
// admin has taken away is not the spec's doing, and waits for no slot.
func stillOffered(n *model.Node, d *model.Diff, f *device.Function, offer model.Offer) bool {
	reboundByHand := offer.Assignment.Mode == v1alpha1.ModeContainer && f.Driver != "" && !f.OnHostDriver() && !n.Changed(f, device.SettingDriver)
	replaced := offer.ID != "" && f.GPU != nil && f.GPU.ID != offer.ID
	switch whole := f.Parent == nil; {
	case f.Protected() != "", whole && reboundByHand, whole && offer.Assignment.OnDemand == "" && n.PartsUnder(n.InForce, f).Divided:
		return false
	case n.AwaitsRebuild(offer):
		return true
	default:
		return d.Offered.Has(f.Ref()) && !replaced
	}
}

// overridden reports whether a unit is lost by another policy's doing, and not by an edit of its own.
func overridden(n *model.Node, w *model.Wanted, offer model.Offer) bool {
	policy, address := offer.Assignment.Policy, offer.Ref.Device()
	if n.Policies.Left(policy) {
		return false
	}
	precedes := func(other string) bool { return other != "" && n.Policies.Rank(other) < n.Policies.Rank(policy) }
	was, next := n.InForce.Divisions[address], w.Divisions[address]
	redivided := was.NumVFs != next.NumVFs || !maps.Equal(was.Settings, next.Settings)
	borrowed := was.Policy != "" && was.Policy != policy
	if byAnother := borrowed || precedes(next.Policy); redivided && byAnother {
		return true
	}
	return slices.ContainsFunc([]device.Ref{offer.Ref, device.Ref(address)}, func(ref device.Ref) bool {
		return w.Owners[ref] != nil && precedes(w.Owners[ref].Policy)
	})
}
