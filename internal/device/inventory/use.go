package inventory

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// markUsed sets InUse on each function whose interfaces or disks the host depends on.
func (s *Scanner) markUsed(functions []*device.Function) {
	u := newUses(s.limited)
	u.netlink = sync.OnceValue(func() network { return s.renewNetwork(functions) })
	for _, f := range functions {
		f.InUse, f.UsedByPod = u.of(f)
	}
}

// Recheck reads functions afresh, and fails if the host has come to depend on one. It also asks
// the kernel about each disk, which discovery does not: the question can make a mount that is
// under way fail.
func Recheck(m host.Machine, functions []*device.Function) error {
	u := newUses(m)
	for _, stale := range functions {
		f := Read(m, stale.Address)
		use, _ := u.of(&f)
		f.InUse = cmp.Or(use, u.claimedDisk(m, &f))
		if why := f.Protected(); why != "" {
			return fmt.Errorf("%s is in use by the host: %s", f.Address, why)
		}
	}
	return nil
}

// uses answers how the host uses its functions. It reads each table once, when it is first needed.
type uses struct {
	host       host.Reader
	netlink    func() network
	interfaces func() (map[string][]string, error)
	disks      func() (map[string][]string, error)
	mounts     func() (map[string]string, error)
}

func newUses(r host.Reader) *uses {
	return &uses{
		host:       r,
		netlink:    sync.OnceValue(func() network { return readNetwork(r, nil, network{}) }),
		interfaces: sync.OnceValues(func() (map[string][]string, error) { return byFunction(r, netClass) }),
		disks:      sync.OnceValues(func() (map[string][]string, error) { return byFunction(r, blockClass) }),
		mounts:     sync.OnceValues(func() (map[string]string, error) { return readMounts(r) }),
	}
}

// of says how the host uses f, or returns "", and whether that is only from another network
// namespace. What cannot be read counts as in use.
func (u *uses) of(f *device.Function) (use string, byPod bool) {
	if f.Bridge() {
		return "", false
	}
	for _, check := range []func(*device.Function) (string, error){u.network, u.storage} {
		if use, err := check(f); err != nil {
			return fmt.Sprintf("its use cannot be read (%v)", host.Cause(err)), false
		} else if use != "" {
			return use, false
		}
	}
	names, _ := u.interfacesOf(f) // The check of the network has just read them.
	for _, name := range names {
		if kind := u.netlink().uppers[name]; kind != "" {
			return fmt.Sprintf("%s carries a pod's or another namespace's %s interface", name, kind), true
		}
	}
	return "", false
}

const netClass = "/sys/class/net"

func (u *uses) interfacesOf(f *device.Function) ([]string, error) {
	if f.Parent != nil && f.Kind == v1alpha1.KindNIC {
		return f.Net.Interfaces, nil
	}
	// An interface can also sit deeper, as on a USB controller.
	below, err := u.interfaces()
	return slices.Concat(f.Net.Interfaces, below[f.Address]), err
}

func (u *uses) network(f *device.Function) (string, error) {
	names, err := u.interfacesOf(f)
	if err != nil {
		return "", err
	}
	for _, name := range names {
		if err := u.netlink().err; err != nil {
			return "", err
		}
		if use := u.netlink().routed[name]; use != "" {
			return name + " " + use, nil
		}
		if use, err := u.stacked(f, name); use != "" || err != nil {
			return use, err
		}
	}
	return "", nil
}

// stacked looks for a bond, bridge or VLAN on top of an interface.
func (u *uses) stacked(f *device.Function, name string) (string, error) {
	dir := netClass + "/" + name
	entries, err := host.List(u.host, dir)
	if len(entries) == 0 && err == nil { // A capture may lack the class directory.
		dir = pci.Path(f.Address, "net/"+name)
		entries, err = host.List(u.host, dir)
	}
	if slices.Contains(entries, "master") {
		master, _ := host.LinkName(u.host, dir+"/master")
		return fmt.Sprintf("%s is a port of %s", name, cmp.Or(master, "a bond or bridge")), nil
	}
	for _, entry := range entries {
		if upper, ok := strings.CutPrefix(entry, "upper_"); ok {
			return fmt.Sprintf("%s carries %s", name, upper), nil
		}
	}
	return "", err
}

// byFunction groups the members of a sysfs class by each PCI function that they are below. A
// controller such as Intel VMD has its disks behind functions of their own.
func byFunction(r host.Reader, class string) (map[string][]string, error) {
	names, err := host.List(r, class)
	if err != nil {
		return nil, err
	}
	members := map[string][]string{}
	for _, name := range names {
		target, err := r.Readlink(class + "/" + name)
		// A class also holds plain files, such as bonding_masters.
		if host.IgnoreAbsent(err) != nil && !host.IsNotLink(err) {
			return nil, err
		}
		for part := range strings.SplitSeq(target, "/") {
			if device.IsAddress(part) {
				members[part] = append(members[part], name)
			}
		}
	}
	return members, nil
}
