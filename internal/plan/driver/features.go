package driver

import (
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// Features reports each feature that the pools' pods are to get, and that a ready driver lacks. No GPU is withdrawn for that.
func Features(n *model.Node, w *model.Wanted, diffs []*model.Diff) (found model.Findings) {
	for _, c := range diffs {
		if d := n.Drivers[c.Vendor]; c.IsDriver() && d.State == model.DriverReady {
			found.Merge(missingFeatures(c, d, askers(n, w, d.Vendor)))
		}
	}
	return found
}

// askers returns the policies that ask for each feature which some unit of a vendor's is to have.
func askers(n *model.Node, w *model.Wanted, vendor v1alpha1.Vendor) map[v1alpha1.DriverFeature][]string {
	policies, used := map[v1alpha1.DriverFeature][]string{}, device.Features{}
	for ref, to := range w.Assignments {
		if to.Features == (device.Features{}) || n.Vendors.NameOf(n.ByAddress[ref.Device()]) != vendor {
			continue
		}
		if used = used.Union(to.Features); to.Features.IMEXChannel {
			policies[v1alpha1.FeatureIMEXChannel] = append(policies[v1alpha1.FeatureIMEXChannel], to.Policy)
		}
	}
	for _, policy := range n.Spec.Policies {
		for _, feature := range device.PolicyFeatures(&n.Spec, policy, n.Vendors.Named(vendor)).List() {
			if used.Has(feature) {
				policies[feature] = append(policies[feature], policy.Name)
			}
		}
	}
	return policies
}

func missingFeatures(c *model.Diff, d model.Driver, askers map[v1alpha1.DriverFeature][]string) (found model.Findings) {
	for _, feature := range slices.Sorted(maps.Keys(askers)) {
		status, reported := d.Feature(feature)
		if reported && status.Missing == "" {
			continue
		}
		found.Poll = true // A module's package is installed without an event.
		why := model.Problem(v1alpha1.ReasonDeviceNodeMissing, "GPU pods start without %s: %s.", feature, status.Missing)
		switch {
		case !reported:
			found.Partial = true
			found.Add(model.Problem(v1alpha1.ReasonDriverPending, "Whether the node has %s cannot be known until its agent has looked.", feature), askers[feature]...)
		case d.PodLoads(feature) && d.Installation.Failed: // The change of the driver stays open, and so stops the rollout.
			why.Reason = v1alpha1.ReasonDriverFailed
			c.Refuse(&found, why)
		case d.PodLoads(feature):
			c.Refuse(&found, model.Problem(v1alpha1.ReasonDriverPending, "The GPUs are waiting for %s: %s.", feature, status.Missing))
		default:
			found.Add(why, askers[feature]...)
		}
	}
	return found
}
