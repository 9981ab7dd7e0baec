// Package pci is the family of all PCI functions: their identity, their drivers and their VFs.
package pci

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

// DevicesDir has a link for each PCI function.
const DevicesDir = "/sys/bus/pci/devices"

// Path returns the path of one of a function's attributes.
func Path(address, attribute string) string { return DevicesDir + "/" + address + "/" + attribute }

// Discover reads a function's identity, place and driver. It gives each VF only its address and
// index; the caller puts the VFs that it has read in their place.
func Discover(r host.Reader, f *device.Function) error {
	a := attributes{r: r, address: f.Address}
	class := device.NormalID(a.text("class"))
	f.Class = class[:min(4, len(class))]
	f.Vendor = device.NormalID(a.text("vendor"))
	f.DeviceID = device.NormalID(a.text("device"))
	f.Kind = device.KindOf(f.Class, f.Vendor)
	f.NUMANode = index(a.text("numa_node"))
	f.IOMMUGroup = index(a.link("iommu_group"))
	f.PCIeRoot, f.Bridges = ancestors(r, f.Address)
	f.Driver = a.link("driver")
	if f.Override = a.text("driver_override"); f.Override == noOverride {
		f.Override = ""
	}
	windows := parseWindows(a.text("resource"))
	f.LargestBARMiB = windows.largestBAR()
	if pf := a.link("physfn"); pf != "" {
		f.Parent = &device.Function{Address: pf}
	} else if total := a.number("sriov_totalvfs"); total > 0 || a.link("virtfn0") != "" {
		f.VFs = a.virtualFunctions()
		f.SRIOV = &device.SRIOV{
			TotalVFs:   max(total, len(f.VFs)),
			NumVFs:     len(f.VFs),
			VFDeviceID: fourDigits(a.text("sriov_vf_device")),
			Offset:     a.number("sriov_offset"),
			Stride:     a.number("sriov_stride"),
		}
		f.SRIOV.NoAutoprobe = a.text(autoprobeAttribute) == device.AutoprobeOff
		f.SRIOV.VFLargestBARMiB = windows.largestVFBAR(f.SRIOV.TotalVFs)
	}
	return a.err
}

// attributes reads one function's attributes, and keeps the first error. An absent attribute reads as empty.
type attributes struct {
	r       host.Reader
	address string
	err     error
}

func (a *attributes) note(name string, err error) {
	if err != nil && a.err == nil {
		a.err = fmt.Errorf("reading its %s failed: %w", name, host.Cause(err))
	}
}

func (a *attributes) text(name string) string {
	value, err := host.Attribute(a.r, Path(a.address, name))
	a.note(name, err)
	return value
}

func (a *attributes) link(name string) string {
	value, err := host.LinkName(a.r, Path(a.address, name))
	a.note(name, err)
	return value
}

func (a *attributes) number(name string) int {
	text := a.text(name)
	if text == "" {
		return 0
	}
	n, err := strconv.ParseUint(text, 10, 16)
	a.note(name, errors.Unwrap(err))
	return int(n)
}

// virtualFunctions follows the virtfn links. Reading sriov_numvfs would be shorter, but that
// blocks for as long as a write to it does.
func (a *attributes) virtualFunctions() []*device.Function {
	names, err := host.List(a.r, Path(a.address, "."))
	a.note("directory", err)
	var vfs []*device.Function
	for _, name := range names {
		if suffix, ok := strings.CutPrefix(name, "virtfn"); ok {
			if i := index(suffix); i != nil {
				vfs = append(vfs, &device.Function{Address: a.link(name), Index: int(*i)})
			}
		}
	}
	slices.SortFunc(vfs, func(a, b *device.Function) int { return a.Index - b.Index })
	return vfs
}

// index parses a number from 0 up. Anything else, such as the NUMA node -1, is unknown.
func index(text string) *int32 {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n < 0 {
		return nil
	}
	return new(int32(n))
}

// fourDigits pads sriov_vf_device, which unlike the other IDs has no leading zeros.
func fourDigits(id string) string {
	if id = device.NormalID(id); id == "" {
		return ""
	}
	return strings.Repeat("0", max(0, 4-len(id))) + id
}

// ancestors returns the first pciDDDD:BB in the function's path, as the DRA attribute pcieRoot does, and the bridges after it.
func ancestors(r host.Reader, address string) (root string, bridges []string) {
	target, _ := r.Readlink(DevicesDir + "/" + address) // A capture may hold a directory here.
	for part := range strings.SplitSeq(target, "/") {
		switch {
		case root == "" && strings.HasPrefix(part, "pci") && strings.Contains(part, ":"):
			root = part
		case part != address && device.IsAddress(part):
			bridges = append(bridges, part)
		}
	}
	return root, bridges
}
