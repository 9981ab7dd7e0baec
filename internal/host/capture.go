package host

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
)

// Capture reads a copy of a machine's sys/, proc/, dev/ and etc/, which may be partial.
type Capture struct{ *Root }

// OpenCapture returns the capture in dir. Nothing in it is ever written or executed.
func OpenCapture(dir string) (*Capture, error) {
	abs, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if _, err := os.ReadDir(abs); err != nil {
		return nil, fmt.Errorf("reading the machine's root: %w", err)
	}
	capture := &Capture{&Root{dir: abs}}
	if !capture.Exists("/sys") {
		return nil, fmt.Errorf("%s has no sys directory: name the directory that holds a machine's sys/ and proc/", dir)
	}
	return capture, nil
}

// RoutedInterfaces reads the routes and IPv6 addresses in proc/net.
func (c *Capture) RoutedInterfaces() (map[string]string, error) {
	routed := map[string]string{}
	for _, table := range []struct {
		file    string
		columns int
		read    func(fields []string) (name, use string)
	}{
		{"/proc/net/ipv6_route", 10, ipv6Route},
		{"/proc/net/route", 8, ipv4Route},
		{"/proc/net/if_inet6", 6, ipv6Address},
	} {
		text, err := Attribute(c, table.file)
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(text) {
			if fields := strings.Fields(line); len(fields) >= table.columns {
				if name, use := table.read(fields); use != "" && routed[name] != carriesDefaultRoute {
					routed[name] = use
				}
			}
		}
	}
	return routed, nil
}

// Links returns none, since a capture has no netlink.
func (*Capture) Links() (map[string]Link, error) { return nil, nil }

// UppersElsewhere returns none, since a capture has no namespaces.
func (*Capture) UppersElsewhere() (map[string]string, error) { return nil, nil }

// VFSettings returns none, since a capture has no netlink.
func (*Capture) VFSettings(string) ([]VFSettings, error) { return nil, nil }

const (
	carriesDefaultRoute = "carries the default route"
	carriesRoute        = "carries a route"
)

func hasAddress(addr netip.Addr) string { return "has the address " + addr.String() }

// isAutoconfigured reports whether the kernel gives every link that is up an address or route like this.
func isAutoconfigured(addr netip.Addr) bool {
	linkScoped := addr.IsLinkLocalUnicast() || addr.IsMulticast()
	return addr.Is6() && linkScoped
}

func ipv4Route(fields []string) (name, use string) {
	name, destination, mask := fields[0], fields[1], fields[7]
	switch {
	case name == "Iface":
		return name, ""
	case destination == "00000000" && mask == "00000000":
		return name, carriesDefaultRoute
	default:
		return name, carriesRoute
	}
}

func ipv6Route(fields []string) (name, use string) {
	switch destination := hexIPv6(fields[0]); {
	case isAutoconfigured(destination):
		return fields[9], ""
	case fields[1] == "00":
		return fields[9], carriesDefaultRoute
	default:
		return fields[9], carriesRoute
	}
}

func ipv6Address(fields []string) (name, use string) {
	if addr := hexIPv6(fields[0]); addr.IsGlobalUnicast() {
		return fields[5], hasAddress(addr)
	}
	return fields[5], ""
}

// hexIPv6 parses 32 hex digits, and returns the zero Addr for anything else.
func hexIPv6(digits string) netip.Addr {
	raw, _ := hex.DecodeString(digits)
	addr, _ := netip.AddrFromSlice(raw)
	return addr
}
