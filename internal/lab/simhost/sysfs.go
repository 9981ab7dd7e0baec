package simhost

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// render returns the machine's sys/, proc/ and dev/.
func (k *kernel) render() tree {
	t := tree{}
	for _, dir := range []string{"dev", "sys/block", "sys/bus/pci/devices", "sys/bus/pci/drivers", "sys/class/iommu", "sys/kernel/iommu_groups", "sys/module"} {
		t.dir(dir)
	}
	t.file("sys/bus/pci/drivers_probe", "")
	renderLink(t, "sys/devices/virtual/net/lo", 772, &link{mtu: 65536, up: true})
	k.renderModules(t)
	functions := k.sortedFunctions()
	for _, f := range functions {
		k.renderFunction(t, f)
		k.renderPCIe(t, f)
		renderSRIOV(t, f)
		renderInterface(t, f)
		k.renderClasses(t, f)
		k.renderVGPUs(t, f)
	}
	k.renderAMD(t, functions)
	if k.modules[gimDriver] {
		t.attribute("sys/module/gim/version", k.gimVersion)
	}
	k.renderDisks(t, functions)
	k.renderProc(t, functions)
	k.renderNVIDIA(t)
	k.renderSandboxes(t)
	return t
}

func (k *kernel) sortedFunctions() []*function {
	return slices.SortedFunc(maps.Values(k.functions), func(a, b *function) int { return cmp.Compare(a.Address, b.Address) })
}

func (k *kernel) renderModules(t tree) {
	for module := range k.modules {
		t.attribute("sys/module/"+module+"/initstate", "live")
	}
	for driver := range k.drivers {
		dir := "sys/bus/pci/drivers/" + driver
		t.file(dir+"/bind", "")
		t.file(dir+"/unbind", "")
		t.link(dir+"/module", "sys/module/"+moduleName(driver))
	}
	if k.modules["vfio"] {
		t.device("dev/vfio/vfio")
		t.attribute("sys/module/vfio/parameters/enable_unsafe_noiommu_mode", map[bool]string{false: "N", true: "Y"}[k.hardware.UnsafeNoIOMMU])
	}
	// These two are made at boot, and opening one loads its module.
	for module, file := range map[string]string{"tun": "dev/net/tun", "vhost_net": "dev/vhost-net"} {
		if k.hardware.installed(module) {
			t.device(file)
		}
	}
	if k.iommu {
		t.dir("sys/devices/virtual/iommu/dmar0")
		t.link("sys/class/iommu/dmar0", "sys/devices/virtual/iommu/dmar0")
	}
}

func (k *kernel) renderFunction(t tree, f *function) {
	onVFIO := f.bound == vfioDriver || f.leavingVFIO
	enabled := f.bound != ""
	if onVFIO {
		enabled = k.groupHolder(f.group) != nil
		t.device(f.groupFile())
	}
	t.link("sys/bus/pci/devices/"+f.Address, f.path)
	t.link(f.path+"/subsystem", "sys/bus/pci")
	t.attribute(f.path+"/class", "0x"+f.Class)
	t.attribute(f.path+"/vendor", "0x"+f.Vendor)
	t.attribute(f.path+"/device", "0x"+f.ID)
	t.attribute(f.path+"/numa_node", f.NUMANode)
	t.attribute(f.path+"/enable", bit(enabled))
	t.attribute(f.path+"/driver_override", cmp.Or(f.override, "(null)"))
	t.file(f.path+"/reset", "")
	if f.isBridge() && f.Parent != "" {
		t.file(f.path+"/config", f.ACS.configSpace())
	}
	if f.VPD != "" {
		t.file(f.path+"/vpd", f.VPD)
	}
	t.file(f.path+"/resource", f.resources())
	if f.bound != "" {
		t.link(f.path+"/driver", "sys/bus/pci/drivers/"+f.bound)
		t.link("sys/bus/pci/drivers/"+f.bound+"/"+f.Address, f.path)
	}
	if f.group >= 0 {
		group := fmt.Sprint("sys/kernel/iommu_groups/", f.group)
		t.link(f.path+"/iommu_group", group)
		t.link(group+"/devices/"+f.Address, f.path)
		if f.madeUpGroup {
			t.attribute(group+"/name", "vfio-noiommu")
		}
	}
}

// resources lists the function's six BARs, its ROM, and the six windows that its VFs share.
func (f *function) resources() string {
	const base, prefetchable64 = 1 << 44, 0x14220c
	sizes := [13]int{0: f.BARMiB}
	if f.SRIOV != nil {
		sizes[7] = f.SRIOV.BARMiB * f.SRIOV.TotalVFs
	}
	var text strings.Builder
	for _, size := range sizes {
		var start, end, flags int
		if size > 0 {
			start, end, flags = base, base+size<<20-1, prefetchable64
		}
		fmt.Fprintf(&text, "0x%016x 0x%016x 0x%016x\n", start, end, flags)
	}
	return text.String()
}

