// Package nic is the family of network cards and their VFs: interfaces, MTUs and RDMA.
package nic

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// Discover reads a NIC's interfaces and RDMA device.
func Discover(r host.Reader, f *device.Function) error {
	if f.Kind != v1alpha1.KindNIC {
		return nil
	}
	if f.SRIOV != nil {
		f.SRIOV.Unfinished = r.Exists(unfinishedFile(f.Address))
	}
	if err := errors.Join(readInterfaces(r, f), readRDMA(r, f)); err != nil {
		return fmt.Errorf("reading its interfaces failed: %w", host.Cause(err))
	}
	return nil
}

// netDir returns the directory that lists a function's interfaces. A virtio NIC has it one level down.
func netDir(r host.Reader, f *device.Function) string {
	if f.Driver == "virtio-pci" {
		if children, _ := host.Glob(r.ReadDir, pci.Path(f.Address, "virtio*")); len(children) > 0 {
			return children[0] + "/net"
		}
	}
	return pci.Path(f.Address, "net")
}

// readInterfaces starts over if an interface is renamed meanwhile, as by udev, or moves into a pod.
func readInterfaces(r host.Reader, f *device.Function) error {
	dir, before := netDir(r, f), f.Net
	for previous := ""; ; {
		names, err := r.ReadDir(dir)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		if len(names) == 0 {
			// Sysfs hides another namespace's interfaces, but not the directory that they are in.
			f.InOtherNetns = device.IsHostDriver(f.Driver)
			return nil
		}
		if len(names) > 1 {
			names = ownFirst(r, dir, names)
		}
		f.Net.Interfaces = names
		first := dir + "/" + names[0]
		whole, err := readInterface(r, first+"/", f)
		// A capture may lack some attributes for good.
		if whole || names[0] == previous || r.Exists(first) {
			return err
		}
		f.Net, previous = before, names[0]
	}
}

// readInterface reads the interface in dir, and reports whether each of its attributes was there.
func readInterface(r host.Reader, dir string, f *device.Function) (whole bool, err error) {
	whole = true
	attribute := func(name string) string {
		value, readErr := host.Attribute(r, dir+name)
		whole, err = whole && value != "", errors.Join(err, readErr)
		return value
	}
	f.Net.MTU, _ = strconv.Atoi(attribute("mtu"))
	if bits, err := strconv.ParseUint(attribute("flags"), 0, 32); err == nil {
		const iffUp = 1
		f.Net.LinkUp = new(bits&iffUp != 0)
	}
	if f.Parent == nil && f.Net.LinkUp != nil && *f.Net.LinkUp {
		state, _ := host.Attribute(r, dir+"operstate") // Only a plain "down" counts against a port.
		f.Net.NoCarrier = state == "down" || state == "lowerlayerdown"
	}
	switch attribute("type") { // ARPHRD_* in linux/if_arp.h
	case "1":
		f.Net.LinkType, f.Net.MAC = v1alpha1.LinkEthernet, ""
		const setByProgram = "3" // NET_ADDR_SET in linux/netdevice.h
		if attribute("addr_assign_type") == setByProgram {
			f.Net.MAC = attribute("address")
		}
	case "32":
		// A kernel without connected mode lacks the attribute.
		f.Net.LinkType, f.Net.Datagram = v1alpha1.LinkInfiniBand, host.Text(r, dir+"mode") != "connected"
	}
	return whole, err
}

// MaxMTU returns the largest MTU that a function's interface takes, given the limit that netlink states, or 0 if that is
// unknown. IPoIB states the limit of its connected mode even in datagram mode, where a packet must fit InfiniBand's own MTU.
func MaxMTU(f *device.Function, stated int) int {
	const datagramLimit = 4092
	if f.Net.Datagram {
		return min(stated, datagramLimit)
	}
	return stated
}

// ownFirst puts a card's own interfaces before those that represent its VFs in switchdev mode.
func ownFirst(r host.Reader, dir string, names []string) []string {
	var own, representors []string
	for _, name := range names {
		// Most drivers refuse to say, and have no representors.
		if port, _ := host.Attribute(r, dir+"/"+name+"/phys_port_name"); strings.Contains(port, "vf") || strings.Contains(port, "sf") {
			representors = append(representors, name)
		} else {
			own = append(own, name)
		}
	}
	return append(own, representors...)
}

func readRDMA(r host.Reader, f *device.Function) error {
	verbs, err := host.List(r, pci.Path(f.Address, "infiniband_verbs"))
	if len(verbs) == 0 {
		return err
	}
	names, namesErr := host.List(r, pci.Path(f.Address, "infiniband"))
	management, madErr := host.List(r, pci.Path(f.Address, "infiniband_mad"))

	f.Net.RDMA = &device.RDMA{}
	if len(names) > 0 {
		f.Net.RDMA.Name = names[0]
		dir := pci.Path(f.Address, "infiniband/"+names[0])
		if len(f.Net.Interfaces) == 0 && !f.InOtherNetns && host.Text(r, dir+"/ports/1/link_layer") == "InfiniBand" {
			f.Net.LinkType = v1alpha1.LinkInfiniBand
		}
		// Reading the GUID of each of a thousand VFs would slow every scan, and it matters only under an address that was set.
		f.Net.ZeroNodeGUID = f.Net.MAC != "" && host.Text(r, dir+"/node_guid") == "0000:0000:0000:0000"
	}
	// A runtime refuses to start a container whose CDI spec names a node that does not exist.
	for _, name := range append(append(verbs, management...), "rdma_cm") {
		if node := "/dev/infiniband/" + name; r.Exists(node) {
			f.Net.RDMA.Nodes = append(f.Net.RDMA.Nodes, node)
		}
	}
	return errors.Join(namesErr, madErr)
}

// RDMAMode returns the mode of a machine's RDMA subsystem, or "" if that is not loaded.
func RDMAMode(r host.Reader) v1alpha1.RDMAMode {
	modes := map[string]v1alpha1.RDMAMode{"Y": v1alpha1.RDMAShared, "N": v1alpha1.RDMAExclusive}
	return modes[host.Text(r, "/sys/module/ib_core/parameters/netns_mode")]
}

// SRIOVOperatorUnits lists, with spaces, the services that the SR-IOV network operator installs in its systemd mode,
// if they have a layout to apply. They outlast that operator.
func SRIOVOperatorUnits(r host.Reader) string {
	if !r.Exists("/etc/sriov-operator/sriov-interface-config.yaml") {
		return ""
	}
	units := []string{"sriov-config.service", "sriov-config-post-network.service"}
	return strings.Join(slices.DeleteFunc(units, func(unit string) bool { return !r.Exists("/etc/systemd/system/" + unit) }), " ")
}
