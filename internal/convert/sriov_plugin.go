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

// pluginRun is where and how the SR-IOV device plugin runs with one configuration.
type pluginRun struct {
	nodes *metav1.LabelSelector
	// prefix is empty if it is not known.
	prefix string
}

// sriovPlugin converts the SR-IOV device plugin's config.json, which serves the VFs that exist, as they are.
func (im *importer) sriovPlugin() {
	runs := map[*config][]pluginRun{}
	for _, w := range im.running(sriovPluginProgram) {
		run, configs := im.sriovDaemonSet(w)
		for _, c := range configs {
			runs[c] = append(runs[c], run)
		}
	}
	for _, c := range im.sriovConfigs {
		key := strings.TrimSuffix(c.key, "config.json")
		if runs[c] == nil {
			runs[c] = []pluginRun{{}}
			c.get("resourceList").about().lose("nothing here says where the plugin runs, so the policy selects every node. Import its DaemonSet too, or add a nodeSelector")
		} else if key != "" && !c.used {
			c.about().lose("the policy selects all of the plugin's nodes. If this key was for some nodes only, give it a nodeSelector")
		}
		for _, run := range runs[c] {
			im.emitPluginPolicy(c.field, run.nodes, configPools(c.field, run.prefix), cmp.Or(c.configMapName(), "sriov-device-plugin"), key)
		}
	}
}

// sriovDaemonSet returns how a DaemonSet runs the plugin, and the configurations that it may read.
func (im *importer) sriovDaemonSet(w *workload) (run pluginRun, configs []*config) {
	flags, env := w.adopt()
	run = pluginRun{nodes: orEveryNode(w.nodes()), prefix: pluginPrefix}
	if prefix := flags.take("resource-prefix"); prefix.given() {
		if run.prefix = prefix.value; !isPrefix(run.prefix) {
			run.prefix = ""
		}
	}
	file := cmp.Or(flags.take("config-file").value, "/etc/pcidp/config.json")
	flags.needless(noSuchPod, logFlags...)
	flags.needless("Riser always gives containers their devices through CDI", "use-cdi")
	flags.loseRest()
	env.loseRest()

	if name, key := w.mounted(w.main, file); name != "" {
		if c := configOf(im.sriovConfigs, im.configMap(w.root.namespace(), name), key); c != nil {
			c.used = true
			return run, []*config{c}
		}
	}
	// The file is made when the pod starts, or lies on the host.
	for _, name := range w.configMaps() {
		configs = append(configs, configsIn(im.sriovConfigs, im.configMap(w.root.namespace(), name))...)
	}
	if len(configs) == 0 {
		configs = plainFiles(im.sriovConfigs)
	}
	if len(configs) == 0 {
		w.root.lose("left out, as the plugin's %s is not among the files. Import that file, or its ConfigMap, too", file)
	}
	return run, configs
}

// configPools converts a config.json. The plugin's own prefix is empty if it is not known.
func configPools(config field, prefix string) (pools []v1alpha1.Pool) {
	for _, resource := range config.get("resourceList").items() {
		if prefix == "" && resource.get("resourcePrefix").text() == "" {
			config.about().lose("the prefix %s is a guess. Import the plugin's DaemonSet too, or give each resource its resourcePrefix", pluginPrefix)
		}
		pools = append(pools, pluginPools(resource, cmp.Or(prefix, pluginPrefix))...)
	}
	return pools
}

// emitPluginPolicy adds a policy that comes after all earlier ones. The plugin makes no VFs, so it also
// comes after the operator's policies, whose priorities start at 0.
func (im *importer) emitPluginPolicy(from field, nodes *metav1.LabelSelector, pools []v1alpha1.Pool, name ...string) {
	if len(pools) == 0 {
		return
	}
	priority := -int32(min(len(im.objects[sriovPolicyKind]), 1)) - im.pluginPolicies
	im.pluginPolicies++
	im.emitPolicy(from, &v1alpha1.DevicePolicySpec{NodeSelector: nodes, Priority: priority, Pools: pools, Rollout: neverEvict()}, name...)
}

func pluginPools(resource field, prefix string) (pools []v1alpha1.Pool) {
	base := v1alpha1.Pool{
		ResourceName:    cmp.Or(resource.get("resourcePrefix").text(), prefix) + "/" + resource.get("resourceName").text(),
		Match:           v1alpha1.Match{Kind: v1alpha1.KindNIC},
		ExcludeTopology: resource.get("excludeTopology").flag(false),
		MinPerNode:      new(int32(0)), // The plugin passes over a resource that has no device.
	}
	resource.unsupported("Riser adds nothing of the user's to the _INFO variable. Put it in the pods' own env", "additionalInfo")
	switch resource.get("deviceType").choice("netDevice", "accelerator", "auxNetDevice") {
	case "accelerator":
		base.Match.Kind = v1alpha1.KindAccelerator
	case "auxNetDevice":
		resource.lose("left out: Riser does not serve subfunctions. Keep the plugin running for this resource")
		return nil
	}
	if selectors := resource.get("selectors"); len(selectors.oneOrMany()) == 0 || !selectors.present() {
		resource.lose("left out, as it has no selectors. Add some, or remove the resource")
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
		selector.unsupported("Riser has one list of addresses, and pciAddresses fills it. Check that each of those is under one of these", "rootDevices")
		ports = own
	}
	if named := len(ports)+len(match.DeviceIDs) > 0 || selector.get("pfNames").set(); !named && match.Kind == v1alpha1.KindNIC {
		reportWholeNICs(selector, match.Drivers)
	}
	for _, byAddress := range byRange(pool, ports, func(m *v1alpha1.Match) *[]string { return &m.Addresses }) {
		pools = append(pools, byRange(byAddress, selector.get("pfNames").texts(), func(m *v1alpha1.Match) *[]string { return &m.Interfaces })...)
	}
	return pools
}

// reportWholeNICs says that a selector which names no device gets only VFs from Riser.
func reportWholeNICs(selector field, drivers []string) {
	const how = "Riser offers such a device only if it is named, so add match.deviceIDs, match.addresses or match.interfaces"
	servesCards := func(driver string) bool { return !strings.HasSuffix(driver, "vf") && driver != "vfio-pci" }
	if len(drivers) == 0 || slices.ContainsFunc(drivers, servesCards) {
		selector.about().lose("the pool has only VFs, where the plugin also offered each whole NIC that has no VFs. " + how)
	} else {
		selector.about().mention("the pool has no whole NIC, and no VF inside a cloud VM. " + how)
	}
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
		drivers.lose("only the devices on vfio-pci are kept, as a pool has one mode. Give the others a pool with another name")
	case pool.Match.Kind == v1alpha1.KindNIC && len(kernel) > 0:
		pool.Match.Drivers = kernel
		drivers.lose("the devices on UIO drivers are left out. Use vfio-pci")
	default:
		drivers.lose("left out: Riser serves these devices only through vfio-pci. Bind them to it, or keep the plugin running for them")
		return false
	}
	return true
}
