package convert

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/NVIDIA/go-nvlib/pkg/pciids"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
)

// pluginPrefix is the resource prefix of a plugin that is given none.
const pluginPrefix = "intel.com"

// sriovPlugin converts the SR-IOV device plugin's config.json, which serves the VFs that exist, as they are.
func (im *importer) sriovPlugin() {
	// The plugin makes no VFs, so it comes after the operator's policies, whose priorities start at 0.
	priority := -int32(min(len(im.objects[sriovPolicyKind]), 1))
	for _, c := range im.sriovConfigs {
		key := strings.TrimSuffix(c.key, "config.json")
		if key != "" {
			c.about().lose("the policy selects all of the plugin's nodes. If this key was for some nodes only, give it a nodeSelector")
		}
		for _, run := range im.pluginRuns(c) {
			spec := &v1alpha1.DevicePolicySpec{NodeSelector: run.nodes, Priority: priority, Rollout: neverEvict()}
			for _, resource := range c.get("resourceList").items() {
				if run.prefix == "" && resource.get("resourcePrefix").text() == "" {
					c.about().mention("the prefix %s is a guess. If the plugin has --resource-prefix, import its DaemonSet too, or set resourcePrefix", pluginPrefix)
				}
				spec.Pools = append(spec.Pools, pluginPools(resource, cmp.Or(run.prefix, pluginPrefix))...)
			}
			if len(spec.Pools) > 0 {
				im.emitPolicy(c.field, spec, cmp.Or(c.configMap, "sriov-device-plugin"), key)
				priority--
			}
		}
	}
}

// pluginRun is where and how a DaemonSet runs the SR-IOV device plugin.
type pluginRun struct {
	nodes *metav1.LabelSelector
	// prefix is empty if it is not known.
	prefix string
}

// pluginRuns returns a run for each DaemonSet that mounts a configuration or, if none does, one run on every node.
func (im *importer) pluginRuns(c config) (runs []pluginRun) {
	for _, w := range im.mountedBy[c.configMap] {
		w.used = true
		run := pluginRun{nodes: orEveryNode(w.nodes())}
		if prefix, passed := w.argument("resource-prefix"); !passed {
			run.prefix = pluginPrefix
		} else if isPrefix(prefix) {
			run.prefix = prefix
		}
		runs = append(runs, run)
	}
	if len(runs) == 0 {
		return []pluginRun{{}}
	}
	return runs
}

func pluginPools(resource field, prefix string) (pools []v1alpha1.Pool) {
	base := v1alpha1.Pool{
		ResourceName:    cmp.Or(resource.get("resourcePrefix").text(), prefix) + "/" + resource.get("resourceName").text(),
		Match:           v1alpha1.Match{Kind: v1alpha1.KindNIC},
		ExcludeTopology: resource.get("excludeTopology").flag(false),
		MinPerNode:      new(int32(0)), // The plugin passes over a resource that has no device.
	}
	resource.unsupported("Riser adds nothing of the user's to the _INFO variable", "additionalInfo")
	switch resource.get("deviceType").choice("netDevice", "accelerator", "auxNetDevice") {
	case "accelerator":
		base.Match.Kind = v1alpha1.KindAccelerator
	case "auxNetDevice":
		resource.lose("left out: Riser does not serve subfunctions")
		return nil
	}
	for _, selector := range resource.get("selectors").oneOrMany() {
		for _, pool := range selectorPools(selector, base) {
			if len(pools) > 0 && pools[0].Mode != pool.Mode {
				selector.lose("left out: one resource cannot have both VFIO and kernel devices. Give these another name")
				break
			}
			pools = append(pools, pool)
		}
	}
	return pools
}

