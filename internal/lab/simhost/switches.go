package simhost

import (
	"encoding/binary"
	"fmt"
	"slices"
)

// ACS is the state of a bridge's Access Control Services.
type ACS int

// The states. Linux turns redirection on wherever it can once it has an IOMMU.
const (
	NoACS ACS = iota
	ACSOff
	ACSRedirect
)

// WithRails gives each GPU of an H100 or an AMDServer a PCIe switch, with a ConnectX-7 below it too, as training
// machines have. The switches' downstream ports get the state acs.
func WithRails(hardware Hardware, acs ACS) Hardware {
	gpus := slices.DeleteFunc(slices.Clone(hardware.Devices), func(d Device) bool { return d.NVIDIAGPU == nil && d.AMDGPU == nil })
	hardware.Devices = Server().Devices
	for _, gpu := range gpus {
		var bus int
		_, _ = fmt.Sscanf(gpu.Address, "0000:%x:", &bus) // The profiles' addresses have this form.
		address := func(offset, slot int) string { return fmt.Sprintf("0000:%02x:%02x.0", bus+offset, slot) }
		port := func(address, parent string, acs ACS) Device {
			return Device{Address: address, Parent: parent, Class: "060400", Vendor: "1000", ID: "c030", Driver: "pcieport", ACS: acs}
		}
		root := RootPort(address(-3, 1))
		upstream := port(address(-2, 0), root.Address, NoACS)
		toGPU, toNIC := port(address(-1, 0), upstream.Address, acs), port(address(-1, 1), upstream.Address, acs)
		gpu.Parent = toGPU.Address
		for _, device := range []Device{root, upstream, toGPU, gpu, toNIC, connectX7(bus+1, toNIC.Address)} {
			device.NUMANode = gpu.NUMANode
			hardware.Devices = append(hardware.Devices, device)
		}
	}
	return hardware
}

func connectX7(bus int, parent string) Device {
	return Device{
		Address: fmt.Sprintf("0000:%02x:00.0", bus), Parent: parent, Class: "020000", Vendor: "15b3", ID: "1021", Driver: "mlx5_core", RDMA: true,
		Interface: &Interface{Name: fmt.Sprintf("enp%ds0np0", bus), MaxMTU: 9978},
		SRIOV:     &SRIOV{TotalVFs: 8, Offset: 1, Stride: 1, ID: "101e", Driver: "mlx5_core"},
	}
}

// configSpace returns a bridge's configuration space as root reads it, with only its extended capabilities filled in.
func (a ACS) configSpace() string {
	const (
		size, firstAt, acsAt = 4096, 0x100, 0x148
		aerID, acsID         = 0x0001, 0x000d
		version              = 1 << 16
		// supported has every service but egress control. Linux enables source validation, both redirections and upstream forwarding.
		supported, enabled = 0x5f, 0x1d
	)
	space := make([]byte, size)
	binary.LittleEndian.PutUint32(space[firstAt:], aerID|version)
	if a != NoACS {
		binary.LittleEndian.PutUint32(space[firstAt:], aerID|version|acsAt<<20)
		binary.LittleEndian.PutUint32(space[acsAt:], acsID|version)
		space[acsAt+4] = supported
	}
	if a == ACSRedirect {
		space[acsAt+6] = enabled
	}
	return string(space)
}
