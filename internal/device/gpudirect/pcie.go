package gpudirect

import (
	"encoding/binary"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/device/rail"
	"riser.io/riser/internal/host"
)

// checkACS looks at the switches' ports between each GPU and its nearest NICs. It has nothing to say if there are none.
func checkACS(r host.Reader, gpus, nics []*device.Function) []Check {
	ports := sets.New[string]()
	for _, gpu := range gpus {
		near, _ := nearest(gpu, nics)
		for _, nic := range near {
			if shared := len(rail.SharedBridges(placeOf(gpu), placeOf(nic))); shared > 0 {
				ports.Insert(slices.Concat(gpu.Bridges[shared:], nic.Bridges[shared:])...)
			}
		}
	}
	var redirecting, unread []string
	for _, port := range sets.List(ports) {
		config, _ := r.ReadFile(pci.Path(port, "config")) // A file that cannot be read is too short.
		if on, known := redirects(config); on {
			redirecting = append(redirecting, port)
		} else if !known {
			unread = append(unread, port)
		}
	}
	switch {
	case len(redirecting) > 0:
		return []Check{{Name: "ACS", Result: Slow, Devices: redirecting, Message: "ACS redirects traffic between GPUs and NICs through the processor at " + list(redirecting) +
			". On bare metal, turn ACS off in the firmware, or boot with pci=disable_acs_redir= and those ports, with semicolons between them. " +
			"That joins the devices' IOMMU groups, so where they go to VMs, leave ACS on and enable ATS on the NICs."}}
	case len(unread) > 0:
		return []Check{{Name: "ACS", Result: Unknown, Devices: unread, Message: "The configuration space of " + list(unread) + " cannot be read in full. Run this as root on the node."}}
	case ports.Len() > 0:
		return []Check{{Name: "ACS", Result: OK, Message: "No switch redirects traffic between a GPU and its NIC."}}
	default:
		return nil
	}
}

// redirects reports whether a bridge's Access Control Services keep it from passing traffic straight to its neighbours.
// Linux shows the extended part of a configuration space only to root.
func redirects(config []byte) (on, known bool) {
	const (
		size, firstCapability = 4096, 0x100
		acsID, controlOffset  = 0x000d, 6
		// These are the bits that pci=disable_acs_redir clears.
		requestRedirect, completionRedirect, egressControl = 0x04, 0x08, 0x20
	)
	if len(config) < size {
		return false, false
	}
	// The count of steps ends a list that runs in a circle.
	for at, steps := firstCapability, 0; at >= firstCapability && at+8 <= size && steps < size/8; steps++ {
		header := binary.LittleEndian.Uint32(config[at:])
		switch {
		case header == 0xffffffff:
			return false, false // The bridge does not answer.
		case header&0xffff == acsID:
			return config[at+controlOffset]&(requestRedirect|completionRedirect|egressControl) != 0, true
		}
		at = int(header>>20) &^ 3
	}
	return false, true
}

// checkIOMMU names the devices whose DMA an x86 IOMMU translates. It has nothing to say of any other machine.
func checkIOMMU(r host.Reader, devices []*device.Function) []Check {
	units, _ := host.List(r, "/sys/class/iommu") // A capture may lack the directory.
	if !slices.ContainsFunc(units, func(name string) bool { return strings.HasPrefix(name, "dmar") || strings.HasPrefix(name, "ivhd") }) {
		return nil
	}
	var translated []string
	for _, f := range devices {
		if !f.OnVFIO() && strings.HasPrefix(host.Text(r, pci.Path(f.Address, "iommu_group/type")), "DMA") {
			translated = append(translated, f.Address)
		}
	}
	if len(translated) == 0 {
		return nil
	}
	slices.Sort(translated)
	return []Check{{Name: "IOMMU", Result: Slow, Devices: translated, Message: "The IOMMU translates the addresses of " + list(translated) +
		", which slows or breaks direct transfers between devices. Boot with iommu=pt."}}
}
