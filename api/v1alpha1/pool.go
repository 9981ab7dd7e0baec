package v1alpha1

// The CEL rules for pools are on DevicePolicySpec.Pools. On these types they would also be part
// of DeviceNode, which holds the pools of many policies: far past the API server's cost budget.

// Pool is a set of units under one resource name. Entries that share a name form one pool.
type Pool struct {
	// ResourceName is the name that pods request, such as nvidia.com/gpu. Entries with the same name form one pool.
	// +kubebuilder:validation:MaxLength=200
	ResourceName string `json:"resourceName"`

	// Match chooses the devices. A device must match every field that is set, by any one of that field's values. Devices
	// are matched as they were before Riser changed them.
	Match Match `json:"match"`

	// SRIOV divides each matching card into virtual functions (VFs). The pool then offers the VFs instead of the card.
	// +optional
	SRIOV *SRIOV `json:"sriov,omitempty"`

	// MIG divides each matching NVIDIA GPU into slices that have their own memory and processors. The pool then offers the
	// slices.
	// +optional
	MIG *MIG `json:"mig,omitempty"`

	// Partition divides each matching AMD GPU. The pool then offers the partitions.
	// +optional
	Partition *Partition `json:"partition,omitempty"`

	// VGPU divides each matching NVIDIA GPU into virtual GPUs for VMs. The pool then offers the virtual GPUs.
	// +optional
	VGPU *VGPU `json:"vgpu,omitempty"`

	// Sharing lets several pods use each GPU or slice at once.
	// +optional
	Sharing *Sharing `json:"sharing,omitempty"`

	// PowerLimitWatts caps the power that each of the pool's GPUs may draw. It must lie in the range that the card allows.
	// For slices it caps the whole card. A change takes a rollout slot, and stops no pod. If it is omitted, the cards have the limit that Riser found.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10000
	// +optional
	PowerLimitWatts *int32 `json:"powerLimitWatts,omitempty"`

	// IMEXChannel gives the pool's pods IMEX channel 0, through which NVIDIA GPUs in different nodes of one NVLink domain share memory.
	// +optional
	IMEXChannel bool `json:"imexChannel,omitempty"`

	// Mode says how a pod receives a unit. Container leaves the device on its usual kernel driver. VFIO binds it to a VFIO
	// driver, as DPDK needs. VirtualMachine does the same, and also permits the resource in KubeVirt.
	// +kubebuilder:default=Container
	// +optional
	Mode Mode `json:"mode,omitempty"`

	// API says how pods ask for a unit. With DevicePlugin they name the resource in their limits. With DRA they use a
	// ResourceClaim.
	// +kubebuilder:default=DevicePlugin
	// +optional
	API API `json:"api,omitempty"`

	// RDMA gives a pod the files under /dev/infiniband that belong to its units.
	// +optional
	RDMA bool `json:"rdma,omitempty"`

	// RDMAMode is the mode that the node's RDMA subsystem must be in. Riser checks the mode, and does not set it. If it is
	// omitted, either mode will do.
	// +optional
	RDMAMode RDMAMode `json:"rdmaMode,omitempty"`

	// LinkHealth makes a NIC's units unhealthy while its port has no carrier. The default is true.
	// +optional
	LinkHealth *bool `json:"linkHealth,omitempty"`

	// VhostNet gives pods /dev/vhost-net and /dev/net/tun.
	// +optional
	VhostNet bool `json:"vhostNet,omitempty"`

	// UnsafeNoIOMMU lets mode: VFIO serve devices that have no IOMMU, as in a cloud VM, through VFIO's no-IOMMU mode.
	// A pod that has such a device can read and write all of the node's memory.
	// +optional
	UnsafeNoIOMMU bool `json:"unsafeNoIOMMU,omitempty"`

	// ExcludeTopology hides the units' NUMA nodes from the kubelet.
	// +optional
	ExcludeTopology bool `json:"excludeTopology,omitempty"`

	// MinPerNode is how many healthy units a node needs in order to be Ready. If it is omitted, a node may have none, but
	// at least one selected node must have one. Zero lets the pool be empty on every node.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=60000
	// +optional
	MinPerNode *int32 `json:"minPerNode,omitempty"`
}

// Optional reports whether the pool may be empty on every node.
func (p *Pool) Optional() bool { return p.MinPerNode != nil && *p.MinPerNode == 0 }

// Mode is a way to hand a unit to a pod.
// +kubebuilder:validation:Enum=Container;VFIO;VirtualMachine
type Mode string

// The modes.
const (
	// ModeContainer leaves the unit on its kernel driver.
	ModeContainer Mode = "Container"
	// ModeVFIO binds the unit's whole IOMMU group to VFIO.
	ModeVFIO Mode = "VFIO"
	// ModeVirtualMachine is ModeVFIO, and an entry in KubeVirt's allow-list.
	ModeVirtualMachine Mode = "VirtualMachine"
)

// Passthrough reports whether the mode hands units over through VFIO.
func (m Mode) Passthrough() bool { return m == ModeVFIO || m == ModeVirtualMachine }

// API is a way in which Kubernetes allocates units.
// +kubebuilder:validation:Enum=DevicePlugin;DRA
type API string

// The APIs.
const (
	// APIDevicePlugin offers units as an extended resource of the Node.
	APIDevicePlugin API = "DevicePlugin"
	// APIDRA offers units in ResourceSlices, for ResourceClaims.
	APIDRA API = "DRA"
)

