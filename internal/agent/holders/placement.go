package holders

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/device/vfio"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/timelimit"
)

var embeddedAddress = regexp.MustCompile(`[0-9a-f]{4,8}:[0-9a-f]{2}:[01][0-9a-f]\.[0-7]`)

// addressesInText returns the functions that a text names by address or by a GPU's UUID.
func (f *Finder) addressesInText(text string) (addresses []string) {
	for _, address := range embeddedAddress.FindAllString(strings.ToLower(text), -1) {
		addresses = append(addresses, device.NormalAddress(address))
	}
	for alias, address := range f.gpus {
		if !path.IsAbs(alias) && strings.Contains(text, alias) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// addressesOfID returns the functions that a device ID names. Google's plugin calls a GPU after its file, and a share of that GPU FILE/vgpu1.
func (f *Finder) addressesOfID(id string) []string {
	name, _, _ := strings.Cut(id, "/")
	if address := f.gpus["/dev/"+name]; address != "" {
		return []string{address}
	}
	return f.addressesInText(id)
}

// addressesOfFile returns the functions behind a device file that belongs to one device alone.
func (f *Finder) addressesOfFile(file string) (addresses []string) {
	switch dir, name := path.Split(file); {
	case f.gpus[file] != "":
		return []string{f.gpus[file]}
	case dir == "/dev/vfio/":
		group := "/sys/kernel/iommu_groups/" + strings.TrimPrefix(name, vfio.NoIOMMUPrefix) + "/devices"
		members, _ := host.List(f.machine, group)
		for _, member := range members {
			// The link of a mediated device leads below its card.
			target, _ := f.machine.Readlink(group + "/" + member)
			if above := embeddedAddress.FindAllString(target, -1); len(above) > 0 {
				addresses = append(addresses, above[len(above)-1])
			}
		}
	case dir == "/dev/dri/":
		return f.addressesWhere(func(address string) bool { return f.machine.Exists(pci.Path(address, "drm/"+name)) })
	}
	return addresses
}

// addressesInResponse returns the functions that a plugin has given to a container.
func (f *Finder) addressesInResponse(response *pluginapi.ContainerAllocateResponse) (addresses []string) {
	for _, spec := range response.GetDevices() {
		addresses = append(addresses, f.addressesOfFile(spec.GetHostPath())...)
	}
	for _, cdi := range response.GetCdiDevices() {
		_, name, _ := strings.Cut(cdi.GetName(), "=")
		addresses = append(addresses, f.addressesInText(name)...)
	}
	for name, value := range response.GetEnvs() {
		if strings.HasPrefix(name, "PCI") && !strings.HasSuffix(name, "_INFO") {
			addresses = append(addresses, f.addressesInText(value)...)
		}
	}
	for _, vendor := range f.vendors {
		for _, list := range gpuLists(vendor.Traits().Software, response) {
			addresses = append(addresses, f.listedGPUs(vendor, list)...)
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
func (f *Finder) listedGPUs(vendor device.Vendor, list string) []string {
	all, addresses := slices.Compact(slices.Sorted(maps.Values(f.gpusByVendor[vendor.Name()]))), f.addressesInText(list)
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

// areIOMMUGroups reports whether a plugin's IDs are IOMMU groups on VFIO, as KubeVirt's are, and not mere numbers.
func (f *Finder) areIOMMUGroups(ids []string) bool {
	return !slices.ContainsFunc(ids, func(id string) bool {
		_, err := strconv.Atoi(id)
		return err != nil || !f.machine.Exists("/dev/vfio/"+id)
	})
}

// candidates returns the functions that a plugin could mean by an ID that says nothing: those like the functions
// that the plugin is known to serve or, if there are none, the GPUs that its resource is named for.
func (f *Finder) candidates(resource string, served []string) []string {
	if len(served) > 0 {
		models := map[string]bool{}
		for _, address := range served {
			models[f.modelOf(address)] = true
		}
		return f.addressesWhere(func(address string) bool { return models[f.modelOf(address)] })
	}
	i := slices.IndexFunc(f.vendors, func(vendor device.Vendor) bool {
		names := vendor.Traits().Software.Resources
		return names != nil && names.MatchString(resource)
	})
	if i < 0 {
		return nil
	}
	return f.addressesWhere(func(address string) bool {
		class := f.attribute(address, "class")
		isGPU := strings.HasPrefix(class, "0x03") || strings.HasPrefix(class, "0x12") // A display controller, or an accelerator.
		return isGPU && f.attribute(address, "vendor") == "0x"+f.vendors[i].Traits().PCIID
	})
}

func (f *Finder) modelOf(address string) string {
	driver, _ := host.LinkName(f.machine, pci.Path(address, "driver"))
	return f.attribute(address, "vendor") + f.attribute(address, "device") + driver
}

func (f *Finder) attribute(address, name string) string {
	return host.Text(f.machine, pci.Path(address, name)) // Discovery reports a function that cannot be read.
}

func (f *Finder) addressesWhere(keep func(address string) bool) []string {
	addresses, _ := host.List(f.machine, pci.DevicesDir)
	return slices.DeleteFunc(addresses, func(address string) bool { return !keep(address) })
}

// aliases gives the PCI address behind a GPU's UUID or device file.
type aliases map[string]string

// renewAliases reads the names by which other plugins hand out GPUs, which is needed even while no
// session has a driver open. A vendor's last answer stands while its driver is stuck.
func (f *Finder) renewAliases() {
	f.gpus = aliases{}
	for _, vendor := range f.vendors {
		software := vendor.Traits().Software
		if software.Aliases == nil {
			continue
		}
		answer, err := timelimit.Call(f.readLimit, software.GPUDir, func() (aliases, error) {
			addresses, _ := host.List(f.machine, software.GPUDir)
			found := aliases{}
			for _, address := range addresses {
				for _, alias := range software.Aliases(f.machine, address) {
					found[alias] = address
				}
			}
			return found, nil
		})
		if err == nil {
			f.gpusByVendor[vendor.Name()] = answer
		}
		maps.Copy(f.gpus, f.gpusByVendor[vendor.Name()])
	}
}

// of returns id itself if it is no alias. A shared GPU's replicas are called <uuid>::<n>.
func (a aliases) of(id string) string {
	uuid, _, _ := strings.Cut(id, "::")
	return cmp.Or(a[uuid], id)
}
