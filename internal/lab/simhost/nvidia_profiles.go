package simhost

import (
	"fmt"
)

// NVIDIAGPU describes a GPU that NVIDIA's driver can drive. That driver takes each for an H100.
type NVIDIAGPU struct {
	UUID string
	// Peers are the addresses of the GPUs to which NVLinks lead directly.
	Peers []string
	// NVSwitch gives it NVLinks to a switch, which needs Fabric Manager.
	NVSwitch bool
	// ListsSwitch has the driver list an NVSwitch of the machine's own. Without NVSwitch, the GPU then stands
	// for one before Hopper, which does not register with Fabric Manager.
	ListsSwitch bool
	// BeforeAmpere makes it one that can be reset only together with its Peers.
	BeforeAmpere bool
}

// H100Address returns the address of the GPU with this index in H100.
func H100Address(index int) string { return h100Function(index, 3) }

// H100NICAddress returns the address of the NIC beside that GPU.
func H100NICAddress(index int) string { return h100Function(index, 4) }

// H100UUID returns that GPU's UUID.
func H100UUID(index int) string {
	return fmt.Sprintf("GPU-5e1f7a0%x-93c4-4d2b-8a61-c07b3e9d42f8", index)
}

func h100Function(index, bus int) string { return fmt.Sprintf("0000:%02x:00.0", 0x10*(index+1)+bus) }

// H100 returns a Server with NVIDIA's driver installed and up to eight H100 on an NVSwitch, four
// to a NUMA node. Each GPU shares a PCIe root with a ConnectX-7.
func H100(count int) Hardware {
	var devices []Device
	for i := range count {
		bus := 0x10 * (i + 1)
		gpuPort, nicPort := RootPort(fmt.Sprintf("0000:%02x:01.0", bus)), RootPort(fmt.Sprintf("0000:%02x:02.0", bus))
		gpu := Device{
			Address: H100Address(i), Parent: gpuPort.Address, Class: "030200", Vendor: "10de", ID: "2330", Driver: nouveauDriver, Display: true,
			NVIDIAGPU: &NVIDIAGPU{UUID: H100UUID(i), NVSwitch: true}, BARMiB: 128 << 10,
		}
		nic := connectX7(bus+4, nicPort.Address)
		for _, device := range []Device{gpuPort, gpu, nicPort, nic} {
			device.NUMANode = i / 4
			devices = append(devices, device)
		}
	}
	hardware := Server(devices...)
	hardware.NVIDIA = &NVIDIADriver{Version: "580.65.06"}
	return hardware
}

// BareH100 is H100 without NVIDIA's driver, so that nouveau has the GPUs.
func BareH100(count int) Hardware {
	hardware := H100(count)
	hardware.NVIDIA = nil
	return hardware
}
