package v1alpha1

// AMDGPU holds what only AMD's GPUs have. A partition has only ComputeUnits and SIMDs.
type AMDGPU struct {
	// ComputeUnits is how many compute units the GPU or partition has.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	ComputeUnits int32 `json:"computeUnits,omitempty"`
	// SIMDs is how many SIMD units the GPU or partition has.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	SIMDs int32 `json:"simds,omitempty"`
	// XCCs is how many compute dies the GPU has. The mode CPX makes a partition of each.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=64
	// +optional
	XCCs int32 `json:"xccs,omitempty"`
	// GFXVersion is its instruction set as KFD numbers it: 90402 is gfx942.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	GFXVersion int32 `json:"gfxVersion,omitempty"`

	// ComputeModes are the modes that the driver offers now, which depends on the memory mode.
	// +listType=atomic
	// +optional
	ComputeModes []string `json:"computeModes,omitempty"`
	// AbsentPeers are the node's GPUs of the same model that are not bound to amdgpu. XGMI may link them to this GPU, so
	// its memory mode cannot change until they are back.
	// +listType=atomic
	// +optional
	AbsentPeers []string `json:"absentPeers,omitempty"`
	// MemoryModes are the modes that the driver can switch to.
	// +listType=atomic
	// +optional
	MemoryModes []string `json:"memoryModes,omitempty"`
	// ReloadObstacle says why the driver cannot be reloaded for the linked GPUs, as a new memory mode needs.
	// +optional
	ReloadObstacle string `json:"reloadObstacle,omitempty"`
}
