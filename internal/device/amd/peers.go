package amd

import (
	"slices"
	"strings"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// absentPeers returns the GPUs of a card's model that are not on amdgpu, which alone can tell their hive.
// A new memory mode resets a whole hive, and the driver waits for every member before it does that.
// The hives of the GPUs that are being reloaded are known, so those are left out.
func absentPeers(c *card, gpus []*device.Function, reloaded []string) (addresses []string) {
	if c.nodes[0].hive == 0 || len(c.memoryModes) < 2 {
		return nil
	}
	for _, f := range gpus {
		if f.DeviceID == c.nodes[0].deviceID && f.Driver != driverName && !slices.Contains(reloaded, f.Address) {
			addresses = append(addresses, f.Address)
		}
	}
	return addresses
}

// readGPUs returns the address, model and driver of each of AMD's PCI functions, as they are now.
func readGPUs(r host.Reader) (gpus []*device.Function) {
	// What cannot be read is of no known model.
	addresses, _ := host.List(r, pci.DevicesDir)
	for _, address := range addresses {
		if device.NormalID(host.Text(r, pci.Path(address, "vendor"))) == pciID {
			id := host.Text(r, pci.Path(address, "device"))
			driver, _ := host.LinkName(r, pci.Path(address, "driver"))
			gpus = append(gpus, &device.Function{Address: address, DeviceID: device.NormalID(id), Driver: driver})
		}
	}
	return gpus
}

// needsPeers is a phrase, and the way out.
func needsPeers(absent []string) string {
	return strings.Join(absent, ", ") + " may be in its XGMI hive and is not on amdgpu, so its memory mode cannot change. " +
		"Give all such GPUs back to amdgpu first, or keep the present mode"
}
