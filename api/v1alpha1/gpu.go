package v1alpha1

import "strings"

// MIG divides an NVIDIA GPU into slices, and picks those of one profile.
type MIG struct {
	// Profile is a name such as 1g.10gb. "*" picks whichever slices exist, and divides nothing.
	// A name such as 1c.3g.40gb is a compute instance: one third of the processors of a 3g.40gb, whose memory it shares with the other two.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^(\*|([0-9]c\.)?[0-9]+g\.[0-9]+gb([+-][a-z.]+)?)$`
	Profile string `json:"profile"`

	// Count is how many slices of this profile each GPU gets. If it is omitted, each GPU gets as many as fit.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=16
	// +optional
	Count *int32 `json:"count,omitempty"`

	// OnDemand makes a slice when a ResourceClaim asks for it, and removes the slice when that claim is released.
	// The profile "*" then offers every profile that the GPU has. It needs api: DRA.
	// +optional
	OnDemand bool `json:"onDemand,omitempty"`
}

// AnyProfile is the MIG profile, or the vGPU type, that matches every one.
const AnyProfile = "*"

// VGPU divides an NVIDIA GPU into virtual GPUs of one type.
type VGPU struct {
	// Type is the name of a vGPU type, such as A100-4C, with or without NVIDIA or GRID before it. With "*" Riser makes no
	// vGPUs, and the pool takes those that exist already.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^(\*|[A-Za-z0-9]([A-Za-z0-9 ._-]*[A-Za-z0-9])?)$`
	Type string `json:"type"`

	// Count is how many vGPUs of this type each GPU gets. If it is omitted, each GPU gets as many as fit.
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
	// Compute is the compute partition mode. SPX leaves the GPU whole, DPX, TPX and QPX divide it in two, three and four,
	// and CPX makes a partition of each compute die. If it is omitted, the mode stays as Riser found it.
	// +kubebuilder:validation:Enum=SPX;DPX;TPX;QPX;CPX
	// +optional
	Compute string `json:"compute,omitempty"`

	// Memory is the memory partition mode. It is the same for all GPUs that XGMI links together, and a change reloads
	// their driver. If it is omitted, the mode stays as Riser found it.
	// +kubebuilder:validation:Enum=NPS1;NPS2;NPS3;NPS4;NPS6;NPS8
	// +optional
	Memory string `json:"memory,omitempty"`
}

// Sharing lets several pods use one GPU, or one slice of it. A fault that one of them causes can stop the others.
type Sharing struct {
	// Strategy says how the pods share a GPU. With TimeSlicing they take turns, and nothing limits a pod's memory.
	// With MPS they run side by side, and each gets an equal part of an NVIDIA GPU's memory and threads.
	// +kubebuilder:default=TimeSlicing
	// +optional
	Strategy SharingStrategy `json:"strategy,omitempty"`

	// Replicas is how many units each GPU or slice counts as. All the shared pools of a node can have 60,000 together.
	// +kubebuilder:validation:Minimum=2
	// +kubebuilder:validation:Maximum=60000
	Replicas int32 `json:"replicas"`
}

// SharingStrategy is a way for pods to share a GPU.
// +kubebuilder:validation:Enum=TimeSlicing;MPS
type SharingStrategy string

// The sharing strategies.
const (
	// SharingTimeSlicing lets the pods take turns on the GPU.
	SharingTimeSlicing SharingStrategy = "TimeSlicing"
	// SharingMPS runs the pods side by side, through NVIDIA's Multi-Process Service.
	SharingMPS SharingStrategy = "MPS"
)

// HostPaths say where a node keeps NVIDIA's driver, as paths on the host.
type HostPaths struct {
	// RootFS is the directory under which Riser looks for a driver that is installed on the host.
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
	// IgnoredXIDs are the error codes of NVIDIA's driver that leave a GPU healthy. If they are omitted, Riser ignores the
	// codes for which NVIDIA's catalogue asks for no action, or only for a restart of the application.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:Minimum=0
	// +kubebuilder:validation:items:Maximum=65535
	// +listType=atomic
	// +optional
	IgnoredXIDs []int32 `json:"ignoredXIDs,omitzero"`

	// Test is a pod of your own that a GPU must pass after a repair, after a change of driver, and when you ask for a
	// check. The pod runs in Riser's namespace with that GPU alone, and passes by exiting with status 0.
	// +optional
	Test *HealthTest `json:"test,omitempty"`
}

// GPUStatus is what a vendor's driver says of a GPU, or of a slice of one.
type GPUStatus struct {
	// ID is the name by which the kubelet knows the GPU or slice, such as a UUID.
	ID string `json:"id"`
	// Name is the driver's name for the product.
	// +optional
	Name string `json:"name,omitempty"`
	// MemoryMiB is the size of its memory.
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
	// Settings say how the GPU is set up now, such as mig, vgpu, computePartition and memoryPartition.
	// +optional
	Settings map[string]string `json:"settings,omitempty"`
	// Power is a whole GPU's power limit. It is left out while the driver does not tell it, and is empty if the GPU takes no limit.
	// +optional
	Power *PowerStatus `json:"power,omitempty"`

	// NVIDIA has the facts that only NVIDIA's GPUs have.
	// +optional
	NVIDIA *NVIDIAGPU `json:"nvidia,omitempty"`
	// AMD has the facts that only AMD's GPUs have.
	// +optional
	AMD *AMDGPU `json:"amd,omitempty"`
}
