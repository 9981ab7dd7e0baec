package match

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// identity is what a function is matched by: itself, before Riser changed it.
type identity struct {
	*device.Function
	driver     string
	interfaces []string
	// altNames match only in full, so that a pattern does not grow with udev's many names for an interface.
	altNames []string
	linkType v1alpha1.LinkType
	// index is nil for a VF or a slice, which matches by its card's.
	index *int32
}

// lineage returns the identity of a function and, after it, the identity of its PF if it has one.
func lineage(n *model.Node, f *device.Function) []identity {
	id := identity{Function: f, driver: f.Driver, interfaces: f.Net.Interfaces, altNames: f.Net.AltNames, linkType: f.Net.LinkType}
	if id.driver == "" { // A GPU stays in its pool while its driver is away.
		id.driver = n.State.Offers[f.Address].Driver
	}
	original := n.Originals[f.Ref()]
	if saved, ok := original.Settings[device.SettingDriver]; ok {
		if id.driver = saved.Value; saved.Value == device.DriverDefault {
			id.driver = original.Driver
		}
		id.interfaces = slices.Concat(original.Interfaces, id.interfaces)
		id.altNames = slices.Concat(original.AltNames, id.altNames)
		id.linkType = cmp.Or(original.LinkType, id.linkType)
	}
	if f.Parent != nil {
		return append([]identity{id}, lineage(n, f.Parent)...)
	}
	id.index = n.Numbering.Index(f)
	return []identity{id}
}

// selector is a Match with its values in the form that discovery gives them.
type selector struct{ v1alpha1.Match }

func newSelector(m v1alpha1.Match) selector {
	m.Vendors = mapped(m.Vendors, device.NormalVendor)
	m.DeviceIDs = mapped(m.DeviceIDs, device.NormalID)
	m.Addresses = mapped(m.Addresses, device.NormalAddress)
	return selector{m}
}

func mapped(values []string, normal func(string) string) []string {
	var out []string
	for _, value := range values {
		out = append(out, normal(value))
	}
	return out
}

// CouldMatch reports whether a match allows the devices of the vendor with a PCI ID.
func CouldMatch(m v1alpha1.Match, vendor string) bool {
	return len(m.Vendors) == 0 || slices.Contains(newSelector(m).Vendors, vendor)
}

// matches checks every field but drivers, each against any member of the lineage.
func (s selector) matches(lineage []identity) bool {
	return lineage[0].Kind == s.Kind && !s.excludes(lineage) &&
		allows(s.Vendors, lineage, func(v string, id identity) bool { return v == id.Vendor }) &&
		allows(s.DeviceIDs, lineage, hasDeviceID) &&
		allows(s.Addresses, lineage, hasAddress) &&
		allows(s.Indexes, lineage, hasIndex) &&
		allows(s.Interfaces, lineage, hasInterface) &&
		allows(s.Products, lineage, func(v string, id identity) bool { return matchesProduct(v, id.Product) }) &&
		allows(s.LinkTypes, lineage, func(v v1alpha1.LinkType, id identity) bool { return v == id.linkType })
}

func (s selector) matchesDriver(lineage []identity) bool {
	return len(s.Drivers) == 0 || slices.Contains(s.Drivers, lineage[0].driver)
}

func (s selector) excludes(lineage []identity) bool {
	return anyOf(s.Exclude, lineage, func(v string, id identity) bool {
		return hasAddress(device.NormalAddress(v), id) || hasInterface(v, id)
	})
}

// names reports whether the match picks out a member of the lineage by address or exact interface.
func (s selector) names(lineage []identity) bool {
	return anyOf(s.Addresses, lineage, hasAddress) ||
		anyOf(s.Interfaces, lineage, func(v string, id identity) bool {
			return slices.Contains(id.interfaces, v) || slices.Contains(id.altNames, v)
		})
}

// specificEnough reports whether the match is narrow enough for the function. Whole NICs and devices of
// no known kind are too often the host's own to be taken by a wide one.
func (s selector) specificEnough(lineage []identity) bool {
	f := lineage[0]
	if wholeNIC := f.Kind == v1alpha1.KindNIC && f.Parent == nil; wholeNIC || f.Kind == v1alpha1.KindOther {
		byPlace := len(s.Vendors) > 0 && len(s.Indexes) > 0
		return s.names(lineage) || anyOf(s.DeviceIDs, lineage, hasDeviceID) || byPlace
	}
	return true
}

// allows is anyOf for a field that may be omitted.
func allows[T any](values []T, lineage []identity, has func(T, identity) bool) bool {
	return len(values) == 0 || anyOf(values, lineage, has)
}

func anyOf[T any](values []T, lineage []identity, has func(T, identity) bool) bool {
	for _, id := range lineage {
		if slices.ContainsFunc(values, func(value T) bool { return has(value, id) }) {
			return true
		}
	}
	return false
}

func hasDeviceID(deviceID string, id identity) bool { return deviceID == id.DeviceID }

func hasAddress(address string, id identity) bool { return address == id.Address }

func hasIndex(index int32, id identity) bool { return id.index != nil && *id.index == index }

func hasInterface(pattern string, id identity) bool {
	return slices.Contains(id.altNames, pattern) || slices.ContainsFunc(id.interfaces, func(name string) bool {
		matched, _ := path.Match(pattern, name) // A malformed pattern matches only itself.
		return matched || pattern == name
	})
}

// Names in the PCI ID table are full of brackets and slashes, so only * and ? are special in them.
var (
	productPattern = strings.NewReplacer(`\`, `\\`, `[`, `\[`, `/`, "\x00")
	productName    = strings.NewReplacer(`/`, "\x00")
)

func matchesProduct(pattern, product string) bool {
	matched, _ := path.Match(productPattern.Replace(strings.ToLower(pattern)), productName.Replace(strings.ToLower(product)))
	return matched && product != ""
}
