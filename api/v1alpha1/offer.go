package v1alpha1

// OfferTerms say how a unit is in its pool. An edit of the policy changes
// a unit's terms only once the node has made that change.
type OfferTerms struct {
	// State says why the unit is not on offer. A Withdrawn unit has left its pool, but a pod still uses it. A Suspended
	// unit will come back once it has been remade or its driver is up.
	// +optional
	State OfferState `json:"state,omitempty"`
	// Mode is the pool's mode. It is left out for Container.
	// +optional
	Mode Mode `json:"mode,omitempty"`
	// API is the pool's api. It is left out for DevicePlugin.
	// +optional
	API API `json:"api,omitempty"`
	// Replicas is how many pods can share the unit, if more than one.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	Replicas int32 `json:"replicas,omitempty"`
	// Strategy says how those pods share the unit, and is left out for TimeSlicing.
	// +optional
	Strategy SharingStrategy `json:"strategy,omitempty"`
	// OnDemand is the MIG profile, or "*", of which claims can have slices made on the GPU.
	// +optional
	OnDemand string `json:"onDemand,omitempty"`
	// MTU is the MTU that the pool asks for.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	MTU int32 `json:"mtu,omitempty"`
	// RDMA is the pool's rdma.
	// PowerLimitWatts is the limit that the pool asks of the unit's card.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	PowerLimitWatts int32 `json:"powerLimitWatts,omitempty"`
	// Features are the optional parts of the driver whose files the unit's pods get.
	// +listType=atomic
	// +optional
	Features []DriverFeature `json:"features,omitempty"`
	// RDMA is the pool's rdma.
	// +optional
	RDMA bool `json:"rdma,omitempty"`
	// VhostNet is the pool's vhostNet.
	// +optional
	VhostNet bool `json:"vhostNet,omitempty"`
	// ExcludeTopology is the pool's excludeTopology.
	// +optional
	ExcludeTopology bool `json:"excludeTopology,omitempty"`
	// UnsafeNoIOMMU is the pool's unsafeNoIOMMU.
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
	// Index is the number of the VF or slice on its card.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Index int32 `json:"index"`
	// Pool is the resource name that it belongs to.
	Pool string `json:"pool"`
	// Policy is the policy that put it in that pool.
	Policy string `json:"policy"`
	// Terms are the pool's settings that are in force for it.
	// +optional
	Terms OfferTerms `json:"terms,omitzero"`
}

// Division is how a pool has a card divided.
type Division struct {
	// Pool is the resource name of the pool that divides the card.
	Pool string `json:"pool"`
	// Policy is the policy that has that pool.
	Policy string `json:"policy"`
	// NumVFs is how many VFs the pool asks for.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	NumVFs int32 `json:"numVFs,omitempty"`
	// Settings are what the pool asks of a GPU, such as mig, vgpu, computePartition and memoryPartition.
	// +optional
	Settings map[string]string `json:"settings,omitempty"`
	// Named is true if the pool names the card by address or exact interface.
	// +optional
	Named bool `json:"named,omitempty"`
}
