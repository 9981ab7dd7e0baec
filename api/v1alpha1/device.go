package v1alpha1

// HostStatus holds the facts about a machine that are not about one device.
type HostStatus struct {
	// Kernel is the kernel's release.
	// +optional
	Kernel string `json:"kernel,omitempty"`

	// OS is the node's Linux distribution.
	// +optional
	OS OSRelease `json:"os,omitzero"`

	// IOMMU says whether devices can be bound to VFIO.
	// +optional
	IOMMU IOMMUStatus `json:"iommu,omitzero"`

	// AddressBits is the width of the processor's physical addresses. A VM on this node cannot have wider ones.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	AddressBits int32 `json:"addressBits,omitempty"`

	// RDMAMode is the mode of the RDMA subsystem, if it is loaded.
	// +optional
	RDMAMode RDMAMode `json:"rdmaMode,omitempty"`

	// CDIDisabled names the setting that keeps the container runtime from using CDI, if one does.
	// +optional
	CDIDisabled string `json:"cdiDisabled,omitempty"`

	// CDIUnset says where containerd's configuration fails to turn CDI on. The setting matters only before containerd 2.
	// +optional
	CDIUnset string `json:"cdiUnset,omitempty"`

	// GPUsExposed names the setting of the container runtime that lets pods take NVIDIA GPUs without asking
	// for them, and the cure. The node stays Ready.
	// +optional
	GPUsExposed string `json:"gpusExposed,omitempty"`

	// SRIOVOperatorUnits lists, with spaces, the systemd units by which the SR-IOV network operator configures NICs at each boot.
	// +optional
	SRIOVOperatorUnits string `json:"sriovOperatorUnits,omitempty"`

	// VhostNet is true if /dev/vhost-net and /dev/net/tun exist.
	// +optional
	VhostNet bool `json:"vhostNet,omitempty"`
}

// OSRelease is what os-release says of a distribution.
type OSRelease struct {
	// ID is the distribution's name in os-release, such as ubuntu or rhel.
	// +optional
	ID string `json:"id,omitempty"`
	// Version is VERSION_ID, such as 24.04.
	// +optional
	Version string `json:"version,omitempty"`
	// Variant is VARIANT_ID, such as coreos.
	// +optional
	Variant string `json:"variant,omitempty"`
	// Build is OSTREE_VERSION, which names one image of RHCOS.
	// +optional
	Build string `json:"build,omitempty"`
}

// IOMMUStatus is the state of a machine's IOMMU.
type IOMMUStatus struct {
	// Enabled is true if the kernel has put devices in IOMMU groups.
	Enabled bool `json:"enabled"`

	// MissingArgument is the kernel argument that would enable the IOMMU, if the running
	// kernel lacks it.
	// +optional
	MissingArgument string `json:"missingArgument,omitempty"`

	// StagedIn is the file of the boot configuration that already holds that argument.
	// +optional
	StagedIn string `json:"stagedIn,omitempty"`

	// BlockingArgument is an argument of the running kernel that turns the IOMMU off, whatever else is given.
	// +optional
	BlockingArgument string `json:"blockingArgument,omitempty"`

	// NoIOMMUMode says whether VFIO takes devices without an IOMMU. It is left out if there is an IOMMU, or VFIO is not loaded.
	// +optional
	NoIOMMUMode NoIOMMUMode `json:"noIOMMUMode,omitempty"`
}

// NoIOMMUMode is the state of the parameter enable_unsafe_noiommu_mode of the module vfio.
// +kubebuilder:validation:Enum=Enabled;Disabled
type NoIOMMUMode string

// The states of that parameter.
const (
	NoIOMMUEnabled  NoIOMMUMode = "Enabled"
	NoIOMMUDisabled NoIOMMUMode = "Disabled"
)

// Device is a PCI function that is not the VF of a visible card. What is unknown is left out.
type Device struct {
	// Address is the PCI address.
	Address string `json:"address"`
	// Kind is the sort of device.
	Kind DeviceKind `json:"kind"`
	// Index is the number that match.indexes goes by. It is left out for the kind Other, and for a card whose place is unknown.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	Index *int32 `json:"index,omitempty"`
	// Class is the PCI class and subclass, as four hex digits.
	// +optional
	Class string `json:"class,omitempty"`
	// Vendor is the PCI vendor ID, as four hex digits.
	// +optional
	Vendor string `json:"vendor,omitempty"`
	// NUMANode is the NUMA node that the device is attached to.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	NUMANode *int32 `json:"numaNode,omitempty"`
	// PCIeRoot is the root complex, such as pci0000:00.
	// +optional
	PCIeRoot string `json:"pcieRoot,omitempty"`
	// IOMMUGroup is the device's IOMMU group. The devices of one group can be passed through only together.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	IOMMUGroup *int32 `json:"iommuGroup,omitempty"`
	// Interfaces are the device's network interfaces.
	// +listType=atomic
	// +optional
	Interfaces []string `json:"interfaces,omitempty"`
	// AltNames are those interfaces' alternative names, which a policy can match too.
	// +listType=atomic
	// +optional
	AltNames []string `json:"altNames,omitempty"`
	// LinkUp says whether the interface is administratively up.
	// +optional
	LinkUp *bool `json:"linkUp,omitempty"`
	// NoCarrier is true if the interface is up, and its port has no link.
	// +optional
	NoCarrier bool `json:"noCarrier,omitempty"`
	// RDMADevice is the name of its RDMA device. Ports that are bonded in hardware share one,
	// such as mlx5_bond_0, which the card's first port shows.
	// +optional
	RDMADevice string `json:"rdmaDevice,omitempty"`
	// TotalVFs is how many VFs the card can have.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	TotalVFs int32 `json:"totalVFs,omitempty"`
	// VFDeviceID is the PCI device ID of the card's VFs.
	// +optional
	VFDeviceID string `json:"vfDeviceID,omitempty"`
	// NumVFs is how many VFs the card has now.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	NumVFs int32 `json:"numVFs,omitempty"`
	// VFs describes the card's VFs. Neighbouring VFs that are set up alike share one entry.
	// +listType=atomic
	// +optional
	VFs []VFRange `json:"vfs,omitempty"`
	// Slices are a GPU's MIG slices or partitions.
	// +listType=atomic
	// +optional
	Slices []DeviceState `json:"slices,omitempty"`
	// Division says how a pool has had the card divided, if one has.
	// +optional
	Division *Division `json:"division,omitempty"`
	// MissingParts are the VFs or slices that are in a pool, but do not exist now.
	// +listType=atomic
	// +optional
	MissingParts []MissingPart `json:"missingParts,omitempty"`

	DeviceState `json:",inline"`
}

