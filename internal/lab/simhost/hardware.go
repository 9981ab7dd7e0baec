package simhost

import (
	"cmp"
	"fmt"
	"strings"
)

// Hardware describes a machine as it is after a boot.
type Hardware struct {
	// AMD gives the machine an AMD processor, whose IOMMU needs no kernel argument, in place of an Intel one.
	AMD bool
	// AddressBits is the width of the processor's physical addresses. It is 46 if it is left out.
	AddressBits int
	// NoIOMMU turns the IOMMU off in the firmware, so that no kernel argument brings it up.
	NoIOMMU bool
	// UnsafeNoIOMMU loads the module vfio with enable_unsafe_noiommu_mode=1.
	UnsafeNoIOMMU bool
	// UUID is the firmware's. A machine without one gets a random one.
	UUID string
	// OS is the distribution and its kernel.
	OS OS
	// KernelArguments go into the boot configuration before the first boot.
	KernelArguments string
	// MissingModules are not installed.
	MissingModules []string
	// NetworkManager runs udev and NetworkManager, on a network where DHCP answers on every Ethernet VF.
	NetworkManager bool
	// NoRDMACore leaves out the package rdma-core, without which nothing loads rdma_ucm and ib_ipoib at boot.
	NoRDMACore bool
	// ExclusiveRDMA makes an RDMA device follow its network interface into a pod's namespace, unless a program moves that.
	ExclusiveRDMA bool
	// AMDDriver is loaded at boot if there is an AMD GPU, unless MissingModules names amdgpu.
	AMDDriver AMDDriver
	// NVIDIA is installed, and loaded at every boot. Without it, nouveau takes NVIDIA's GPUs.
	NVIDIA *NVIDIADriver
	// MOFED has a container bring up Mellanox's own driver at every boot.
	MOFED bool
	// Devices are the PCI functions. A bridge comes before what is behind it.
	Devices []Device
}

// Device describes a PCI function.
type Device struct {
	// Address is the full PCI address, such as 0000:04:00.0.
	Address string
	// Parent is the address of the bridge above. Without one, the device's own bus is a root bus.
	Parent string
	// Class is six hex digits; Vendor and ID are four.
	Class, Vendor, ID string
	// Serial tells the device from another that is plugged in at its address.
	Serial string
	// VPD is its vital product data, if it has any.
	VPD string
	// NUMANode is -1 where the firmware names none.
	NUMANode int
	// Driver is the kernel driver that takes the device, if there is one.
	Driver string
	// Group puts all devices that give the same name in one IOMMU group. Empty, the device has its own.
	Group string
	// BARMiB is the size of its large memory window, if it has one.
	BARMiB int
	// ACS is for a bridge.
	ACS ACS

	// SRIOV lets the device have virtual functions.
	SRIOV *SRIOV

	// AMDGPU makes the device a GPU that amdgpu can drive.
	AMDGPU *AMDGPU
	// NVIDIAGPU makes it one that NVIDIA's driver can. Its Driver must be nouveau.
	NVIDIAGPU *NVIDIAGPU

	// The rest is what Driver creates while it is bound.

	Interface *Interface
	RDMA      bool
	Display   bool
	Sound     bool
	Disks     []Disk

	// linkFaults are the faults of its link that go on, with what ends each. Copies share the map, so it is replaced and never edited.
	linkFaults map[FaultKind]Cure
}

// SRIOV describes a card's virtual functions. They get an interface and an RDMA device if the card has them.
type SRIOV struct {
	TotalVFs int
	// Offset and Stride place the VFs, counted in functions from the card's own address.
	Offset, Stride int
	// ID and Driver are the VFs' device ID and kernel driver.
	ID, Driver string
	// BARMiB is the size of each one's large memory window.
	BARMiB int
}

// Interface describes a network interface.
type Interface struct {
	Name       string
	AltNames   []string
	InfiniBand bool
	// MaxMTU is 9216 if it is left out. It has no effect on InfiniBand.
	MaxMTU int
	// Uplink brings the interface up at boot, with an address and the default route.
	Uplink bool
}

// Disk describes a block device.
type Disk struct {
	// Name is the kernel's, such as nvme0n1, vda or sda.
	Name       string
	Partitions int
	// Boot mounts the last partition, or the whole disk if it has none, at / on every boot.
	Boot bool
	// Multipath presents an NVMe namespace as the kernel's native multipathing does: the disk is
	// a virtual device, and the controller has only a hidden path to it.
	Multipath bool
}

// blockDevices returns the names of the disk and then of its partitions.
func (d Disk) blockDevices() []string {
	names, separator := []string{d.Name}, ""
	if strings.HasPrefix(d.Name, "nvme") {
		separator = "p"
	}
	for i := range d.Partitions {
		names = append(names, fmt.Sprint(d.Name, separator, i+1))
	}
	return names
}

func (d Device) isBridge() bool { return strings.HasPrefix(d.Class, "0604") }

// VFAddress returns the address that the card's VF with this index has, once it exists.
func (d Device) VFAddress(index int) string {
	var domain, bus, slot, function int
	_, _ = fmt.Sscanf(d.Address, "%x:%x:%x.%x", &domain, &bus, &slot, &function) // The address was checked when the card was plugged in.
	id := (bus<<8 | slot<<3 | function) + d.SRIOV.Offset + index*d.SRIOV.Stride
	return fmt.Sprintf("%04x:%02x:%02x.%x", domain, id>>8, id>>3&0x1f, id&7)
}

// vf describes the card's VF with this index.
func (d Device) vf(index int) Device {
	vf := Device{
		Address: d.VFAddress(index), Parent: d.Parent, Class: d.Class, Vendor: d.Vendor, ID: d.SRIOV.ID,
		NUMANode: d.NUMANode, Driver: d.SRIOV.Driver, RDMA: d.RDMA, BARMiB: d.SRIOV.BARMiB,
	}
	if card := d.Interface; card != nil {
		// As udev names them: the port's suffix gives way to the VF's.
		stem := card.Name
		if i := strings.LastIndex(stem, "np"); i > 1 {
			stem = stem[:i]
		}
		vf.Interface = &Interface{Name: fmt.Sprint(stem, "v", index), InfiniBand: card.InfiniBand, MaxMTU: card.MaxMTU}
	}
	return vf
}

// maxMTU returns the limit that netlink states, and the largest MTU that the driver takes. IPoIB
// states the limit of its connected mode, although it starts in datagram mode.
func (i Interface) maxMTU() (stated, accepted int) {
	if i.InfiniBand {
		return 65520, 4092
	}
	limit := cmp.Or(i.MaxMTU, 9216)
	return limit, limit
}
