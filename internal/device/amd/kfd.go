package amd

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

const (
	topologyDir = "/sys/class/kfd/kfd/topology/"
	nodesDir    = topologyDir + "nodes/"
	platformDir = "/sys/devices/platform/"
	sparePrefix = "amdgpu_xcp"
)

// properties are a KFD file's lines of a name and a decimal number.
type properties map[string]uint64

func parseProperties(text string) properties {
	p := properties{}
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) == 2 {
			if value, err := strconv.ParseUint(fields[1], 10, 64); err == nil {
				p[fields[0]] = value
			}
		}
	}
	return p
}

func clamp(n uint64) int32 { return int32(min(n, math.MaxInt32)) }

// node is a GPU, or one partition of it, as KFD lists it.
type node struct {
	// slot is a PCI address without its function. On a partitioned GPU, function is the partition's index.
	slot     string
	function int
	render   string
	hive     uint64
	deviceID string

	computeUnits, simds, xccs, gfxVersion int32
	memoryBytes                           uint64
}

func newNode(p properties) node {
	location := p["location_id"]
	return node{
		slot:         fmt.Sprintf("%04x:%02x:%02x", uint32(p["domain"]), location>>8&0xff, location>>3&0x1f),
		function:     int(location & 7),
		render:       fmt.Sprint("renderD", p["drm_render_minor"]),
		hive:         p["hive_id"],
		deviceID:     fmt.Sprintf("%04x", uint16(p["device_id"])),
		computeUnits: clamp(p["simd_count"] / max(1, p["simd_per_cu"])),
		simds:        clamp(p["simd_count"]),
		xccs:         max(1, clamp(p["num_xcc"])),
		gfxVersion:   clamp(p["gfx_target_version"]),
	}
}

func (n node) address(function int) string { return n.slot + "." + strconv.Itoa(function) }

// spare is a platform device that lends its DRM nodes to a partition other than a GPU's first.
type spare struct {
	id  string
	drm []string
}

// topology is all that is costly to read.
type topology struct {
	// nodes are in order of address and partition.
	nodes []node
	// spares are by render node. They exist whether or not a partition uses them.
	spares map[string]spare
	// err is set if a node could not be read, as happens while KFD rebuilds its tree.
	err error
}

func readTopology(r host.Reader) topology {
	names, err := host.List(r, nodesDir)
	t := topology{err: host.Cause(err), spares: readSpares(r)}
	for _, name := range names {
		text, err := r.ReadFile(nodesDir + name + "/properties")
		t.err = cmp.Or(t.err, host.Cause(err))
		if p := parseProperties(string(text)); p["simd_count"] > 0 && p["drm_render_minor"] > 0 {
			n := newNode(p)
			n.memoryBytes = parseProperties(host.Text(r, nodesDir+name+"/mem_banks/0/properties"))["size_in_bytes"]
			t.nodes = append(t.nodes, n)
		}
	}
	slices.SortStableFunc(t.nodes, func(a, b node) int { return cmp.Or(cmp.Compare(a.slot, b.slot), a.function-b.function) })
	return t
}

func readSpares(r host.Reader) map[string]spare {
	spares := map[string]spare{}
	names, _ := host.List(r, platformDir) // Partitions then go by their render nodes.
	for _, name := range names {
		suffix, ok := strings.CutPrefix(name, sparePrefix)
		number, err := strconv.ParseUint(strings.TrimLeft(suffix, "_."), 10, 16)
		if !ok || err != nil {
			continue
		}
		drm := listDRM(r, platformDir+name+"/drm")
		for _, file := range drm {
			spares[file] = spare{spareID(number), drm}
		}
	}
	return spares
}

// listDRM returns the card and render nodes in a device's drm directory.
func listDRM(r host.Reader, dir string) []string {
	names, _ := host.List(r, dir) // A device that is going away has none.
	return slices.DeleteFunc(names, func(name string) bool {
		stem := strings.TrimRight(name, "0123456789")
		return stem != "card" && stem != "renderD"
	})
}

// completeCapture makes up from KFD for what a capture leaves out: the GPUs' driver links, or all PCI devices.
func completeCapture(r host.Reader, functions []*device.Function) []*device.Function {
	bare := len(functions) == 0
	for _, n := range readTopology(r).nodes {
		i := slices.IndexFunc(functions, func(f *device.Function) bool { return f.Address == n.address(0) })
		switch {
		case i >= 0:
			functions[i].Driver = cmp.Or(functions[i].Driver, driverName)
		case bare:
			functions = append(functions, &device.Function{
				Address: n.address(0), Kind: v1alpha1.KindGPU, Vendor: pciID, DeviceID: n.deviceID, Driver: driverName,
			})
		}
	}
	return functions
}