// MissingCard is a card that the node once had, and whose index is kept for it.
type MissingCard struct {
	// Address is the PCI address that the card last had.
	Address string `json:"address"`
	// Kind is the sort of device that the card was.
	Kind DeviceKind `json:"kind"`
	// Vendor is the PCI vendor ID, as four hex digits.
	Vendor string `json:"vendor"`
	// Index is the card's index, which no other card gets while this one is missing.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Index int32 `json:"index"`
}

// VFRange is a run of VFs that differ only in address, IOMMU group and interface name.
type VFRange struct {
	// Range is the VFs' indexes, such as "0-3".
	Range string `json:"range"`
	// Addresses has one PCI address for each VF.
	// +listType=atomic
	Addresses []string `json:"addresses"`
	// IOMMUGroups has one group for each VF, or is left out.
	// +kubebuilder:validation:items:Minimum=0
	// +kubebuilder:validation:items:Maximum=2147483647
	// +listType=atomic
	// +optional
	IOMMUGroups []int32 `json:"iommuGroups,omitempty"`
	// Interfaces has one name for each VF, or is left out.
	// +listType=atomic
	// +optional
	Interfaces []string `json:"interfaces,omitempty"`

	DeviceState `json:",inline"`
}

// DeviceState is what a Device, a VFRange and a slice have in common.
type DeviceState struct {
	// DeviceID is the PCI device ID, as four hex digits.
	// +optional
	DeviceID string `json:"deviceID,omitempty"`
	// Product is the name in the PCI ID table.
	// +optional
	Product string `json:"product,omitempty"`
	// Driver is the kernel driver that is bound now.
	// +optional
	Driver string `json:"driver,omitempty"`
	// DriverOverride is the only driver that the kernel will bind, if one is set.
	// +optional
	DriverOverride string `json:"driverOverride,omitempty"`
	// FormerDriver is the driver that the device had before Riser bound it to another, or before that driver was unloaded.
	// +optional
	FormerDriver string `json:"formerDriver,omitempty"`
	// LinkType says whether a network port is Ethernet or InfiniBand.
	// +optional
	LinkType LinkType `json:"linkType,omitempty"`
	// MTU is the interface's MTU.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	MTU int32 `json:"mtu,omitempty"`
	// MaxMTU is the largest MTU that the interface's driver accepts.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	MaxMTU int32 `json:"maxMTU,omitempty"`
	// RDMA is true if the device supports RDMA.
	// +optional
	RDMA bool `json:"rdma,omitempty"`
	// GPU is what the vendor's driver says of a GPU or a slice.
	// +optional
	GPU *GPUStatus `json:"gpu,omitempty"`
	// Unhealthy says why the device must not be given to a pod.
	// +optional
	Unhealthy string `json:"unhealthy,omitempty"`
	// InUse says how the host itself uses the device. Riser never rebinds such a device or gives it to a pod.
	// +optional
	InUse string `json:"inUse,omitempty"`
	// Fault says why the device cannot be read.
	// +optional
	Fault string `json:"fault,omitempty"`
	// Pool is the resource name under which the device is offered.
	// +optional
	Pool string `json:"pool,omitempty"`
	// Policy is the policy that put the device in that pool.
	// +optional
	Policy string `json:"policy,omitempty"`
	// Terms are the pool's settings that are in force for this device. They follow an edit of the policy only once the
	// node has made that change.
	// +optional
	Terms OfferTerms `json:"terms,omitzero"`
	// Original lists the settings that Riser found before it changed the device, which deletionPolicy: Restore puts back.
	// +listType=atomic
	// +optional
	Original []OriginalSetting `json:"original,omitempty"`
}

// OriginalSetting is a value that Restore puts back.
type OriginalSetting struct {
	// Setting is driver, driverOverride, numVFs, autoprobe, mtu, link, mac, or one of a GPU's settings.
	Setting string `json:"setting"`
	// Value is the value that Riser found.
	// +optional
	Value string `json:"value,omitempty"`
	// Policy is the policy for which Riser changed the setting.
	Policy string `json:"policy"`
	// PartsReplaced is true if the VFs or MIG slices differ from those that Riser found, in their own
	// settings or their places. Restore then makes them anew, even if the value is as it was.
	// +optional
	PartsReplaced bool `json:"partsReplaced,omitempty"`
}
