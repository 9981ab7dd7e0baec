package v1alpha1

// OfferTerms say how a unit is in its pool. An edit of the policy changes
// a unit's terms only once the node has made that change.
type OfferTerms struct {
	// State is left out while the unit is on offer.
	// +optional
	State OfferState `json:"state,omitempty"`
	// Mode is left out for Container.
	// +optional
	Mode Mode `json:"mode,omitempty"`
	// API is left out for DevicePlugin.
	// +optional
	API API `json:"api,omitempty"`
	// Replicas is how many pods can share the unit, if more than one.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	Replicas int32 `json:"replicas,omitempty"`
	// MTU is the MTU that the pool asks for.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	MTU int32 `json:"mtu,omitempty"`
	// +optional
	RDMA bool `json:"rdma,omitempty"`
	// +optional
	VhostNet bool `json:"vhostNet,omitempty"`
	// +optional
	ExcludeTopology bool `json:"excludeTopology,omitempty"`
	// +optional
	UnsafeNoIOMMU bool `json:"unsafeNoIOMMU,omitempty"`
	// IgnoreLink is true if the pool has linkHealth: false.
	// +optional
	IgnoreLink bool `json:"ignoreLink,omitempty"`
	// Named is true if the pool names the unit's card by address or exact interface.
	// +optional
	Named bool `json:"named,omitempty"`
}

// OfferState says why a unit of a pool is not on offer.
// +kubebuilder:validation:Enum=Withdrawn;Suspended
type OfferState string

// The states of an offer.
const (
	// OfferWithdrawn is the state of a unit which a pod still holds.
	OfferWithdrawn OfferState = "Withdrawn"
	// OfferSuspended is the state of a unit which is to come back, once it is rebuilt or its driver is up.
	OfferSuspended OfferState = "Suspended"
)

// MissingPart is a VF or slice that is in a pool but does not exist now, as after a reboot.
type MissingPart struct {
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Index  int32  `json:"index"`
	Pool   string `json:"pool"`
	Policy string `json:"policy"`
	// +optional
	Terms OfferTerms `json:"terms,omitzero"`
}

// Division is how a pool has a card divided.
type Division struct {
	Pool   string `json:"pool"`
	Policy string `json:"policy"`
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	NumVFs int32 `json:"numVFs,omitempty"`
	// Settings are a GPU's: mig, vgpu, or computePartition and memoryPartition.
	// +optional
	Settings map[string]string `json:"settings,omitempty"`
	// Named is true if the pool names the card by address or exact interface.
	// +optional
	Named bool `json:"named,omitempty"`
}
