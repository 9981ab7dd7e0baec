package v1alpha1

// AMDGPU holds what only AMD's GPUs have. A partition has only ComputeUnits and SIMDs.
type AMDGPU struct {
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	ComputeUnits int32 `json:"computeUnits,omitempty"`
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	SIMDs int32 `json:"simds,omitempty"`
	// XCCs are its compute dies, each of which CPX makes a partition.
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
	// AbsentPeers are the GPUs of its model that are not on amdgpu, and so may be in its XGMI hive.
	// Its memory mode cannot change until they are back.
	// +listType=atomic
	// +optional
	AbsentPeers []string `json:"absentPeers,omitempty"`
	// MemoryModes are the modes that the driver can switch to.
	// +listType=atomic
	// +optional
	MemoryModes []string `json:"memoryModes,omitempty"`
	// ReloadObstacle says why the driver could not take its XGMI hive again, as a new memory mode needs.
	// +optional
	ReloadObstacle string `json:"reloadObstacle,omitempty"`
}
