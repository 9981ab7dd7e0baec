package v1alpha1

// DriverFeature is an optional part of a GPU's driver, which pods use through device files of its own. It is named as
// the field of a policy that asks for it.
// +kubebuilder:validation:Enum=gds;gdrcopy;imexChannel
type DriverFeature string

// The features.
const (
	FeatureGDS         DriverFeature = "gds"
	FeatureGDRCopy     DriverFeature = "gdrcopy"
	FeatureIMEXChannel DriverFeature = "imexChannel"
)

// FeatureStatus says whether a node has a feature.
type FeatureStatus struct {
	Name DriverFeature `json:"name"`

	// Missing says why pods do not get the feature, and what to do about that. It is left out while they do.
	// +optional
	Missing string `json:"missing,omitempty"`
}

// Feature returns the agent's report on a feature, and whether the agent has looked for it.
func (d DriverStatus) Feature(name DriverFeature) (status FeatureStatus, reported bool) {
	for _, status := range d.Features {
		if status.Name == name {
			return status, true
		}
	}
	return FeatureStatus{}, false
}
