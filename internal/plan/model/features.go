package model

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Features returns those that a unit is offered with, or that a pod may still be using.
func (s State) Features() (all device.Features) {
	for _, offer := range s.Offers {
		all = all.Union(offer.Assignment.Features).Union(offer.FormerFeatures)
	}
	return all
}

// FeaturesStillHeld returns the features that a unit lacks under its next assignment, and that its holder may have been given.
func (n *Node) FeaturesStillHeld(address string, next device.PoolAssignment) device.Features {
	offer := n.State.Offers[address]
	lost := offer.Assignment.Features.Union(offer.FormerFeatures).Without(next.Features)
	if mayBeHeld := n.Usage.Unknown != "" || n.Allocated(address, offer.Assignment); !mayBeHeld {
		return device.Features{}
	}
	return lost
}

// Withdraws reports whether going from one set of features to the next takes something from pods. A feature that the
// node lacks is no loss, so a request for it can be taken back without a slot.
func (d Driver) Withdraws(was, next device.Features) bool {
	return slices.ContainsFunc(was.Without(next).List(), func(feature v1alpha1.DriverFeature) bool {
		status, _ := d.Feature(feature)
		return status.Missing == ""
	})
}

// PodLoads reports whether a feature's module is for Riser's driver pod to load.
func (d Driver) PodLoads(feature v1alpha1.DriverFeature) bool {
	return d.Allowed != "" && feature != v1alpha1.FeatureIMEXChannel
}

// IsLoading reports whether the driver is up, and its pod is still at work on the module of one of some features.
func (d Driver) IsLoading(features device.Features) bool {
	return d.State == DriverReady && !d.Installation.Failed && slices.ContainsFunc(features.List(), func(feature v1alpha1.DriverFeature) bool {
		status, _ := d.Feature(feature)
		return d.PodLoads(feature) && status.Missing != ""
	})
}
