// Package device is the model that discovery, the planner and the agent share: PCI functions,
// the units that pods get, and the steps that change a machine.
package device

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"riser.io/riser/api/v1alpha1"
)

// Inventory is what discovery found on one machine.
type Inventory struct {
	// Families and Vendors have read the devices, and say what to do with them.
	Families Families
	Vendors  Vendors

	BootID string
	Host   v1alpha1.HostStatus
	// Devices are sorted by address. A VF whose PF is known is found under it, and not here.
	Devices []*Function
	// Drivers has an entry for each vendor whose GPUs the machine has.
	Drivers []v1alpha1.DriverStatus
	// Awaited are files of which a change, or the coming, calls for another scan.
	Awaited []string
}

// Functions returns every device, each followed by its parts.
func (inv *Inventory) Functions() []*Function {
	var all []*Function
	for _, f := range inv.Devices {
		all = append(all, f.WithParts()...)
	}
	return all
}

// Function is one PCI function, or a slice of a GPU. What is unknown is left zero.
type Function struct {
	// Address is the PCI address. A slice has none, and goes by its Ref.
	Address  string
	Kind     v1alpha1.DeviceKind
	Class    string // class and subclass, as four hex digits
	Vendor   string
	DeviceID string
	Product  string

	NUMANode   *int32
	PCIeRoot   string
	IOMMUGroup *int32
	// LargestBARMiB is the size of its largest memory window, rounded up.
	LargestBARMiB int32
	// Bridges are the addresses of the bridges between PCIeRoot and the function, from the top.
	Bridges []string

	Driver   string
	Override string
	// GroupNode is true if the function's VFIO group has its node under /dev/vfio.
	GroupNode bool
	// NoIOMMU is true if VFIO has made the function's group up, in its no-IOMMU mode. Nothing then confines the function's DMA.
	NoIOMMU bool

	// SRIOV is set if the function can have VFs.
	SRIOV *SRIOV
	VFs   []*Function
	// Slices are a GPU's MIG slices, partitions or vGPUs.
	Slices []*Function
	// Parent and Index place a slice, or a VF whose PF is known.
	Parent *Function
	Index  int
	// Predicted marks a VF or slice that a step has yet to create.
	Predicted bool

	Net Net
	// InOtherNetns is true while the function's network interface is in another namespace, such as a pod's.
	InOtherNetns bool

	// RebindingSince is set while a CNI plugin seems to be rebinding a pod's VF. Driver and Net are then as they last were.
	RebindingSince *time.Time

	// GPU is set while its vendor's driver can say what it is.
	GPU *GPU
	// Faults are what the function's vendor reports, and LinkFaults what its PCI Express link and its port show.
	// A faulty function may be changed, but not allocated.
	Faults, LinkFaults []Fault
	// Stale is true if GPU and Faults are from an earlier scan, because a step on some GPU has the driver.
	Stale bool

	// InUse says how the host itself depends on the function, such as "eth0 carries a route".
	InUse string
	// UsedByPod is true if that use is only an upper device in another network namespace.
	UsedByPod bool
	// ReadError says why the function could not be read. The rest is then what was last known.
	ReadError string
}

// SRIOV is a physical function's ability to have VFs.
type SRIOV struct {
	TotalVFs        int
	NumVFs          int
	VFDeviceID      string
	VFProduct       string
	VFLargestBARMiB int32
	// Offset and Stride place the VFs' addresses after the PF's.
	Offset, Stride int
	// NoAutoprobe is true if the kernel binds no driver to the VFs by itself.
	NoAutoprobe bool
	// Unfinished is true if Riser has begun to make the VFs, and has yet to give them their addresses.
	Unfinished bool
	// VFStates are by index, for a NIC whose driver tells them.
	VFStates []VFState
}

// Net is the network side of a function. The journal stores it.
type Net struct {
	// MTU and LinkUp are those of the first of the Interfaces.
	Interfaces []string          `json:"interfaces,omitempty"`
	LinkType   v1alpha1.LinkType `json:"linkType,omitempty"`
	MTU        int               `json:"mtu,omitempty"`
	LinkUp     *bool             `json:"linkUp,omitempty"`
	RDMA       *RDMA             `json:"rdma,omitempty"`
	// AltNames are the alternative names of all the Interfaces.
	AltNames []string `json:"altNames,omitempty"`
	// NoCarrier is true if the first interface is up, and its port has no link.
	NoCarrier bool `json:"-"`
	// PermanentAddress is the address that the first interface was made with.
	PermanentAddress net.HardwareAddr `json:"-"`
	// MaxMTU is the largest MTU that the first interface accepts, or 0 if that is unknown.
	MaxMTU int `json:"-"`
	// Datagram is true if the first interface is an IPoIB one that is not in connected mode.
	Datagram bool `json:"-"`
	// MAC is the first interface's address if a program has set it, and otherwise empty.
	MAC string `json:"-"`
	// ZeroNodeGUID is true if MAC is set, and the RDMA device's node GUID is all zeros. RDMA-CM passes over such a device.
	ZeroNodeGUID bool `json:"-"`
}

