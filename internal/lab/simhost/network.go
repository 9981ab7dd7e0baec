package simhost

import (
	"crypto/sha256"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"

	"riser.io/riser/internal/host"
)

// link is the state of a network interface.
type link struct {
	mtu       int
	up        bool
	noCarrier bool
	// carrier is true if it was last seen up and with its cable, and carrierLosses is how often that has ended.
	carrier       bool
	carrierLosses int
	// address is the MAC address or GUID, once the VF's card or a program has set one.
	address string
	// addressSet is true if it was a program.
	addressSet bool
	addresses  []netip.Prefix
	routes     []netip.Prefix
	master     string
	// bonded is true if the master is a bond that the card can carry out in hardware.
	bonded    bool
	uppers    []string
	podUppers []podUpper
	// owner is the process into whose namespace the interface has moved, if any.
	owner *Process
	// moved is true if a program has moved it there by itself, and so without its RDMA device.
	moved       bool
	promiscuous bool
	podRoutes   []host.Route
}

func (l *link) configureUplink() {
	l.up = true
	l.addresses = []netip.Prefix{netip.MustParsePrefix("192.0.2.10/24")}
	l.routes = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}
}

// visible reports whether the function has an interface in the host's namespace.
func (f *function) visible() bool { return f.link != nil && f.link.owner == nil }

// byInterface returns the function whose interface has this name in the host's namespace, or nil.
func (k *kernel) byInterface(name string) *function {
	for _, f := range k.functions {
		if f.visible() && f.Interface.Name == name {
			return f
		}
	}
	return nil
}

func (k *kernel) withLink(name string, op func(*function) error) error {
	f := k.byInterface(name)
	if f == nil {
		return fmt.Errorf("finding %s: %w", name, syscall.ENODEV)
	}
	k.announce = true
	return op(f)
}

func (f *function) setMTU(value string) error {
	mtu, err := strconv.Atoi(value)
	if _, limit := f.Interface.maxMTU(); err != nil || mtu < 68 || mtu > limit {
		return syscall.EINVAL
	}
	if mtu != f.link.mtu {
		f.link.dropCarrier()
	}
	f.link.mtu = mtu
	return nil
}

func (k *kernel) routedInterfaces() map[string]string {
	routed := map[string]string{}
	for _, f := range k.functions {
		switch {
		case !f.visible():
		case len(f.link.addresses) > 0:
			routed[f.Interface.Name] = "has the address " + f.link.addresses[0].Addr().String()
		case len(f.link.routes) > 0:
			routed[f.Interface.Name] = "carries a route"
		}
	}
	return routed
}

func (h *Host) editLink(name string, edit func(*link)) error {
	return h.update(func(k *kernel) error {
		return k.withLink(name, func(f *function) error {
			edit(f.link)
			return nil
		})
	})
}

// AddAddress gives an interface a global address, such as 198.51.100.7/24.
func (h *Host) AddAddress(name, address string) error {
	prefix, err := netip.ParsePrefix(address)
	if err != nil {
		return err
	}
	return h.editLink(name, func(l *link) { l.addresses = append(l.addresses, prefix) })
}

// AddRoute routes a network, such as 203.0.113.0/24, through an interface.
func (h *Host) AddRoute(name, network string) error {
	prefix, err := netip.ParsePrefix(network)
	if err != nil {
		return err
	}
	return h.editLink(name, func(l *link) { l.routes = append(l.routes, prefix) })
}

// SetMaster makes an interface a port of a bond or a bridge.
func (h *Host) SetMaster(name, master string) error {
	return h.editLink(name, func(l *link) { l.master = master })
}

// AddUpper stacks a virtual interface, such as a VLAN, on an interface.
func (h *Host) AddUpper(name, upper string) error {
	return h.editLink(name, func(l *link) { l.uppers = append(l.uppers, upper) })
}

// FreeInterface takes away an interface's addresses, routes, master and upper devices.
func (h *Host) FreeInterface(name string) error {
	return h.editLink(name, func(l *link) {
		*l = link{
			mtu: l.mtu, up: l.up, noCarrier: l.noCarrier, carrier: l.carrier, carrierLosses: l.carrierLosses, address: l.address, addressSet: l.addressSet,
		}
	})
}

// SetCarrier plugs in a port's cable, or pulls it.
func (h *Host) SetCarrier(name string, present bool) error {
	return h.update(func(k *kernel) error {
		return k.withLink(name, func(f *function) error {
			if pulled := !present && !f.link.noCarrier; pulled && f.Interface.InfiniBand {
				f.countPort("link_downed", 1)
			}
			f.link.noCarrier = !present
			return nil
		})
	})
}

// permanentAddress differs between any two ports of any two machines.
func (h *Host) permanentAddress(f *function) net.HardwareAddr {
	sum := sha256.Sum256([]byte(h.dir + f.Address + f.Serial))
	if f.Interface.InfiniBand {
		// An IPoIB address starts with the number of a queue, which each boot picks anew.
		return slices.Concat([]byte(h.kernel.bootID[:12]), sum[:8])
	}
	sum[0] &^= 0x03 // A maker's address is neither multicast nor locally administered.
	return sum[:6]
}

// SetTraffic sets what a card has counted for one of its VFs.
func (h *Host) SetTraffic(vf string, traffic host.Traffic) error {
	return h.editDevice(vf, func(_ *kernel, f *function) error {
		f.traffic = traffic
		return nil
	})
}
