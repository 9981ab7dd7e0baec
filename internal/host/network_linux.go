package host

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// RoutedInterfaces asks netlink, which unlike proc/net shows every routing table.
func (linux) RoutedInterfaces() (map[string]string, error) { return retryDump(routedInterfaces) }

func routedInterfaces() (map[string]string, error) {
	uses := map[int]string{}
	anyTable := &netlink.Route{Table: unix.RT_TABLE_UNSPEC}
	err := netlink.RouteListFilteredIter(netlink.FAMILY_ALL, anyTable, netlink.RT_FILTER_TABLE, func(route netlink.Route) bool {
		if route.Dst != nil && isAutoconfigured(toAddr(route.Dst.IP)) {
			return true
		}
		uses[route.LinkIndex] = carriesRoute
		for _, hop := range route.MultiPath {
			uses[hop.LinkIndex] = carriesRoute
		}
		return true
	})
	if err != nil {
		return nil, fmt.Errorf("listing routes: %w", err)
	}

	addresses, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("listing addresses: %w", err)
	}
	// Backwards, so that the message names a link's first address, which is the most stable.
	for _, address := range slices.Backward(addresses) {
		if address.Scope == unix.RT_SCOPE_UNIVERSE {
			uses[address.LinkIndex] = hasAddress(toAddr(address.IP))
		}
	}

	links, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("listing interfaces: %w", err)
	}
	routed := map[string]string{}
	for _, link := range links {
		if use, ok := uses[link.Index]; ok {
			routed[link.Name] = use
		}
	}
	return routed, nil
}

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}
