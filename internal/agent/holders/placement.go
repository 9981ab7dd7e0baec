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

var (
	embeddedAddress = regexp.MustCompile(`[0-9a-f]{4,8}:[0-9a-f]{2}:[01][0-9a-f]\.[0-7]`)
	embeddedUUID    = regexp.MustCompile(`GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	// gpuResource matches the names under which the vendors' own plugins, and those that stand in for them, offer GPUs.
	gpuResource = regexp.MustCompile(`^(nvidia|amd)\.com/(v?gpu|mig-|[sdtqc]px_)`)
)

// placer tells which PCI functions another plugin means, by its IDs or by what it gives a container.
type placer struct {
	host host.Reader
	gpus aliases
}

// text returns the functions that a text names by address or by a GPU's UUID.
func (p placer) text(text string) (addresses []string) {
	for _, address := range embeddedAddress.FindAllString(strings.ToLower(text), -1) {
		addresses = append(addresses, device.NormalAddress(address))
	}
	for _, uuid := range embeddedUUID.FindAllString(text, -1) {
		if address := p.gpus[uuid]; address != "" {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// id returns the functions that a device ID names. Google's plugin calls a GPU after its file, and a share of it nvidia0/vgpu1.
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
		members, _ := host.List(p.host, group)
		for _, member := range members {
			// The link of a mediated device leads below its card.
			target, _ := p.host.Readlink(group + "/" + member)
			if above := embeddedAddress.FindAllString(target, -1); len(above) > 0 {
				addresses = append(addresses, above[len(above)-1])
			}
		}
	case dir == "/dev/dri/":
		return p.functions(func(address string) bool { return p.host.Exists(pci.Path(address, "drm/"+name)) })
	}
	return addresses
}

// response returns the functions that a plugin has given to a container.
func (p placer) response(response *pluginapi.ContainerAllocateResponse) (addresses []string) {
	for _, spec := range response.GetDevices() {
		addresses = append(addresses, p.file(spec.GetHostPath())...)
	}
	for _, mount := range response.GetMounts() {
		if gpu, isGPU := strings.CutPrefix(mount.GetContainerPath(), "/var/run/nvidia-container-devices/"); isGPU {
			addresses = append(addresses, p.nvidiaGPUs(gpu)...)
		}
	}
	for _, cdi := range response.GetCdiDevices() {
		if kind, name, _ := strings.Cut(cdi.GetName(), "="); strings.HasSuffix(kind, "nvidia.com/gpu") {
			addresses = append(addresses, p.nvidiaGPUs(name)...)
		} else {
			addresses = append(addresses, p.text(name)...)
		}
	}
	for name, value := range response.GetEnvs() {
		if name == "NVIDIA_VISIBLE_DEVICES" {
			addresses = append(addresses, p.nvidiaGPUs(value)...)
		} else if strings.HasPrefix(name, "PCI") && !strings.HasSuffix(name, "_INFO") {
			addresses = append(addresses, p.text(value)...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(addresses)))
}

// nvidiaGPUs reads a list as NVIDIA's runtime does: UUIDs, indexes in the order of the addresses, or "all".
func (p placer) nvidiaGPUs(list string) []string {
	all, addresses := slices.Compact(slices.Sorted(maps.Values(p.gpus))), p.text(list)
	for entry := range strings.SplitSeq(list, ",") {
		gpu, _, _ := strings.Cut(entry, ":") // A MIG slice's index follows.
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
		return err != nil || !p.host.Exists("/dev/vfio/"+id)
	})
}

// suspects returns the functions that a plugin could mean by an ID that says nothing: those like the ones
// that it is known to serve or, if there are none, the GPUs that its resource is named for.
func (p placer) suspects(resource string, served []string) []string {
	if len(served) > 0 {
		models := map[string]bool{}
		for _, address := range served {
			models[p.model(address)] = true
		}
		return p.functions(func(address string) bool { return models[p.model(address)] })
	}
	name := gpuResource.FindStringSubmatch(resource)
	if name == nil {
		return nil
	}
	return p.functions(func(address string) bool {
		class := p.attribute(address, "class")
		isGPU := strings.HasPrefix(class, "0x03") || strings.HasPrefix(class, "0x12") // A display controller, or an accelerator.
		return isGPU && p.attribute(address, "vendor") == "0x"+device.NormalVendor(name[1])
	})
}

func (p placer) model(address string) string {
	driver, _ := host.LinkName(p.host, pci.Path(address, "driver"))
	return p.attribute(address, "vendor") + p.attribute(address, "device") + driver
}

func (p placer) attribute(address, name string) string {
	value, _ := host.Attribute(p.host, pci.Path(address, name)) // Discovery reports a function that cannot be read.
	return value
}

func (p placer) functions(keep func(address string) bool) []string {
	addresses, _ := host.List(p.host, pci.DevicesDir)
	return slices.DeleteFunc(addresses, func(address string) bool { return !keep(address) })
}
