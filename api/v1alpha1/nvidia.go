package v1alpha1

// NVIDIAGPU holds what only NVIDIA's GPUs have. A slice has only Multiprocessors.
type NVIDIAGPU struct {
	// Architecture is a name such as hopper.
	// +optional
	Architecture string `json:"architecture,omitempty"`

	// ComputeCapability is CUDA's compute capability, such as 9.0.
	// +optional
	ComputeCapability string `json:"computeCapability,omitempty"`

	// Clique is the same for GPUs that NVLink joins across nodes.
	// +optional
	Clique string `json:"clique,omitempty"`

	// Multiprocessors is how many streaming multiprocessors the GPU or slice has.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	Multiprocessors int32 `json:"multiprocessors,omitempty"`

	// MIGProfiles are the kinds of slice that the GPU can have. Some drivers name them only while MIG is on.
	// +listType=atomic
	// +optional
	MIGProfiles []MIGProfile `json:"migProfiles,omitempty"`

	// VGPUTypes are the kinds of vGPU that it is known to offer.
	// +listType=atomic
	// +optional
	VGPUTypes []VGPUType `json:"vgpuTypes,omitempty"`

	// Mediated is true if its vGPUs are mediated devices, and not VFs.
	// +optional
	Mediated bool `json:"mediated,omitempty"`
}

// VGPUType is a kind of vGPU.
type VGPUType struct {
	// Name is the driver's name for the type.
	Name string `json:"name"`
	// Limit is how many one GPU can have, if that is known.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	Limit int32 `json:"limit,omitempty"`
}

// MIGProfile is a kind of MIG slice, and where such a slice can lie in a GPU's row of memory blocks.
type MIGProfile struct {
	// Name is the profile's name, such as 1g.10gb.
	Name string `json:"name"`

	// Limit is how many such slices one GPU can have.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=64
	Limit int32 `json:"limit"`

	// Size is how many of the GPU's memory blocks one slice takes.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=64
	Size int32 `json:"size"`

	// Starts are the memory blocks at which a slice can begin.
	// +kubebuilder:validation:items:Minimum=0
	// +kubebuilder:validation:items:Maximum=63
	// +listType=atomic
	Starts []int32 `json:"starts"`
}
