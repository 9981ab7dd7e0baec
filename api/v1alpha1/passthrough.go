package v1alpha1

// MaxPassthroughKinds is how many IDs, and how many types, a pool reports.
const MaxPassthroughKinds = 32

// PassthroughStatus describes the units that a pool claims on a node, whether or not they exist yet.
type PassthroughStatus struct {
	// PCIIDs are the IDs of the pool's PCI functions, such as 1002:74b5.
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	// +optional
	PCIIDs []string `json:"pciIDs,omitempty"`

	// MediatedTypes are the names of its mediated devices' types, such as GRID T4-2Q.
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	// +optional
	MediatedTypes []string `json:"mediatedTypes,omitempty"`

	// LargestBARMiB is the size of the largest memory window that one of the units has.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	LargestBARMiB int32 `json:"largestBARMiB,omitempty"`
}
