package device

import (
	"cmp"
	"maps"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/api/v1alpha1"
)

// PoolAssignment is a pool's hold on one unit. The journal stores it.
type PoolAssignment struct {
	Policy   string        `json:"policy"`
	Resource string        `json:"resource"`
	Mode     v1alpha1.Mode `json:"mode"`
	// API is empty for DevicePlugin.
	API             v1alpha1.API `json:"api,omitempty"`
	MTU             int          `json:"mtu,omitempty"`
	RDMA            bool         `json:"rdma,omitempty"`
	VhostNet        bool         `json:"vhostNet,omitempty"`
	ExcludeTopology bool         `json:"excludeTopology,omitempty"`
	// IgnoreLink keeps a NIC's unit healthy while its port has no carrier.
	IgnoreLink bool `json:"ignoreLink,omitempty"`
	// OnDemand is the profile, or v1alpha1.AnyProfile, of which claims can have slices made on the unit.
	OnDemand string `json:"onDemand,omitempty"`
	// UnsafeNoIOMMU lets a unit be served through VFIO without an IOMMU.
	UnsafeNoIOMMU bool `json:"unsafeNoIOMMU,omitempty"`
	// Replicas is how many pods can share the unit, if more than one.
	Replicas int `json:"replicas,omitempty"`
	// PowerLimitWatts is the limit that the unit's card is to have, if the pool decides that.
	PowerLimitWatts int `json:"powerLimitWatts,omitempty"`
	// Features are the optional parts of a GPU's driver whose files the unit's pods get.
	Features Features `json:"features,omitzero"`
	// Strategy says how those pods share the unit. It is empty for TimeSlicing.
	Strategy v1alpha1.SharingStrategy `json:"strategy,omitempty"`
	// Named is true if the pool names the unit's card by address or exact interface.
	Named bool `json:"named,omitempty"`
}

// Division is a pool's decision on how a card is divided: into VFs, or by a GPU's settings. The journal stores it.
type Division struct {
	Policy   string             `json:"policy"`
	Resource string             `json:"resource"`
	NumVFs   int                `json:"numVFs,omitempty"`
	Settings map[Setting]string `json:"settings,omitempty"`
	// Named is true if the pool names the card by address or exact interface.
	Named bool `json:"named,omitempty"`
}

// Unit is what one pod can be given.
type Unit struct {
	// ID is the name that the kubelet knows the unit by.
	ID string
	// Device is the same, without the number of a shared unit's replica.
	Device string
	// Parent is the card that the unit is a part of, or the unit itself.
	Parent   string
	NUMANode *int32
	PCIeRoot string
	// Bridges are those between PCIeRoot and the unit, from the top.
	Bridges []string
	// Fabric is the same for units that NVLink or XGMI joins.
	Fabric string
	// API says how the unit is offered, or was. It is empty for DevicePlugin.
	API    v1alpha1.API
	Access Access
	// Unhealthy says why the unit cannot be allocated now.
	Unhealthy string
	// Degraded says why the unit is to be allocated only after the others.
	Degraded string
	// OnDemand is set for a GPU on which claims can have slices made, and has the placements that its pool offers.
	OnDemand *OnDemand

	Hardware Hardware
}

// Hardware is what a claim can choose a unit by.
type Hardware struct {
	// Address is that of the PCI function which the unit is, or is a slice of.
	Address                   string
	Kind                      v1alpha1.DeviceKind
	Vendor, DeviceID, Product string
	// MemoryMiB is that of a GPU or slice, if its driver tells.
	MemoryMiB int32
	// Profile is set for every GPU, and says which part of one the unit is.
	Profile string
}

// Access is what a container needs in order to use a unit.
type Access struct {
	// Nodes are device files, which have the same path on the host and in the container.
	Nodes []string
	// Info is the unit's entry in the PCIDEVICE_*_INFO variable: section, then key.
	Info map[string]map[string]string
	// Env are variables that a device plugin sets itself, so that they hold even where CDI is off.
	Env map[string]string
	// Passthrough is true for a unit that KubeVirt can give to a VM.
	Passthrough bool
	// Mediated is true if such a unit goes by a UUID, and not by a PCI address.
	Mediated bool
	// OnlyOne says why a container can have only one unit of the pool, if that is so.
	OnlyOne string
	// Edits are more CDI edits for the unit, and Common those that all of a vendor's units share.
	Edits, Common *specs.ContainerEdits
}

// Merge adds more to what a container needs.
func (a *Access) Merge(more Access) {
	a.Nodes = append(a.Nodes, more.Nodes...)
	if a.Info == nil {
		a.Info = map[string]map[string]string{}
	}
	maps.Copy(a.Info, more.Info)
	if more.Env != nil {
		a.Env = more.Env
	}
	a.Passthrough, a.Mediated = a.Passthrough || more.Passthrough, a.Mediated || more.Mediated
	a.OnlyOne = cmp.Or(more.OnlyOne, a.OnlyOne)
	a.Edits, a.Common = cmp.Or(more.Edits, a.Edits), cmp.Or(more.Common, a.Common)
}
