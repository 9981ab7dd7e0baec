package host

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

func (l linux) openNamespace(namespace string) (netns.NsHandle, error) {
	if namespace == OwnNamespace {
		runtime.LockOSThread() // The library looks at the thread's namespace in two steps.
		defer runtime.UnlockOSThread()
		return netns.Get()
	}
	fd, _, err := l.descriptor(namespace, 0)
	return netns.NsHandle(fd), err
}

// inNamespace calls do on a thread that is in a network namespace, as are the sockets that it opens.
func (l linux) inNamespace(namespace string, do func() error) error {
	if namespace == OwnNamespace {
		return do()
	}
	own, err := l.openNamespace(OwnNamespace)
	if err != nil {
		return err
	}
	defer own.Close()
	other, err := l.openNamespace(namespace)
	if err != nil {
		return err
	}
	defer other.Close()
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := netns.Set(other)
		if err == nil {
			err = do()
		} else {
			err = fmt.Errorf("entering %s: %w", namespace, err)
		}
		// A thread that cannot come back stays locked, and so ends with this goroutine.
		if netns.Set(own) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

func (l linux) withLinkIn(namespace, name string, use func(netlink.Link) error) error {
	return l.inNamespace(namespace, func() error { return withLink(name, use) })
}

func (l linux) Interface(namespace, name string) (described Interface, err error) {
	err = l.withLinkIn(namespace, name, func(link netlink.Link) (err error) {
		described, err = describe(link)
		return err
	})
	return described, err
}

func (l linux) Interfaces(namespace string) (all []Interface, err error) {
	err = l.inNamespace(namespace, func() error {
		links, err := retryDump(netlink.LinkList)
		for _, link := range links {
			described, err := describe(link)
			if err != nil {
				return err
			}
			all = append(all, described)
		}
		return err
	})
	return all, err
}

func describe(link netlink.Link) (Interface, error) {
	described := Interface{InterfaceSettings: settingsOf(link), Name: link.Attrs().Name, Device: busAddress(link)}
	addresses, err := retryDump(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
	for _, address := range addresses {
		if bits, _ := address.Mask.Size(); address.Scope == unix.RT_SCOPE_UNIVERSE {
			described.Addresses = append(described.Addresses, netip.PrefixFrom(toAddr(address.IP), bits))
		}
	}
	return described, err
}

func settingsOf(link netlink.Link) InterfaceSettings {
	attrs := link.Attrs()
	has := func(flag uint32) bool { return attrs.RawFlags&flag != 0 }
	settings := InterfaceSettings{
		MTU: attrs.MTU, QueueLength: attrs.TxQLen,
		Up: has(unix.IFF_UP), Promiscuous: has(unix.IFF_PROMISC), AllMulticast: has(unix.IFF_ALLMULTI), NoARP: has(unix.IFF_NOARP),
	}
	if attrs.EncapType == "ether" {
		settings.MAC = attrs.HardwareAddr.String()
	}
	return settings
}

// busAddress asks the driver, since sysfs shows only the namespace in which it was mounted. A child of IPoIB would give its parent's.
func busAddress(link netlink.Link) string {
	attrs := link.Attrs()
	if isChild := attrs.ParentIndex != 0 && attrs.ParentIndex != attrs.Index; isChild {
		return ""
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(socket) //nolint:errcheck // Nothing was written.
	info, err := unix.IoctlGetEthtoolDrvinfo(socket, attrs.Name)
	if err != nil {
		return ""
	}
	return unix.ByteSliceToString(info.Bus_info[:])
}

// changeLink starts a request that changes an interface's flags, and whatever is added to it.
func changeLink(link netlink.Link, flags map[uint32]bool) *nl.NetlinkRequest {
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(link.Attrs().Index)
	for flag, on := range flags {
		if header.Change |= flag; on {
			header.Flags |= flag
		}
	}
	request := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	request.AddData(header)
	return request
}

func execute(request *nl.NetlinkRequest) error {
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

func (l linux) SetInterface(namespace, name string, to InterfaceSettings) error {
	return l.withLinkIn(namespace, name, func(link netlink.Link) error {
		request := changeLink(link, map[uint32]bool{
			unix.IFF_UP: to.Up, unix.IFF_PROMISC: to.Promiscuous, unix.IFF_ALLMULTI: to.AllMulticast, unix.IFF_NOARP: to.NoARP,
		})
		request.AddData(nl.NewRtAttr(unix.IFLA_MTU, nl.Uint32Attr(uint32(to.MTU))))
		request.AddData(nl.NewRtAttr(unix.IFLA_TXQLEN, nl.Uint32Attr(uint32(to.QueueLength))))
		// The kernel passes over an MTU that stays, but hands any address to the driver, which may refuse even its own.
		if address, err := net.ParseMAC(to.MAC); err == nil && to.MAC != settingsOf(link).MAC {
			request.AddData(nl.NewRtAttr(unix.IFLA_ADDRESS, address))
		}
		return execute(request)
	})
}

// MoveInterface takes one request, so the old name need not be free in the new namespace.
func (l linux) MoveInterface(from, name, to, newName string) error {
	target, err := l.openNamespace(to)
	if err != nil {
		return err
	}
	defer target.Close()
	return l.withLinkIn(from, name, func(link netlink.Link) error {
		// Before Linux 6.2, only an interface that is down can be renamed.
		if err := netlink.LinkSetDown(link); err != nil {
			return err
		}
		// udev gives an interface that returns under a pod's name its usual name as an alternative one, which then counts as taken.
		if slices.Contains(link.Attrs().AltNames, newName) {
			if err := netlink.LinkDelAltName(link, newName); err != nil {
				return err
			}
		}
		request := changeLink(link, nil)
		request.AddData(nl.NewRtAttr(unix.IFLA_NET_NS_FD, nl.Uint32Attr(uint32(target))))
		request.AddData(nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(newName)))
		return execute(request)
	})
}

func (l linux) StartInterface(namespace, name string, addresses []netip.Prefix, routes []Route) error {
	return l.withLinkIn(namespace, name, func(link netlink.Link) error {
		// With arp_notify, neighbours who knew an address at its last holder's VF learn the new one as the link comes up.
		const inetConf, arpNotify = 1, 22 // IFLA_INET_CONF and IPV4_DEVCONF_ARP_NOTIFY
		request, families := changeLink(link, nil), nl.NewRtAttr(unix.IFLA_AF_SPEC, nil)
		families.AddRtAttr(unix.AF_INET, nil).AddRtAttr(inetConf, nil).AddRtAttr(arpNotify, nl.Uint32Attr(1))
		request.AddData(families)
		if err := execute(request); err != nil {
			return fmt.Errorf("setting arp_notify: %w", err)
		}
		for _, prefix := range addresses {
			address := &netlink.Addr{IPNet: toIPNet(prefix)}
			if prefix.Addr().Is6() {
				address.Flags = unix.IFA_F_NODAD // A container could not bind the address while that is tentative.
			}
			if err := netlink.AddrReplace(link, address); err != nil {
				return fmt.Errorf("adding the address %s: %w", prefix, err)
			}
		}
		if err := netlink.LinkSetUp(link); err != nil {
			return fmt.Errorf("setting it up: %w", err)
		}
		for _, route := range routes {
			added := &netlink.Route{
				LinkIndex: link.Attrs().Index, Dst: toIPNet(route.Destination.Masked()), Gw: route.Gateway.AsSlice(),
				Priority: route.Priority, Table: route.Table, Scope: netlink.Scope(route.Scope),
			}
			if err := netlink.RouteAppend(added); err != nil && !errors.Is(err, unix.EEXIST) {
				return fmt.Errorf("adding the route to %s: %w", route.Destination, err)
			}
		}
		return nil
	})
}

func toIPNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

func (l linux) MoveRDMADevice(from, name, to string) error {
	target, err := l.openNamespace(to)
	if err != nil {
		return err
	}
	defer target.Close()
	return l.inNamespace(from, func() error {
		device, err := netlink.RdmaLinkByName(name)
		if err != nil {
			return err
		}
		return netlink.RdmaLinkSetNsFd(device, uint32(target))
	})
}

// RunCNIPlugin runs the plugin in the host's root, where it keeps its state and finds its credentials.
func (l linux) RunCNIPlugin(ctx context.Context, file string, env []string, config []byte) ([]byte, error) {
	var complaints bytes.Buffer
	cmd := exec.CommandContext(ctx, file)
	cmd.Dir, cmd.Env = "/", append([]string{"PATH=/usr/sbin:/sbin:/usr/bin:/bin"}, env...)
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = bytes.NewReader(config), &complaints, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: l.dir}
	output, err := cmd.Output()
	if err != nil {
		var failure struct{ Msg, Details string }
		_ = json.Unmarshal(output, &failure) // A plugin that has crashed prints none.
		return nil, errors.New(cmp.Or(strings.TrimSpace(failure.Msg+" "+failure.Details), strings.TrimSpace(err.Error()+" "+complaints.String())))
	}
	return output, nil
}
