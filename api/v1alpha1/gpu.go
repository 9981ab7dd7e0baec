package v1alpha1

import "strings"

// MIG divides an NVIDIA GPU into slices, and picks those of one profile.
type MIG struct {
	// Profile is a name such as 1g.10gb. "*" picks whichever slices exist, and divides nothing.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^(\*|[0-9]+g\.[0-9]+gb([+-][a-z.]+)?)$`
	Profile string `json:"profile"`

	// Count is how many such slices each GPU gets. Omitted, it is as many as fit.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=16
	// +optional
	Count *int32 `json:"count,omitempty"`
}

// AnyProfile is the MIG profile, or the vGPU type, that matches every one.
const AnyProfile = "*"

// VGPU divides an NVIDIA GPU into virtual GPUs of one type.
type VGPU struct {
	// Type is a name such as A100-4C, with or without the NVIDIA or GRID before it. "*" picks
	// whichever vGPUs exist, and divides nothing.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^(\*|[A-Za-z0-9]([A-Za-z0-9 ._-]*[A-Za-z0-9])?)$`
	Type string `json:"type"`

	// Count is how many each GPU gets. Omitted, it is as many as fit.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=64
	// +optional
	Count *int32 `json:"count,omitempty"`
}

// Names reports whether the type is the one that NVIDIA's driver calls name.
func (v *VGPU) Names(name string) bool {
	bare := func(name string) string {
		name = strings.ToUpper(strings.ReplaceAll(name, "_", " "))
		return strings.TrimPrefix(strings.TrimPrefix(name, "NVIDIA "), "GRID ")
	}
	return v.Type == AnyProfile || bare(v.Type) == bare(name)
}

// Partition divides an AMD GPU. A mode that is omitted stays as Riser found it.
// +kubebuilder:validation:MinProperties=1
type Partition struct {
	// +kubebuilder:validation:Enum=SPX;DPX;TPX;QPX;CPX
	// +optional
	Compute string `json:"compute,omitempty"`

	// Memory is the same for all GPUs of an XGMI hive. Changing it reloads their driver.
	// +kubebuilder:validation:Enum=NPS1;NPS2;NPS3;NPS4;NPS6;NPS8
	// +optional
	Memory string `json:"memory,omitempty"`
}

// Sharing lets several pods have one GPU, or one slice of it, with no isolation between them.
type Sharing struct {
	// +kubebuilder:validation:Enum=TimeSlicing
	// +kubebuilder:default=TimeSlicing
	// +optional
	Strategy string `json:"strategy,omitempty"`

	// Replicas is how many units each one counts as.
	// +kubebuilder:validation:Minimum=2
	// +kubebuilder:validation:Maximum=256
	Replicas int32 `json:"replicas"`
}

// HostPaths say where a node keeps NVIDIA's driver, as paths on the host.
type HostPaths struct {
	// RootFS is the root of the host's file system, in which a preinstalled driver is looked for.
	// +kubebuilder:default="/"
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:Pattern=`^/[A-Za-z0-9._+@/-]*$`
	// +optional
	RootFS string `json:"rootFS,omitempty"`

	// DriverInstallDir is where a driver container, or someone else's installer, puts the driver.
	// +kubebuilder:default="/run/nvidia/driver"
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:Pattern=`^/[A-Za-z0-9._+@/-]*$`
	// +optional
	DriverInstallDir string `json:"driverInstallDir,omitempty"`
}

// Health says what counts as a fault.
type Health struct {
	// IgnoredXIDs are the NVIDIA error codes that leave a GPU healthy. Omitted, they are those
	// for which NVIDIA's catalogue asks nothing, or only a restart of the application.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:Minimum=0
	// +kubebuilder:validation:items:Maximum=65535
	// +listType=atomic
	// +optional
	IgnoredXIDs []int32 `json:"ignoredXIDs,omitzero"`

	// Test is a pod of the admin's own, which each check of a GPU ends with.
	// +optional
	Test *HealthTest `json:"test,omitempty"`
}

// GPUStatus is what a vendor's driver says of a GPU, or of a slice of one.
type GPUStatus struct {
	// ID is the kubelet's name for it, such as a UUID.
	ID string `json:"id"`
	// Name is the driver's name for the product.
	// +optional
	Name string `json:"name,omitempty"`
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	MemoryMiB int32 `json:"memoryMiB,omitempty"`
	// Fabric is the same for GPUs that NVLink or XGMI joins.
	// +optional
	Fabric string `json:"fabric,omitempty"`
	// Serial is the number that is printed on the board. The GPUs of one board may share it.
	// +optional
	Serial string `json:"serial,omitempty"`
	// ResetGroup is the same for GPUs that can only be reset together. It is left out for a GPU that can be reset alone.
	// +optional
	ResetGroup string `json:"resetGroup,omitempty"`
	// Profile is a slice's MIG profile, partition mode or vGPU type.
	// +optional
	Profile string `json:"profile,omitempty"`
	// Divided is true if only the GPU's slices can be used, even while it has none.
	// +optional
	Divided bool `json:"divided,omitempty"`
	// Settings are how it is divided now: mig, vgpu, or computePartition and memoryPartition.
	// +optional
	Settings map[string]string `json:"settings,omitempty"`

	// +optional
	NVIDIA *NVIDIAGPU `json:"nvidia,omitempty"`
	// +optional
	AMD *AMDGPU `json:"amd,omitempty"`
}
