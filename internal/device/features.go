package device

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
)

// Features is a set of optional parts of a GPU's driver. The journal stores it.
type Features struct {
	GDS         bool `json:"gds,omitempty"`
	GDRCopy     bool `json:"gdrcopy,omitempty"`
	IMEXChannel bool `json:"imexChannel,omitempty"`
}

// FeaturesIn returns the set of the features in a list.
func FeaturesIn(list []v1alpha1.DriverFeature) Features {
	return Features{
		GDS:         slices.Contains(list, v1alpha1.FeatureGDS),
		GDRCopy:     slices.Contains(list, v1alpha1.FeatureGDRCopy),
		IMEXChannel: slices.Contains(list, v1alpha1.FeatureIMEXChannel),
	}
}

// List returns the set's members, always in one order.
func (f Features) List() (list []v1alpha1.DriverFeature) {
	if f.GDS {
		list = append(list, v1alpha1.FeatureGDS)
	}
	if f.GDRCopy {
		list = append(list, v1alpha1.FeatureGDRCopy)
	}
	if f.IMEXChannel {
		list = append(list, v1alpha1.FeatureIMEXChannel)
	}
	return list
}

// Has reports whether a feature is in the set.
func (f Features) Has(feature v1alpha1.DriverFeature) bool { return slices.Contains(f.List(), feature) }

// Union returns the features that are in either set.
func (f Features) Union(other Features) Features {
	return FeaturesIn(append(f.List(), other.List()...))
}

// Without returns the features that are not in another set.
func (f Features) Without(other Features) Features {
	return FeaturesIn(slices.DeleteFunc(f.List(), other.Has))
}

// PolicyFeatures returns the features that one of a spec's policies asks of a vendor's driver. A policy that has lost
// the choice of the driver asks for none. Policies that use the host's own driver all agree on it, so each has a say.
func PolicyFeatures(spec *v1alpha1.DeviceNodeSpec, policy v1alpha1.AssignedPolicy, vendor Vendor) Features {
	config, set := policy.Drivers.Config(vendor.Name())
	if !set || vendor.Traits().Features == nil {
		return Features{}
	}
	if chosen, _ := spec.DriverPolicy(vendor.Name()).Drivers.Config(vendor.Name()); config != chosen {
		return Features{}
	}
	return vendor.Traits().Features(policy.Drivers)
}

// DriverFeatures returns the features that a spec gives to every pool of a vendor's GPUs.
func DriverFeatures(spec *v1alpha1.DeviceNodeSpec, vendor Vendor) (all Features) {
	for _, policy := range spec.Policies {
		all = all.Union(PolicyFeatures(spec, policy, vendor))
	}
	return all
}

// WantedFeatures is DriverFeatures with those that single pools ask for.
func WantedFeatures(spec *v1alpha1.DeviceNodeSpec, vendor Vendor) Features {
	all := DriverFeatures(spec, vendor)
	for _, policy := range spec.Policies {
		all.IMEXChannel = all.IMEXChannel || slices.ContainsFunc(policy.Pools, func(pool v1alpha1.Pool) bool { return pool.IMEXChannel })
	}
	return all
}
