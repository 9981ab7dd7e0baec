package device

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
)

const vendorAMD = "1002"

// KindOf judges a function by its PCI class and maker.
func KindOf(class, vendor string) v1alpha1.DeviceKind {
	switch base := class[:min(2, len(class))]; {
	case base == "02":
		return v1alpha1.KindNIC
	case base == "03" && !slices.Contains(consoleVendors, vendor), base == "12" && vendor == vendorAMD:
		return v1alpha1.KindGPU
	case base == "12":
		return v1alpha1.KindAccelerator
	default:
		return v1alpha1.KindOther
	}
}

// consoleVendors are those whose display controllers are management or virtual consoles.
var consoleVendors = []string{
	"102b", // Matrox
	"1a03", // ASPEED
	"18ca", // XGI
	"126f", // Silicon Motion
	"19e5", // Huawei iBMC
	"1013", // Cirrus Logic
	"1234", // QEMU
	"1af4", // virtio
	"1b36", // QXL
	"15ad", // VMware
	"1414", // Hyper-V
	"80ee", // VirtualBox
	"1ab8", // Parallels
	"1d0f", // Amazon
	"1ae0", // Google
}

// NormalID returns a vendor or device ID as lower-case hex digits without a prefix.
func NormalID(id string) string { return strings.TrimPrefix(strings.ToLower(id), "0x") }

// NormalVendor is NormalID, and also knows the best-known vendors by name.
func NormalVendor(vendor string) string {
	byName := map[string]string{"nvidia": "10de", "amd": vendorAMD, "intel": "8086", "mellanox": "15b3", "broadcom": "14e4"}
	return cmp.Or(byName[NormalID(vendor)], NormalID(vendor))
}

var addressPattern = regexp.MustCompile(`^[0-9a-f]{4,8}:[0-9a-f]{2}:[01][0-9a-f]\.[0-7]$`)

// IsAddress reports whether s is a PCI address as the kernel writes it.
func IsAddress(s string) bool { return addressPattern.MatchString(s) }

// NormalAddress returns a PCI address as the kernel writes it. It takes either case, a missing
// domain, and the eight-digit domain that nvidia-smi prints.
func NormalAddress(address string) string {
	address = strings.ToLower(address)
	if strings.Count(address, ":") == 1 {
		return "0000:" + address
	}
	for strings.Index(address, ":") > 4 && address[0] == '0' {
		address = address[1:]
	}
	return address
}

// PredictVF returns what the function's VF with that index will be, as far as that is known
// before it exists.
func (f *Function) PredictVF(index int) *Function {
	vf := &Function{
		Kind: f.Kind, Class: f.Class, Vendor: f.Vendor,
		NUMANode: f.NUMANode, PCIeRoot: f.PCIeRoot, Bridges: f.Bridges,
		Parent: f, Index: index, Predicted: true,
		Net: Net{LinkType: f.Net.LinkType},
	}
	if f.Net.RDMA != nil {
		vf.Net.RDMA = &RDMA{}
	}
	if f.SRIOV == nil {
		return vf
	}
	vf.DeviceID, vf.Product, vf.LargestBARMiB = f.SRIOV.VFDeviceID, f.SRIOV.VFProduct, f.SRIOV.VFLargestBARMiB

	var domain, bus, slot, function int
	if _, err := fmt.Sscanf(f.Address, "%x:%x:%x.%x", &domain, &bus, &slot, &function); err == nil && f.SRIOV.Offset > 0 {
		id := (bus<<8 | slot<<3 | function) + f.SRIOV.Offset + index*f.SRIOV.Stride
		vf.Address = fmt.Sprintf("%04x:%02x:%02x.%x", domain, id>>8, id>>3&0x1f, id&7)
	}
	return vf
}

// VFsFollowInterface reports whether setting a port's interface down cuts its VFs off. An IPoIB interface is only one
// user of its port, and i40e and ice leave the port's link up by default.
func (f *Function) VFsFollowInterface() bool {
	return f.Net.LinkType != v1alpha1.LinkInfiniBand && f.Driver != "i40e" && f.Driver != "ice"
}

// DPDKUsesKernelDriver reports whether DPDK drives a NIC through its kernel driver, and so finds none that is on VFIO.
func (f *Function) DPDKUsesKernelDriver() bool {
	return f.Kind == v1alpha1.KindNIC && f.Vendor == NormalVendor("mellanox")
}

// Fingerprint tells a card from another of its model, or is empty while nothing shows that could.
// The journal stores it.
func (f *Function) Fingerprint() string {
	const ethernetLength, guidLength, locallyAdministered = 6, 8, 0x02
	address := f.Net.PermanentAddress
	switch {
	case f.GPU != nil && f.GPU.ID != "" && f.GPU.ID != f.Address && !f.IsSlice():
		return f.GPU.ID
	case len(f.Net.Interfaces) != 1 || f.InOtherNetns || f.ReadError != "":
		return ""
	case f.Net.LinkType == v1alpha1.LinkInfiniBand && len(address) > guidLength:
		return address[len(address)-guidLength:].String() // The rest changes with each boot.
	// A port without an address of its own shows an address that its driver or an admin made up.
	case len(address) == ethernetLength && address[0]&locallyAdministered == 0 && f.Net.MAC == "":
		return address.String()
	default:
		return ""
	}
}