func selectorPools(selector field, pool v1alpha1.Pool) (pools []v1alpha1.Pool) {
	// Without one of these the pool would be wider than it was.
	for _, name := range []string{"acpiIndexes", "ddpProfiles", "pKeys", "vdpaType", "auxTypes"} {
		narrowing := selector.get(name)
		if narrowing.ignore(); narrowing.set() {
			selector.lose("left out: Riser cannot select by %s. Name the devices by address", name)
			return nil
		}
	}
	match := &pool.Match
	match.Vendors, match.DeviceIDs, match.Drivers = selector.get("vendors").texts(), selector.get("devices").texts(), selector.get("drivers").texts()
	pool.RDMA, pool.VhostNet = selector.get("isRdma").flag(false), selector.get("needVhostNet").flag(false)
	for _, link := range selector.get("linkTypes").items() {
		if kind, known := map[string]v1alpha1.LinkType{"ether": v1alpha1.LinkEthernet, "infiniband": v1alpha1.LinkInfiniBand}[link.text()]; known {
			match.LinkTypes = append(match.LinkTypes, kind)
		} else {
			link.refuse("must be ether or infiniband")
		}
	}
	if !chooseMode(selector.get("drivers"), &pool) {
		selector.ignore()
		return nil
	}
	reportOtherMatches(selector, pool)

	ports := selector.get("rootDevices").texts()
	if own := selector.get("pciAddresses").texts(); len(own) > 0 {
		selector.unsupported("Riser has one list of addresses, and pciAddresses fills it", "rootDevices")
		ports = own
	}
	for _, byAddress := range byRange(pool, ports, func(m *v1alpha1.Match) *[]string { return &m.Addresses }) {
		pools = append(pools, byRange(byAddress, selector.get("pfNames").texts(), func(m *v1alpha1.Match) *[]string { return &m.Interfaces })...)
	}
	return pools
}

// reportOtherMatches names the fields that pick other devices in Riser than in the plugin.
func reportOtherMatches(selector field, pool v1alpha1.Pool) {
	match := pool.Match
	onlyMellanox := slices.Equal(match.Vendors, []string{"15b3"}) || slices.Equal(match.Drivers, []string{"mlx5_core"})
	if pool.RDMA && !onlyMellanox && len(match.DeviceIDs) == 0 {
		selector.get("isRdma").lose("a device without RDMA is an error in this pool, where the plugin passed it over. Narrow the match to those that have it")
	}
	for _, id := range match.DeviceIDs {
		if name := cardName(match.Vendors, id); name != "" && match.Kind == v1alpha1.KindNIC {
			selector.get("devices").lose("%s is a card (%s), and in Riser a card's ID also matches its VFs. Exclude the cards that have VFs, or put this pool last", id, name)
		}
	}
}

var pciIDs = sync.OnceValue(func() pciids.Interface { return pciids.NewDB() })

// cardName returns the PCI ID table's name for a device ID, unless that is unknown or a VF's.
func cardName(vendors []string, deviceID string) (name string) {
	if len(vendors) == 0 {
		vendors = []string{"8086", "15b3", "14e4"}
	}
	for _, vendor := range vendors {
		v, _ := strconv.ParseUint(vendor, 16, 16)
		d, _ := strconv.ParseUint(deviceID, 16, 16)
		known, _ := pciIDs().GetDeviceName(uint16(v), uint16(d))
		if strings.Contains(known, "Virtual") || strings.Contains(known, "VF") {
			return ""
		}
		name = cmp.Or(name, known)
	}
	return name
}

// chooseMode gives a pool the mode in which its devices are now, and reports whether there is one.
func chooseMode(drivers field, pool *v1alpha1.Pool) bool {
	userSpace := func(driver string) bool { return strings.Contains(driver, "vfio") || strings.Contains(driver, "uio") }
	listed := pool.Match.Drivers
	switch kernel := slices.DeleteFunc(slices.Clone(listed), userSpace); {
	case pool.Match.Kind == v1alpha1.KindNIC && len(listed) == 0:
		drivers.mention("omitted, so Riser puts each device that matches on its kernel driver")
	case pool.Match.Kind == v1alpha1.KindNIC && len(kernel) == len(listed):
	case slices.Equal(listed, []string{"vfio-pci"}):
		pool.Mode = v1alpha1.ModeVFIO
	case slices.Contains(listed, "vfio-pci") || len(listed) == 0:
		pool.Mode, pool.Match.Drivers = v1alpha1.ModeVFIO, []string{"vfio-pci"}
		drivers.lose("only the devices on vfio-pci are kept, as a pool has one mode")
	case pool.Match.Kind == v1alpha1.KindNIC && len(kernel) > 0:
		pool.Match.Drivers = kernel
		drivers.lose("the devices on UIO drivers are left out. Use vfio-pci")
	default:
		drivers.lose("left out: Riser serves these devices only through vfio-pci")
		return false
	}
	return true
}