// RDMAMode says which network namespaces see an RDMA device.
// +kubebuilder:validation:Enum=Shared;Exclusive
type RDMAMode string

// The RDMA modes.
const (
	// RDMAShared shows each RDMA device in every namespace.
	RDMAShared RDMAMode = "Shared"
	// RDMAExclusive shows each in one namespace, into which a CNI plugin moves it.
	RDMAExclusive RDMAMode = "Exclusive"
)

// SRIOV divides a card into virtual functions (VFs), and picks some of them.
type SRIOV struct {
	// NumVFs is how many VFs each matching card gets. If it is omitted, the pool uses the VFs that exist already.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2048
	// +optional
	NumVFs *int32 `json:"numVFs,omitempty"`

	// VFs picks some of a card's VFs by their numbers, which start at 0. Write "3", "0-3" or "0,2,4-7", with at most eight
	// parts. If it is omitted, the pool takes all of them.
	// +kubebuilder:validation:MaxLength=79
	// +kubebuilder:validation:Pattern=`^[0-9]{1,4}(-[0-9]{1,4})?(,[0-9]{1,4}(-[0-9]{1,4})?){0,7}$`
	// +optional
	VFs string `json:"vfs,omitempty"`

	// MTU is set on each VF that is on its usual kernel driver. If the card's own MTU is lower, Riser raises it to this
	// value.
	// +kubebuilder:validation:Minimum=68
	// +kubebuilder:validation:Maximum=65535
	// +optional
	MTU *int32 `json:"mtu,omitempty"`

	// BreakHardwareBond allows VFs on a Mellanox card whose ports are bonded in hardware. The VFs end that
	// bond, and the host loses its RDMA device, such as mlx5_bond_0.
	// +optional
	BreakHardwareBond bool `json:"breakHardwareBond,omitempty"`
}

// Match chooses devices by their identity before Riser changed them. Every field that is set
// must match, by any of its values. A VF matches a field by its own identity or its card's.
type Match struct {
	// Kind is the sort of device, as riser inspect shows it.
	Kind DeviceKind `json:"kind"`

	// Vendors are PCI vendor IDs as four hex digits, or nvidia, amd, intel, mellanox or broadcom.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=16
	// +kubebuilder:validation:items:Pattern=`^(?i:(0x)?[0-9a-f]{4}|nvidia|amd|intel|mellanox|broadcom)$`
	// +listType=atomic
	// +optional
	Vendors []string `json:"vendors,omitempty"`

	// DeviceIDs are PCI device IDs as four hex digits, such as "1017".
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=16
	// +kubebuilder:validation:items:Pattern=`^(?i:(0x)?[0-9a-f]{4})$`
	// +listType=atomic
	// +optional
	DeviceIDs []string `json:"deviceIDs,omitempty"`

	// Addresses are PCI addresses, such as "0000:3b:00.0". The domain 0000: may be left out.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=16
	// +kubebuilder:validation:items:Pattern=`^(?i:([0-9a-f]{4,8}:)?[0-9a-f]{2}:[01][0-9a-f][.][0-7])$`
	// +listType=atomic
	// +optional
	Addresses []string `json:"addresses,omitempty"`

	// Indexes choose cards by their position. The node's cards of one kind and one vendor are counted from 0, in the order of their PCI addresses.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:Minimum=0
	// +kubebuilder:validation:items:Maximum=255
	// +listType=atomic
	// +optional
	Indexes []int32 `json:"indexes,omitempty"`

	// Interfaces are names of network interfaces. In a name, * and ? are wildcards, and [0-3] stands for one of those
	// characters. To pick a range of VFs, use sriov.vfs.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=127
	// +kubebuilder:validation:items:Pattern=`^[^#/:\s]*$`
	// +listType=atomic
	// +optional
	Interfaces []string `json:"interfaces,omitempty"`

	// Products are product names as riser inspect prints them, in upper or lower case. In a name, * and ? are wildcards,
	// and brackets stand for themselves.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=200
	// +listType=atomic
	// +optional
	Products []string `json:"products,omitempty"`

	// Drivers are names of kernel drivers. A VF is matched by its own driver, and not by its card's.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=64
	// +listType=atomic
	// +optional
	Drivers []string `json:"drivers,omitempty"`

	// LinkTypes limit the pool to Ethernet or to InfiniBand ports.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=2
	// +listType=atomic
	// +optional
	LinkTypes []LinkType `json:"linkTypes,omitempty"`

	// Exclude lists PCI addresses or interfaces to skip. Excluding a card excludes its VFs.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=127
	// +kubebuilder:validation:items:Pattern=`^((?i:([0-9a-f]{4,8}:)?[0-9a-f]{2}:[01][0-9a-f][.][0-7])|[^#/:\s]+)$`
	// +listType=atomic
	// +optional
	Exclude []string `json:"exclude,omitempty"`
}

// DeviceKind is the sort of a PCI device, judged by its class and maker.
// +kubebuilder:validation:Enum=GPU;NIC;Accelerator;Other
type DeviceKind string

// The kinds of device.
const (
	KindGPU         DeviceKind = "GPU"
	KindNIC         DeviceKind = "NIC"
	KindAccelerator DeviceKind = "Accelerator"
	KindOther       DeviceKind = "Other"
)

// LinkType is a kind of network link.
// +kubebuilder:validation:Enum=Ethernet;InfiniBand
type LinkType string

// The link types.
const (
	LinkEthernet   LinkType = "Ethernet"
	LinkInfiniBand LinkType = "InfiniBand"
)
