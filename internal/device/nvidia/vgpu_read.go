package nvidia

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/device/vfio"
	"riser.io/riser/internal/host"
)

// The vGPU Manager shows all that Riser needs in sysfs, in one of two ways. Older GPUs and kernels
// have mediated devices. On newer ones each VF is given a type, and is then passed through itself.
const (
	vgpuModule     = "/sys/module/nvidia_vgpu_vfio"
	mediatedTypes  = "mdev_supported_types"
	mediatedDir    = "/sys/bus/mdev/devices/"
	creatableTypes = "nvidia/creatable_vgpu_types"
	currentType    = "nvidia/current_vgpu_type"
	// typesPrefix and a GPU's address name a copy of its creatableTypes from when it had no vGPU. The
	// driver names no type that there is no more room for, not even that of the vGPUs which fill it.
	typesPrefix = "/var/run/riser/vgpu-types-"
)

// vgpuCard is one GPU under the vGPU Manager.
type vgpuCard struct {
	address  string
	mediated bool
	// types has the name of each known type, by the driver's ID for it.
	types  map[string]string
	limits map[string]int32
	vgpus  []vgpu
	// room lists, by a type's ID, the functions on which one more can be made.
	room map[string][]string
	// unboundVF is true if one of its VFs has no driver.
	unboundVF bool
}

type vgpu struct {
	// id is a mediated device's UUID, or a VF's address.
	id, typeID string
	group      string
}

var (
	maxInstances = regexp.MustCompile(`max_instance=(\d{1,4})`)
	typeLine     = regexp.MustCompile(`(?m)^\s*(\d+)[ \t]*:(.*)$`)
)

// readVGPUs treats a file that cannot be read as empty.
func readVGPUs(r host.Reader, address string) *vgpuCard {
	c := &vgpuCard{address: address, types: map[string]string{}, limits: map[string]int32{}, room: map[string][]string{}}
	maps.Copy(c.types, parseTypes(host.Text(r, typesPrefix+address)))
	card := device.Function{Address: address}
	_ = pci.Discover(r, &card)
	for _, f := range card.WithParts() {
		c.readMediated(r, f.Address)
		c.readVF(r, f.Address)
		c.unboundVF = c.unboundVF || !r.Exists(pci.Path(f.Address, "driver"))
	}
	return c
}

func (c *vgpuCard) readMediated(r host.Reader, parent string) {
	ids, _ := host.List(r, pci.Path(parent, mediatedTypes))
	for _, id := range ids {
		dir := pci.Path(parent, mediatedTypes+"/"+id+"/")
		if c.mediated = true; c.types[id] == "" {
			c.types[id], _ = host.Attribute(r, dir+"name")
			if match := maxInstances.FindStringSubmatch(host.Text(r, dir+"description")); match != nil {
				limit, _ := strconv.Atoi(match[1])
				c.limits[id] = int32(limit)
			}
		}
		if available, _ := host.Attribute(r, dir+"available_instances"); available != "" && available != "0" {
			c.room[id] = append(c.room[id], parent)
		}
		uuids, _ := host.List(r, dir+"devices")
		for _, uuid := range uuids {
			group, _ := host.LinkName(r, mediatedDir+uuid+"/iommu_group")
			c.vgpus = append(c.vgpus, vgpu{id: uuid, typeID: id, group: group})
		}
	}
}

func (c *vgpuCard) readVF(r host.Reader, vf string) {
	switch id, _ := host.Attribute(r, pci.Path(vf, currentType)); id {
	case "":
	case "0":
		for id, name := range parseTypes(host.Text(r, pci.Path(vf, creatableTypes))) {
			c.types[id], c.room[id] = name, append(c.room[id], vf)
		}
	default:
		group, _ := host.LinkName(r, pci.Path(vf, "iommu_group"))
		c.vgpus, c.types[id] = append(c.vgpus, vgpu{id: vf, typeID: id, group: group}), cmp.Or(c.types[id], id)
	}
}

// parseTypes returns the names by ID, from lines such as "1145 : NVIDIA L40S-1B".
func parseTypes(text string) map[string]string {
	names := map[string]string{}
	for _, match := range typeLine.FindAllStringSubmatch(text, -1) {
		names[match[1]] = strings.TrimSpace(match[2])
	}
	return names
}

func (c *vgpuCard) setting() string {
	var names []string
	for _, v := range c.vgpus {
		names = append(names, c.types[v.typeID])
	}
	return vgpuValue(names)
}

func (c *vgpuCard) describe() *device.GPU {
	details := &v1alpha1.NVIDIAGPU{Mediated: c.mediated}
	for _, id := range slices.Sorted(maps.Keys(c.types)) {
		kind := v1alpha1.VGPUType{Name: c.types[id], Limit: c.limits[id]}
		if full := len(c.room) == 0; full && !slices.ContainsFunc(c.vgpus, func(v vgpu) bool { return v.typeID != id }) {
			kind.Limit = cmp.Or(kind.Limit, int32(len(c.vgpus)))
		}
		details.VGPUTypes = append(details.VGPUTypes, kind)
	}
	gpu := &device.GPU{GPUStatus: v1alpha1.GPUStatus{
		ID: c.address, Divided: true, Settings: map[string]string{string(SettingVGPU): c.setting()}, NVIDIA: details,
	}, OwnsVFs: true}
	for _, v := range c.vgpus {
		node := path.Join(path.Dir(vfio.ContainerNode), v.group)
		gpu.Slices = append(gpu.Slices, &device.GPU{
			GPUStatus: v1alpha1.GPUStatus{ID: v.id, Profile: c.types[v.typeID]},
			Access:    device.Access{Nodes: []string{vfio.ContainerNode, node}, Passthrough: true, Mediated: c.mediated},
			Files:     []string{node},
		})
	}
	return gpu
}

// starting reports whether the vGPU Manager has yet to set a GPU up. It makes and binds the VFs some time after it has loaded.
func (c *vgpuCard) starting() bool {
	incomplete := len(c.room) == 0 || c.unboundVF
	return incomplete && len(c.vgpus) == 0
}

// observeVGPUs is the whole observation of a host that runs the vGPU Manager. It leaves out each GPU that is
// starting, and returns an error if that is all of them.
func observeVGPUs(r host.Reader, gpus []*device.Function) (device.Observation, error) {
	found := device.Observation{GPUs: map[string]*device.GPU{}}
	var starting []string
	for _, f := range gpus {
		if f.Parent != nil || f.Driver != kernelDriver {
			continue
		}
		if card := readVGPUs(r, f.Address); card.starting() {
			starting = append(starting, f.Address)
		} else {
			found.GPUs[f.Address] = card.describe()
		}
	}
	if len(starting) == 0 {
		return found, nil
	}
	found.Driver.Message = "the vGPU Manager has not set up " + strings.Join(starting, ", ") + " yet. If this lasts, run /usr/lib/nvidia/sriov-manage -e ALL on the node"
	if len(found.GPUs) == 0 {
		return found, errors.New(found.Driver.Message)
	}
	return found, nil
}