func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}

func renderSRIOV(t tree, f *function) {
	if f.pf != nil {
		t.link(f.path+"/physfn", f.pf.path)
		t.link(fmt.Sprint(f.pf.path, "/virtfn", slices.Index(f.pf.vfs, f)), f.path)
	}
	if f.SRIOV != nil {
		t.attribute(f.path+"/sriov_totalvfs", f.SRIOV.TotalVFs)
		t.attribute(f.path+"/sriov_numvfs", len(f.vfs))
		t.attribute(f.path+"/sriov_offset", f.SRIOV.Offset)
		t.attribute(f.path+"/sriov_stride", f.SRIOV.Stride)
		t.attribute(f.path+"/sriov_vf_device", strings.TrimLeft(f.SRIOV.ID, "0"))
		t.attribute(f.path+"/sriov_drivers_autoprobe", bit(f.autoprobe))
	}
}

// classParent returns the directory that holds the function's interfaces and disks. Virtio puts a device of its own between.
func (f *function) classParent() string {
	if n, ok := f.minors["virtio"]; ok {
		return fmt.Sprint(f.path, "/virtio", n)
	}
	return f.path
}

func renderInterface(t tree, f *function) {
	const ethernet, infiniBand = 1, 32
	if f.link == nil {
		return
	}
	t.dir(f.classParent() + "/net")
	if !f.visible() {
		return
	}
	dir, linkType := f.classParent()+"/net/"+f.Interface.Name, ethernet
	if f.Interface.InfiniBand {
		linkType = infiniBand
	}
	renderLink(t, dir, linkType, f.link)
	if f.Interface.InfiniBand {
		t.attribute(dir+"/mode", "datagram")
	}
	t.link(dir+"/device", f.classParent())
	uppers := f.link.uppers
	if f.link.master != "" {
		t.link(dir+"/master", "sys/devices/virtual/net/"+f.link.master)
		uppers = append(slices.Clip(uppers), f.link.master)
	}
	for _, name := range uppers {
		upper := "sys/devices/virtual/net/" + name
		renderLink(t, upper, linkType, &link{mtu: 1500, up: true})
		t.link(dir+"/upper_"+name, upper)
		t.link(upper+"/lower_"+f.Interface.Name, dir)
	}
}

func renderLink(t tree, dir string, linkType int, l *link) {
	flags, state := "0x1002", "down"
	if l.up {
		flags = "0x1003"
	}
	if l.up && !l.noCarrier {
		state = "up"
	}
	t.link("sys/class/net/"+path.Base(dir), dir)
	t.attribute(dir+"/type", linkType)
	t.attribute(dir+"/mtu", l.mtu)
	t.attribute(dir+"/flags", flags)
	t.attribute(dir+"/operstate", state)
	t.attribute(dir+"/carrier_down_count", l.carrierLosses)
	const permanent, set = 0, 3 // NET_ADDR_* in linux/netdevice.h
	t.attribute(dir+"/addr_assign_type", map[bool]int{false: permanent, true: set}[l.addressSet])
	if l.address != "" {
		t.attribute(dir+"/address", l.address)
	}
}

// renderClasses adds the function's RDMA, display and sound devices.
func (k *kernel) renderClasses(t tree, f *function) {
	hidden := k.hardware.ExclusiveRDMA && f.rdmaHolder() != nil
	add := func(class, dir, name string) {
		t.dir(f.path + "/" + dir)
		// Of the RDMA classes, only the devices' own belongs to a network namespace.
		if !hidden || class != "infiniband" {
			t.dir(f.path + "/" + dir + "/" + name)
			t.link("sys/class/"+class+"/"+name, f.path+"/"+dir+"/"+name)
		}
	}
	rdma := k.rdmaName(f)
	if rdma != "" {
		k.renderRDMA(t, f, rdma, hidden)
		t.attribute("sys/module/ib_core/parameters/netns_mode", map[bool]string{false: "Y", true: "N"}[k.hardware.ExclusiveRDMA])
		add("infiniband", "infiniband", rdma)
	}
	for _, file := range f.deviceFiles() {
		if rdma == "" && strings.HasPrefix(file, "/dev/infiniband/") {
			continue
		}
		t.device(file)
		switch name := path.Base(file); {
		case strings.HasPrefix(name, "uverbs"):
			add("infiniband_verbs", "infiniband_verbs", name)
		case strings.HasPrefix(file, "/dev/infiniband/"):
			add("infiniband_mad", "infiniband_mad", name)
		case strings.HasPrefix(file, "/dev/dri/"):
			add("drm", "drm", name)
		default:
			add("sound", fmt.Sprint("sound/card", f.minors["sound"]), name)
		}
	}
}
