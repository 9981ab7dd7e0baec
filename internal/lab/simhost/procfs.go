package simhost

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"path"
	"strings"
)

const bootIDPath = "/proc/sys/kernel/random/boot_id"

func (k *kernel) renderProc(t tree, functions []*function) {
	vendor := "GenuineIntel"
	if k.hardware.AMD {
		vendor = "AuthenticAMD"
	}
	t.file("proc/cpuinfo", fmt.Sprintf("processor\t: 0\nvendor_id\t: %s\naddress sizes\t: %d bits physical, 48 bits virtual\n\n",
		vendor, cmp.Or(k.hardware.AddressBits, 46)))
	t.attribute("proc/cmdline", strings.Join(k.commandLine, " "))
	t.attribute("proc/sys/kernel/osrelease", k.hardware.OS.kernel())
	t.attribute(bootIDPath[1:], k.bootID)
	t.attribute("sys/class/dmi/id/product_uuid", k.hardware.UUID)
	renderRoutes(t, functions)

	renderProcess(t, &Process{PID: 1, Name: "systemd"})
	for _, p := range k.processes {
		renderProcess(t, p)
	}
}

func renderProcess(t tree, p *Process) {
	dir, cgroup := fmt.Sprint("proc/", p.PID), "/system.slice/"+p.Name+".service"
	if p.PodUID != "" {
		cgroup = fmt.Sprintf("/kubepods/besteffort/pod%s/%064x", p.PodUID, p.PID)
	}
	t.attribute(dir+"/comm", p.Name)
	t.attribute(dir+"/cgroup", "0::"+cgroup)
	t.dir(dir + "/fd")
	for i, file := range p.files {
		t.put(fmt.Sprint(dir, "/fd/", 3+i), entry{symlink, file})
	}
}

func renderRoutes(t tree, functions []*function) {
	var routes4, routes6, addresses6 strings.Builder
	routes4.WriteString("Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n")
	route := func(name string, to netip.Prefix) {
		network := to.Masked().Addr().AsSlice()
		if to.Addr().Is6() {
			fmt.Fprintf(&routes6, "%x %02x %032x 00 %032x 00000100 00000001 00000000 00000001 %8s\n", network, to.Bits(), 0, 0, name)
			return
		}
		mask := binary.BigEndian.AppendUint32(nil, ^uint32(0)<<(32-to.Bits()))
		fmt.Fprintf(&routes4, "%s\t%08X\t00000000\t0001\t0\t0\t0\t%08X\t0\t0\t0\n", name, binary.LittleEndian.Uint32(network), binary.LittleEndian.Uint32(mask))
	}
	for index, f := range functions {
		if !f.visible() {
			continue
		}
		for _, to := range f.link.routes {
			route(f.Interface.Name, to)
		}
		for _, address := range f.link.addresses {
			route(f.Interface.Name, address)
			if address.Addr().Is6() {
				fmt.Fprintf(&addresses6, "%x %02x %02x 00 80 %8s\n", address.Addr().AsSlice(), index+2, address.Bits(), f.Interface.Name)
			}
		}
	}
	t.file("proc/net/route", routes4.String())
	t.file("proc/net/ipv6_route", routes6.String())
	t.file("proc/net/if_inet6", addresses6.String())
}

// renderDisks adds the block devices, and the tables of mounts and swap areas that refer to them.
func (k *kernel) renderDisks(t tree, functions []*function) {
	var mounts, swaps strings.Builder
	mounts.WriteString("20 1 0:20 / /sys rw - sysfs sysfs rw\n")
	swaps.WriteString("Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n")
	minor := 0
	for _, f := range functions {
		for _, disk := range f.disks() {
			diskDir := renderDisk(t, f, disk)
			for partition, name := range disk.blockDevices() {
				dir, number, use := diskDir, fmt.Sprint("259:", minor), k.blockUses[name]
				minor++
				if partition > 0 {
					dir += "/" + name
					t.attribute(dir+"/partition", partition)
				}
				t.device("dev/" + name)
				t.attribute(dir+"/dev", number)
				t.dir(dir + "/holders")
				t.link("sys/class/block/"+name, dir)
				t.link("sys/dev/block/"+number, dir)
				switch {
				case use.mountPoint != "":
					fmt.Fprintf(&mounts, "%d 1 %s / %s rw,relatime - ext4 /dev/%s rw\n", 20+minor, number, use.mountPoint, name)
				case use.swap:
					fmt.Fprintf(&swaps, "/dev/%s\tpartition\t1048572\t\t0\t\t-2\n", name)
				case use.holder != "":
					holder := "sys/devices/virtual/block/" + use.holder
					t.link("sys/block/"+use.holder, holder)
					t.link(dir+"/holders/"+use.holder, holder)
					t.link(holder+"/slaves/"+name, dir)
				}
			}
		}
	}
	t.file("proc/1/mountinfo", mounts.String())
	t.file("proc/swaps", swaps.String())
}

// renderDisk puts a disk where its kind of driver does, and returns its directory.
func renderDisk(t tree, f *function, disk Disk) string {
	var dir string
	var controller, namespace int
	_, notNVMe := fmt.Sscanf(disk.Name, "nvme%dn%d", &controller, &namespace)
	controllerDir := fmt.Sprint(f.path, "/nvme/nvme", controller)
	switch {
	case notNVMe == nil && disk.Multipath:
		subsystem := fmt.Sprint("sys/devices/virtual/nvme-subsystem/nvme-subsys", controller)
		hidden := fmt.Sprintf("%s/nvme%dc%dn%d", controllerDir, controller, controller, namespace)
		t.attribute(hidden+"/hidden", 1)
		t.dir(hidden + "/holders")
		t.link("sys/block/"+path.Base(hidden), hidden)
		t.link(subsystem+"/"+path.Base(controllerDir), controllerDir)
		dir = subsystem
	case notNVMe == nil:
		dir = controllerDir
	case f.classParent() != f.path:
		dir = f.classParent() + "/block"
	default:
		dir = f.path + "/ata1/host0/target0:0:0/0:0:0:0/block"
	}
	dir += "/" + disk.Name
	t.link("sys/block/"+disk.Name, dir)
	return dir
}
