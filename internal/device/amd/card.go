package amd

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

const (
	computeAttribute = "current_compute_partition"
	memoryAttribute  = "current_memory_partition"

	// maxXCCs bounds what a capture can claim.
	maxXCCs = 64
)

// card is a PCI function on amdgpu.
type card struct {
	address, name, serial string
	drm                   []string
	memoryBytes           uint64
	// modes are empty where it cannot be partitioned.
	modes
	computeModes, memoryModes []string
	// err is why its modes could not be read. During a reset that is EPERM.
	err error

	nodes []node
	// metrics are read only by a scan and a check.
	metrics metrics
}

func readCard(r host.Reader, address string) *card {
	c := &card{address: address, drm: listDRM(r, pci.Path(address, "drm"))}
	// Some GPUs have these files and refuse to read them.
	optional := func(name string) string { return host.Text(r, pci.Path(address, name)) }
	c.name = strings.ToValidUTF8(optional("product_name"), "")
	c.serial = strings.ToValidUTF8(optional("serial_number"), "")
	c.memoryBytes, _ = strconv.ParseUint(optional("mem_info_vram_total"), 10, 64)
	if c.modes, c.err = readModes(r, address); c.compute != "" {
		list := func(name string) []string { return strings.Fields(strings.ReplaceAll(optional(name), ",", " ")) }
		c.computeModes, c.memoryModes = list("available_compute_partition"), list("available_memory_partition")
	}
	return c
}

// readCardsWithNodes reads some cards and KFD's topology afresh. The error is the topology's.
func readCardsWithNodes(r host.Reader, addresses []string) (cards []*card, err error) {
	for _, address := range addresses {
		cards = append(cards, readCard(r, address))
	}
	t := readTopology(r)
	assignNodes(t.nodes, cards)
	return cards, t.err
}

// readBoundCards reads all the cards that are on amdgpu afresh, with their nodes.
func readBoundCards(r host.Reader) ([]*card, error) {
	bound, err := boundAddresses(r)
	if err != nil {
		return nil, err
	}
	cards, err := readCardsWithNodes(r, bound)
	if err != nil {
		return nil, fmt.Errorf("reading KFD's topology: %w", err)
	}
	return cards, nil
}

func findCard(cards []*card, address string) *card {
	if i := slices.IndexFunc(cards, func(c *card) bool { return c.address == address }); i >= 0 {
		return cards[i]
	}
	return nil
}

// boundAddresses lists the functions that are on amdgpu.
func boundAddresses(r host.Reader) ([]string, error) {
	names, err := host.List(r, driverDir)
	if err != nil {
		return nil, fmt.Errorf("listing amdgpu's devices: %w", host.Cause(err))
	}
	return slices.DeleteFunc(names, func(name string) bool { return !device.IsAddress(name) }), nil
}

func readModes(r host.Reader, address string) (modes, error) {
	compute, computeErr := host.Attribute(r, pci.Path(address, computeAttribute))
	memory, memoryErr := host.Attribute(r, pci.Path(address, memoryAttribute))
	// A driver that cannot tell says UNKNOWN.
	if !slices.Contains(computeModes(), compute) {
		compute = ""
	}
	if !strings.HasPrefix(memory, "NPS") {
		memory = ""
	}
	return modes{compute, memory}, host.Cause(cmp.Or(computeErr, memoryErr))
}

// assignNodes gives each card its nodes. A node's function number is its card's only if that is whole.
func assignNodes(nodes []node, cards []*card) {
	owners := map[string]*card{}
	for _, c := range cards {
		owners[c.address] = c
		for _, name := range c.drm {
			owners[name] = c
		}
	}
	for _, n := range nodes {
		if c := cmp.Or(owners[n.render], owners[n.address(n.function)], owners[n.address(0)]); c != nil {
			c.nodes = append(c.nodes, n)
		}
	}
}

// profile returns the card's compute mode, which for a capture of KFD alone follows from its nodes.
func (c *card) profile() string {
	switch {
	case c.compute != "":
		return c.compute
	case len(c.nodes) > 1 && c.nodes[0].xccs == 1:
		return cpx
	default:
		return computeModes()[min(len(c.nodes), len(computeModes()))-1]
	}
}

// wantedNodes returns how many nodes the card should have. Nothing states that for CPX, but like
// cards have as many dies, and dies come in pairs.
func (c *card) wantedNodes(cards []*card) int {
	if c.profile() != cpx {
		return max(len(c.nodes), partitions(c.profile(), 0))
	}
	dies := 0
	for _, other := range cards {
		if len(other.nodes) > 0 && other.nodes[0].deviceID == c.nodes[0].deviceID {
			dies = max(dies, len(other.nodes)*int(min(other.nodes[0].xccs, maxXCCs)))
		}
	}
	return min(dies+dies%2, maxXCCs)
}

// describe returns the card as a GPU that should have so many nodes, and has at least one.
func (c *card) describe(wanted int, spares map[string]spare) *device.GPU {
	first := c.nodes[0]
	total := func(each int32) int32 { return clamp(uint64(each) * uint64(wanted)) }
	gpu := &device.GPU{GPUStatus: v1alpha1.GPUStatus{
		ID: c.address, Name: c.name, Serial: c.serial, Divided: c.profile() != spx,
		MemoryMiB: cmp.Or(clamp(c.memoryBytes>>20), total(clamp(first.memoryBytes>>20))),
		AMD: &v1alpha1.AMDGPU{
			ComputeUnits: total(first.computeUnits), SIMDs: total(first.simds), XCCs: min(total(first.xccs), maxXCCs),
			GFXVersion: first.gfxVersion, ComputeModes: c.computeModes, MemoryModes: c.memoryModes,
		},
	}}
	if first.hive != 0 {
		gpu.Fabric = fmt.Sprintf("xgmi-%016x", first.hive)
	}
	if c.compute != "" {
		gpu.Settings = map[string]string{string(SettingCompute): c.compute}
		if c.memory != "" {
			gpu.Settings[string(SettingMemory)] = c.memory
		}
	}
	if !gpu.Divided {
		giveAccess(gpu, first, c.drm)
		return gpu
	}
	for _, n := range c.nodes {
		slice := c.describePartition(n, spares)
		slice.Fabric = gpu.Fabric
		gpu.Slices, gpu.Files = append(gpu.Slices, slice), append(gpu.Files, slice.Files...)
	}
	return gpu
}

func (c *card) describePartition(n node, spares map[string]spare) *device.GPU {
	source, ok := spares[n.render]
	switch {
	case slices.Contains(c.drm, n.render), !ok && n.address(n.function) == c.address:
		source = spare{c.address, c.drm}
	case !ok:
		source = spare{id: n.render}
	}
	slice := &device.GPU{GPUStatus: v1alpha1.GPUStatus{
		ID: source.id, Profile: c.profile(), MemoryMiB: clamp(n.memoryBytes >> 20),
		AMD: &v1alpha1.AMDGPU{ComputeUnits: n.computeUnits, SIMDs: n.simds},
	}}
	giveAccess(slice, n, source.drm)
	return slice
}

// giveAccess sets the device files. KFD's is shared by all GPUs, so its openers hold none in particular.
func giveAccess(gpu *device.GPU, n node, drm []string) {
	gpu.Files = []string{"/dev/dri/" + n.render}
	for _, name := range drm {
		if strings.HasPrefix(name, "card") {
			gpu.Files = append(gpu.Files, "/dev/dri/"+name)
		}
	}
	gpu.Access.Nodes = append([]string{kfdFile}, gpu.Files...)
}