// RDMA is an RDMA device and its nodes under /dev/infiniband.
type RDMA struct {
	// Name is the kernel's. Ports that are bonded in hardware share one device, such as mlx5_bond_0,
	// which only the card's first function shows. A status does not carry the name of a VF's device.
	Name  string   `json:"name,omitempty"`
	Nodes []string `json:"nodes,omitempty"`
}

// ConnectionManagerNode is the file of RDMA-CM, which all RDMA devices share. The module rdma_ucm makes it.
const ConnectionManagerNode = "/dev/infiniband/rdma_cm"

// LacksIPoIB reports whether the function is an InfiniBand port without an interface, as it is until ib_ipoib is loaded.
func (f *Function) LacksIPoIB() bool {
	return f.Net.LinkType == v1alpha1.LinkInfiniBand && f.Net.RDMA != nil && len(f.Net.Interfaces) == 0 && !f.InOtherNetns && !f.Predicted
}

// Ref names a function whether or not it exists yet: "0000:04:00.0", or "0000:04:00.0#3" for its
// VF or slice 3.
type Ref string

// Device returns the address of the function, or of its parent if it has one.
func (r Ref) Device() string {
	address, _, _ := strings.Cut(string(r), "#")
	return address
}

// Ref returns the function's name.
func (f *Function) Ref() Ref {
	if f.Parent != nil {
		return Ref(f.Parent.Address + "#" + strconv.Itoa(f.Index))
	}
	return Ref(f.Address)
}

// String names the function for people: by address, where that is known.
func (f *Function) String() string {
	switch {
	case f.IsSlice():
		return fmt.Sprintf("slice %d of %s", f.Index, f.Parent)
	case f.Address == "":
		return string(f.Ref())
	default:
		return f.Address
	}
}

// ID returns the kubelet's name for the function, when it is handed out in a mode.
func (f *Function) ID(mode v1alpha1.Mode) string {
	if f.KnownByDriver(mode) {
		return f.GPU.ID
	}
	return f.Address
}

// KnownByDriver reports whether the function, when handed out in a mode, is reached through its GPU driver and not as a PCI device.
func (f *Function) KnownByDriver(mode v1alpha1.Mode) bool {
	wholeForVM := mode.Passthrough() && !f.IsSlice()
	return f.GPU != nil && !wholeForVM
}

// WithParts returns the function, followed by its VFs and slices.
func (f *Function) WithParts() []*Function { return slices.Concat([]*Function{f}, f.VFs, f.Slices) }

// WithVFs returns the function, followed by its VFs.
func (f *Function) WithVFs() []*Function { return append([]*Function{f}, f.VFs...) }

// UsedByHost reports whether the host itself depends on the function, or on one of its VFs.
func (f *Function) UsedByHost() bool {
	return f.InUse != "" || slices.ContainsFunc(f.VFs, (*Function).UsedByHost)
}

// Model returns the function's vendor and device ID, as in "10de:2330".
func (f *Function) Model() string { return f.Vendor + ":" + f.DeviceID }

// IsWholeGPU reports whether f is a GPU, and no VF or slice of one.
func (f *Function) IsWholeGPU() bool { return f.Kind == v1alpha1.KindGPU && f.Parent == nil }

// Whole returns the GPU that f is a slice of, or else f.
func (f *Function) Whole() *Function {
	if f.IsSlice() {
		return f.Parent
	}
	return f
}

// IsSlice reports whether f is a slice of a GPU, and so no PCI function.
func (f *Function) IsSlice() bool { return f.Parent != nil && f.Address == string(f.Ref()) }

// Bridge reports whether the function is a bridge, which VFIO neither binds nor minds.
// Class 0680, "other bridge", is that of ordinary endpoints such as NVSwitches.
func (f *Function) Bridge() bool { return strings.HasPrefix(f.Class, "06") && f.Class != "0680" }

// NumVFs returns how many VFs the function has.
func (f *Function) NumVFs() int {
	if f.SRIOV == nil {
		return 0
	}
	return f.SRIOV.NumVFs
}

// Protected says why the function must not be taken from the host, or returns "".
func (f *Function) Protected() string {
	if f.ReadError != "" {
		return "its state is unknown, as " + f.ReadError
	}
	return f.InUse
}

// OnVFIO reports whether vfio-pci, or a vendor's variant of it, is bound.
func (f *Function) OnVFIO() bool { return IsVFIO(f.Driver) }

// OnHostDriver reports whether a driver that makes the function usable by the host is bound.
func (f *Function) OnHostDriver() bool {
	if f.Driver == "" {
		// A new VF gets its driver by itself, and a capture may hold interfaces without driver links.
		return f.Predicted || len(f.Net.Interfaces) > 0
	}
	return IsHostDriver(f.Driver)
}

// IsVFIO reports whether driver is vfio-pci or a variant, such as mlx5_vfio_pci.
func IsVFIO(driver string) bool { return strings.Contains(driver, "vfio") }

// IsHostDriver reports whether the host can use a device through driver. Stub drivers, and drivers
// that hand a device to user space, are not host drivers.
func IsHostDriver(driver string) bool {
	return !IsVFIO(driver) && !slices.Contains([]string{"", "pci-stub", "uio_pci_generic", "igb_uio"}, driver)
}
