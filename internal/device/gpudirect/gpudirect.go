// Package gpudirect judges how well a machine's NICs can reach its GPUs' memory without the processor.
package gpudirect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/rail"
	"riser.io/riser/internal/host"
)

// Report is what `riser inspect` shows. Its JSON is documented.
type Report struct {
	Rails  []Rail  `json:"rails"`
	Checks []Check `json:"checks"`
}

// Rail is some GPUs, and the RDMA NICs that are nearest to them.
type Rail struct {
	GPUs []string `json:"gpus"`
	// Switch is the address of the lowest bridge that all of the rail is below, if there is one.
	Switch   string `json:"switch,omitempty"`
	NICs     []NIC  `json:"nics"`
	Path     Path   `json:"path"`
	PCIeRoot string `json:"pcieRoot,omitempty"`
	NUMANode *int32 `json:"numaNode,omitempty"`
}

// NIC is a port with an RDMA device.
type NIC struct {
	Address    string `json:"address"`
	Interface  string `json:"interface,omitempty"`
	RDMADevice string `json:"rdmaDevice,omitempty"`
}

// Path says what traffic between a rail's GPUs and its NICs must cross.
type Path string

// The paths, the shortest first.
const (
	PathSwitch   Path = "Switch"
	PathPCIeRoot Path = "PCIeRoot"
	PathNUMANode Path = "NUMANode"
	PathSystem   Path = "System"
)

// Check is one thing that can slow GPUDirect.
type Check struct {
	Name   string `json:"name"`
	Result Result `json:"result"`
	// Devices are the addresses that a result other than OK is about.
	Devices []string `json:"devices,omitempty"`
	Message string   `json:"message"`
}

// Result is the outcome of a check.
type Result string

// The results.
const (
	OK      Result = "OK"
	Slow    Result = "Slow"
	Unknown Result = "Unknown"
)

// Inspect returns the report for a machine's devices, or nil if they do not include both a GPU and an RDMA NIC.
// Without a reader, the functions' bridges count as unknown, and so does all that the host's files would tell.
func Inspect(r host.Reader, devices []*device.Function) *Report {
	var gpus, nics []*device.Function
	for _, f := range devices {
		switch {
		case f.Kind == v1alpha1.KindGPU:
			gpus = append(gpus, f)
		case f.Kind == v1alpha1.KindNIC && f.Net.RDMA != nil:
			nics = append(nics, f)
		}
	}
	if len(gpus) == 0 || len(nics) == 0 {
		return nil
	}
	report := &Report{Rails: railsOf(gpus, nics)}
	if r == nil {
		report.Checks = []Check{{Name: "Host", Result: Unknown, Message: "Only the node itself shows its switches, their ACS and its peer memory. Run riser inspect there."}}
		return report
	}
	report.Checks = slices.Concat([]Check{checkPaths(report.Rails)}, checkACS(r, gpus, nics), checkPeerMemory(r, gpus), checkIOMMU(r, slices.Concat(gpus, nics)))
	return report
}

func placeOf(f *device.Function) rail.Place {
	return rail.Place{NUMANode: f.NUMANode, Root: f.PCIeRoot, Bridges: f.Bridges}
}

// nearest returns the NICs that are closest to a GPU.
func nearest(gpu *device.Function, nics []*device.Function) (found []*device.Function, best rail.Closeness) {
	for _, nic := range nics {
		best = max(best, rail.Between(placeOf(gpu), placeOf(nic)))
	}
	return slices.DeleteFunc(slices.Clone(nics), func(nic *device.Function) bool { return rail.Between(placeOf(gpu), placeOf(nic)) < best }), best
}

// railsOf gives each GPU its nearest NICs, and joins the GPUs that reach the same ones by the same way.
func railsOf(gpus, nics []*device.Function) []Rail {
	rails := map[string]Rail{}
	for _, gpu := range gpus {
		near, closeness := nearest(gpu, nics)
		found := Rail{NUMANode: gpu.NUMANode}
		junction := "system"
		if gpu.NUMANode != nil {
			junction = fmt.Sprint("NUMA node ", *gpu.NUMANode)
		}
		switch closeness {
		case rail.Apart:
			found.Path = PathSystem
		case rail.SameNUMANode:
			found.Path = PathNUMANode
		case rail.SameRoot:
			found.Path, found.PCIeRoot = PathPCIeRoot, gpu.PCIeRoot
		default:
			shared := rail.SharedBridges(placeOf(gpu), placeOf(near[0]))
			found.Path, found.PCIeRoot, found.Switch = PathSwitch, gpu.PCIeRoot, shared[len(shared)-1]
		}
		for _, nic := range near {
			described := NIC{Address: nic.Address, RDMADevice: nic.Net.RDMA.Name}
			if len(nic.Net.Interfaces) > 0 {
				described.Interface = nic.Net.Interfaces[0]
			}
			found.NICs = append(found.NICs, described)
		}
		key := cmp.Or(found.Switch, found.PCIeRoot) + " " + junction
		found.GPUs = slices.Concat(rails[key].GPUs, []string{gpu.Address})
		rails[key] = found
	}
	return slices.SortedFunc(maps.Values(rails), func(a, b Rail) int { return cmp.Compare(a.GPUs[0], b.GPUs[0]) })
}

func checkPaths(rails []Rail) Check {
	var far []string
	for _, found := range rails {
		if found.Path != PathSwitch {
			far = append(far, found.GPUs...)
		}
	}
	if len(far) == 0 {
		return Check{Name: "Switches", Result: OK, Message: "Each GPU shares a PCIe switch with an RDMA NIC."}
	}
	slices.Sort(far)
	return Check{Name: "Switches", Result: Slow, Devices: far, Message: "No RDMA NIC shares a PCIe switch with " + list(far) +
		", so that traffic crosses the processor, and NCCL by default copies it through the host's memory. " +
		"Move a NIC below the GPU's switch. In a VM that hides its switches, give NCCL the real topology in NCCL_TOPO_FILE."}
}

// list names the first few addresses, and counts the rest.
func list(addresses []string) string {
	const listed = 3
	if len(addresses) <= listed+1 {
		return strings.Join(addresses, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(addresses[:listed], ", "), len(addresses)-listed)
}
