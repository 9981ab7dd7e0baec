package holders

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

var embeddedAddress = regexp.MustCompile(`[0-9a-f]{4,8}:[0-9a-f]{2}:[01][0-9a-f]\.[0-7]`)

// placer tells which PCI functions another plugin means, by its IDs or by what it gives a container.
type placer struct{ *Finder }

// text returns the functions that a text names by address or by a GPU's UUID.
func (p placer) text(text string) (addresses []string) {
	for _, address := range embeddedAddress.FindAllString(strings.ToLower(text), -1) {
		addresses = append(addresses, device.NormalAddress(address))
	}
	for alias, address := range p.gpus {
		if !path.IsAbs(alias) && strings.Contains(text, alias) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// id returns the functions that a device ID names. Google's plugin calls a GPU after its file, and a share of that GPU FILE/vgpu1.
func (p placer) id(id string) []string {
	name, _, _ := strings.Cut(id, "/")
	if address := p.gpus["/dev/"+name]; address != "" {
		return []string{address}
	}
	return p.text(id)
}

// file returns the functions behind a device file that belongs to one device alone.
func (p placer) file(file string) (addresses []string) {
	switch dir, name := path.Split(file); {
	case p.gpus[file] != "":
		return []string{p.gpus[file]}
	case dir == "/dev/vfio/":
		group := "/sys/kernel/iommu_groups/" + name + "/devices"
		members, _ := host.List(p.machine, group)
		for _, member := range members {
			// The link of a mediated device leads below its card.
			target, _ := p.machine.Readlink(group + "/" + member)
			if above := embeddedAddress.FindAllString(target, -1); len(above) > 0 {
				addresses = append(addresses, above[len(above)-1])
			}
		}
	case dir == "/dev/dri/":
		return p.functions(func(address string) bool { return p.machine.Exists(pci.Path(address, "drm/"+name)) })
	}
	return addresses
}

// response returns the functions that a plugin has given to a container.
func (p placer) response(response *pluginapi.ContainerAllocateResponse) (addresses []string) {
	for _, spec := range response.GetDevices() {
		addresses = append(addresses, p.file(spec.GetHostPath())...)
	}
	for _, cdi := range response.GetCdiDevices() {
		_, name, _ := strings.Cut(cdi.GetName(), "=")
		addresses = append(addresses, p.text(name)...)
	}
	for name, value := range response.GetEnvs() {
		if strings.HasPrefix(name, "PCI") && !strings.HasSuffix(name, "_INFO") {
			addresses = append(addresses, p.text(value)...)
		}
	}
	for _, vendor := range p.vendors {
		for _, list := range gpuLists(vendor.Traits().Software, response) {
			addresses = append(addresses, p.listedGPUs(vendor, list)...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(addresses)))
}

// gpuLists returns the lists of GPUs that a response has for a vendor's container runtime.
func gpuLists(software device.Software, response *pluginapi.ContainerAllocateResponse) []string {
	lists := []string{response.GetEnvs()[software.ListVariable]}
	for _, mount := range response.GetMounts() {
		if list, ok := strings.CutPrefix(mount.GetContainerPath(), software.ListMountDir); ok && software.ListMountDir != "" {
			lists = append(lists, list)
		}
	}
	for _, cdi := range response.GetCdiDevices() {
		if kind, list, _ := strings.Cut(cdi.GetName(), "="); software.ListCDIKind != "" && strings.HasSuffix(kind, software.ListCDIKind) {
			lists = append(lists, list)
		}
	}
	return lists
}

// listedGPUs reads a list of a vendor's GPUs: UUIDs, indexes in the order of the addresses, or "all".
func (p placer) listedGPUs(vendor device.Vendor, list string) []string {
	all, addresses := slices.Compact(slices.Sorted(maps.Values(p.gpusByVendor[vendor.Name()]))), p.text(list)
	for entry := range strings.SplitSeq(list, ",") {
		gpu, _, _ := strings.Cut(entry, ":") // A slice's index follows.
		if index, err := strconv.Atoi(gpu); err == nil && index >= 0 && index < len(all) {
			addresses = append(addresses, all[index])
		} else if entry == "all" {
			return all
		}
	}
	return addresses
}

// groups reports whether a plugin's IDs are IOMMU groups on VFIO, as KubeVirt's are, and not mere numbers.
func (p placer) groups(ids []string) bool {
	return !slices.ContainsFunc(ids, func(id string) bool {
		_, err := strconv.Atoi(id)
		return err != nil || !p.machine.Exists("/dev/vfio/"+id)
	})
}

// suspects returns the functions that a plugin could mean by an ID that says nothing: those like the functions
// that the plugin is known to serve or, if there are none, the GPUs that its resource is named for.
func (p placer) suspects(resource string, served []string) []string {
	if len(served) > 0 {
		models := map[string]bool{}
		for _, address := range served {
			models[p.model(address)] = true
		}
		return p.functions(func(address string) bool { return models[p.model(address)] })
	}
	i := slices.IndexFunc(p.vendors, func(vendor device.Vendor) bool {
		names := vendor.Traits().Software.Resources
		return names != nil && names.MatchString(resource)
	})
	if i < 0 {
		return nil
	}
	return p.functions(func(address string) bool {
		class := p.attribute(address, "class")
		isGPU := strings.HasPrefix(class, "0x03") || strings.HasPrefix(class, "0x12") // A display controller, or an accelerator.
		return isGPU && p.attribute(address, "vendor") == "0x"+p.vendors[i].Traits().PCIID
	})
}

func (p placer) model(address string) string {
	driver, _ := host.LinkName(p.machine, pci.Path(address, "driver"))
	return p.attribute(address, "vendor") + p.attribute(address, "device") + driver
}

func (p placer) attribute(address, name string) string {
	value, _ := host.Attribute(p.machine, pci.Path(address, name)) // Discovery reports a function that cannot be read.
	return value
}

func (p placer) functions(keep func(address string) bool) []string {
	addresses, _ := host.List(p.machine, pci.DevicesDir)
	return slices.DeleteFunc(addresses, func(address string) bool { return !keep(address) })
}
