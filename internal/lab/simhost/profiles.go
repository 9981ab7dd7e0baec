package simhost

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The devices that every Server has.
const (
	UplinkAddress   = "0000:01:00.0"
	UplinkInterface = "eno1"
	BootDiskAddress = "0000:02:00.0"
)

func profiles() map[string]Hardware {
	return map[string]Hardware{
		"cpu-only":      Server(),
		"connectx5":     Server(ConnectX5()...),
		"h100x8":        H100(8),
		"h100x8-bare":   BareH100(8),
		"h100x8-rails":  WithRails(H100(8), ACSRedirect),
		"mi300x8-rails": WithRails(AMDServer(MI300X(8)...), ACSOff),
		"mi210x8":       AMDServer(MI210(8)...),
		"mi300x8":       AMDServer(MI300X(8)...),
		"qemu":          QEMU(),
	}
}

// ProfileNames returns the names that Profile knows, sorted.
func ProfileNames() []string { return slices.Sorted(maps.Keys(profiles())) }

// Profile returns a ready-made machine.
func Profile(name string) (Hardware, error) {
	hardware, ok := profiles()[name]
	if !ok {
		return Hardware{}, fmt.Errorf("there is no profile %q: choose one of %s", name, strings.Join(ProfileNames(), ", "))
	}
	return hardware, nil
}

// Server returns an Intel machine with its IOMMU on, an uplink that could have VFs, a boot disk,
// a management display, and the given cards.
func Server(cards ...Device) Hardware {
	return Hardware{
		KernelArguments: "intel_iommu=on iommu=pt",
		Devices: append([]Device{
			{Address: "0000:00:00.0", Class: "060000", Vendor: "8086", ID: "2020"},
			RootPort("0000:00:01.0"),
			{
				Address: UplinkAddress, Parent: "0000:00:01.0", Class: "020000", Vendor: "8086", ID: "1521", Driver: "igb",
				Interface: &Interface{Name: UplinkInterface, Uplink: true},
				SRIOV:     &SRIOV{TotalVFs: 7, Offset: 128, Stride: 4, ID: "1520", Driver: "igbvf"},
			},
			RootPort("0000:00:02.0"),
			{
				Address: BootDiskAddress, Parent: "0000:00:02.0", Class: "010802", Vendor: "144d", ID: "a808", Driver: "nvme",
				Disks: []Disk{{Name: "nvme0n1", Partitions: 2, Boot: true}},
			},
			RootPort("0000:00:1c.0"),
			{Address: "0000:03:00.0", Parent: "0000:00:1c.0", Class: "030000", Vendor: "1a03", ID: "2000", Driver: "ast", Display: true},
		}, cards...),
	}
}

// RootPort returns a PCIe root port.
func RootPort(address string) Device {
	return Device{Address: address, Class: "060400", Vendor: "8086", ID: "2030", Driver: "pcieport"}
}

// ConnectX5 returns a root port and then the two ports of a Mellanox ConnectX-5 behind it.
func ConnectX5() []Device {
	devices := []Device{RootPort("0000:00:03.0")}
	for port := range 2 {
		devices = append(devices, Device{
			Address: fmt.Sprint("0000:04:00.", port), Parent: "0000:00:03.0",
			Class: "020000", Vendor: "15b3", ID: "1017", Driver: "mlx5_core", RDMA: true,
			Interface: &Interface{Name: fmt.Sprintf("enp4s0f%dnp%d", port, port), MaxMTU: 9978},
			SRIOV:     &SRIOV{TotalVFs: 8, Offset: 2 + 7*port, Stride: 1, ID: "1018", Driver: "mlx5_core"},
		})
	}
	return devices
}

// X710 returns a root port and then the two ports of an Intel X710 behind it.
func X710() []Device {
	devices := []Device{RootPort("0000:00:04.0")}
	for port := range 2 {
		devices = append(devices, Device{
			Address: fmt.Sprint("0000:18:00.", port), Parent: "0000:00:04.0", Class: "020000", Vendor: "8086", ID: "1572", Driver: "i40e",
			Interface: &Interface{Name: fmt.Sprint("ens1f", port), MaxMTU: 9702},
			SRIOV:     &SRIOV{TotalVFs: 64, Offset: 16 + 63*port, Stride: 1, ID: "154c", Driver: "iavf"},
		})
	}
	return devices
}

// QEMU returns the guest of the kernel tier.
func QEMU() Hardware {
	port := func(address string) Device {
		return Device{Address: address, Class: "060400", Vendor: "1b36", ID: "000c", Driver: "pcieport"}
	}
	e1000 := func(address, name string) Device {
		return Device{
			Address: address, Parent: "0000:00:07.0", Class: "020000", Vendor: "8086", ID: "100e", Driver: "e1000",
			Group: "bridge", Interface: &Interface{Name: name, MaxMTU: 16110},
		}
	}
	devices := []Device{
		{Address: "0000:00:00.0", Class: "060000", Vendor: "8086", ID: "29c0"},
		{Address: "0000:00:02.0", Class: "020000", Vendor: "1af4", ID: "1000", Driver: "virtio-pci", Interface: &Interface{Name: "eth0", Uplink: true}},
		{Address: "0000:00:03.0", Class: "078000", Vendor: "1af4", ID: "1003", Driver: "virtio-pci"},
		{Address: "0000:00:04.0", Class: "010000", Vendor: "1af4", ID: "1001", Driver: "virtio-pci", Disks: []Disk{{Name: "vda", Boot: true}}},
		port("0000:00:05.0"),
		port("0000:00:06.0"),
		{Address: "0000:00:07.0", Class: "060400", Vendor: "1b36", ID: "000e", Group: "bridge"},
		port("0000:00:08.0"),
		port("0000:00:09.0"),
		{Address: "0000:00:1f.0", Class: "060100", Vendor: "8086", ID: "2918", Group: "chipset"},
		{Address: "0000:00:1f.2", Class: "010601", Vendor: "8086", ID: "2922", Group: "chipset"},
		{Address: "0000:00:1f.3", Class: "0c0500", Vendor: "8086", ID: "2930", Group: "chipset"},
		{
			Address: "0000:01:00.0", Parent: "0000:00:05.0", Class: "020000", Vendor: "8086", ID: "10c9", Driver: "igb",
			Interface: &Interface{Name: "eth1"},
			SRIOV:     &SRIOV{TotalVFs: 7, Offset: 128, Stride: 2, ID: "10ca", Driver: "igbvf"},
		},
		{
			Address: "0000:02:00.0", Parent: "0000:00:06.0", Class: "010802", Vendor: "1b36", ID: "0010", Driver: "nvme",
			SRIOV: &SRIOV{TotalVFs: 4, Offset: 1, Stride: 1, ID: "0010"},
			Disks: []Disk{{Name: "nvme0n1", Multipath: true}},
		},
		e1000("0000:03:01.0", "eth2"),
		e1000("0000:03:02.0", "eth3"),
		{Address: "0000:04:00.0", Parent: "0000:00:08.0", Class: "030000", Vendor: "1002", ID: "5046", Group: "display"},
		{
			Address: "0000:04:00.1", Parent: "0000:00:08.0", Class: "040300", Vendor: "8086", ID: "293e", Driver: "snd_hda_intel",
			Group: "display", Sound: true,
		},
	}
	for i := range devices {
		devices[i].NUMANode = -1
	}
	return Hardware{KernelArguments: "intel_iommu=on", MissingModules: []string{"tun", "vhost_net"}, Devices: devices}
}
