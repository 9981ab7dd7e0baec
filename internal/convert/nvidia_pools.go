package convert

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"riser.io/riser/api/v1alpha1"
)

const gpuResource = "nvidia.com/gpu"

// maxCombinations bounds the policies that the two labels of a node can choose among.
const maxCombinations = 1024

// pluginChoice is one configuration of NVIDIA's device plugin.
type pluginChoice struct {
	strategy string
	// strategyFrom is the field that sets it, if one does.
	strategyFrom field
	// shared is by resource name.
	shared map[string]*sharing
}

type sharing struct {
	from     field
	name     string
	replicas int32
	// used is true once a pool has it.
	used bool
}

// migChoice is one of mig-parted's configurations. The choice's pools have yet to be named.
type migChoice struct {
	from  field
	pools []v1alpha1.Pool
}

// containerPools makes a policy for each pair of a plugin configuration and a MIG configuration.
// Their selectors exclude each other, so each node has one.
func (op *gpuOperator) containerPools() {
	plugins, defaultPlugin := op.pluginChoices()
	layouts, defaultLayout := op.migChoices()
	if !op.spec.get("devicePlugin.enabled").flag(true) {
		return
	}
	pluginNames, layoutNames := slices.Sorted(maps.Keys(plugins)), slices.Sorted(maps.Keys(layouts))
	if len(plugins)*len(layouts) > maxCombinations {
		layouts[layoutNames[len(layouts)-1]].from.refuse("its configurations and the plugin's make more than %d policies; import only those in use", maxCombinations)
		return
	}
	if len(plugins)*len(layouts) > 1 {
		op.reportRelabelling(layouts[defaultLayout].from.about())
	}
	nodes := op.pluginNodes()
	for _, pluginName := range pluginNames {
		for _, layoutName := range layoutNames {
			plugin, layout := plugins[pluginName], layouts[layoutName]
			selector := op.nodesOf(workloadContainer, slices.Concat(nodes.MatchExpressions,
				choosing(labelPluginConfig, pluginName, defaultPlugin, pluginNames), choosing(labelMIGConfig, layoutName, defaultLayout, layoutNames))...)
			selector.MatchLabels = nodes.MatchLabels
			op.emitPolicy(layout.from, &v1alpha1.DevicePolicySpec{NodeSelector: selector, Pools: plugin.pools(layout), Rollout: op.rollout}, "nvidia-gpus", pluginName, layoutName)
		}
		plugins[pluginName].reportMissingPools(slices.ContainsFunc(layoutNames, func(name string) bool { return len(layouts[name].pools) > 0 }))
	}
}

// reportRelabelling says what becomes of a node that chooses another configuration. NVIDIA's tools then evict no job.
func (op *gpuOperator) reportRelabelling(from field) {
	const slot = "a node whose label chooses another configuration takes a rollout slot"
	switch op.rollout.Drain {
	case v1alpha1.DrainManual:
		from.mention(slot + ", once `riser approve` has let it")
	case v1alpha1.DrainWait:
		from.mention(slot + ", and waits for its GPU pods")
	default:
		from.lose(slot + ", and its GPU pods can be evicted. To wait for them, in driver upgrades too, set rollout.drain: Wait in the policies nvidia-gpus-*")
	}
}

// pluginNodes selects the nodes of a plugin that runs without the operator, as far as the input tells.
func (op *gpuOperator) pluginNodes() (nodes metav1.LabelSelector) {
	if op.spec.present() || len(op.pluginConfigs) == 0 {
		return nodes
	}
	for i, w := range op.mountedBy[op.pluginConfigs[0].configMap] {
		if w.used = true; i > 0 {
			w.root.lose("left out: the policies select the nodes of the first DaemonSet that has the plugin's configuration")
			continue
		}
		nodes = w.nodes()
		for _, container := range w.pod.get("containers").items() {
			container.unsupported("Riser runs no such pod, so check what this told it", "env", "args")
		}
	}
	return nodes
}

// reportMissingPools loses what speaks of resources that no layout has given a pool.
func (c pluginChoice) reportMissingPools(sliced bool) {
	if c.strategy == "mixed" && !sliced {
		c.strategyFrom.lose("each profile needs a pool, to be offered as nvidia.com/mig-PROFILE. Import mig-parted's configuration too, or add them")
	}
	for _, name := range slices.Sorted(maps.Keys(c.shared)) {
		if shared := c.shared[name]; !shared.used {
			shared.from.lose("no pool is named %s. Add one, with sharing.replicas: %d", name, shared.replicas)
		}
	}
}

// pools names a layout's pools, and adds those of the GPUs that it leaves as they are.
func (c pluginChoice) pools(layout migChoice) []v1alpha1.Pool {
	pools, mixed := slices.Clone(layout.pools), c.strategy == "mixed"
	for i := range pools {
		// The plugin's strategy "single" refuses a node that has slices of two profiles.
		secondProfile := i > 0 && slices.Equal(pools[i].Match.DeviceIDs, pools[i-1].Match.DeviceIDs)
		mixed = mixed || secondProfile
	}
	switch {
	case len(pools) > 0 && c.strategy == "none":
		layout.from.about().lose("its slices are offered, though the MIG strategy none would ignore them")
	case mixed && c.strategy != "mixed":
		layout.from.about().mention("it mixes profiles, so its slices are named as under the MIG strategy mixed")
	}
	for i := range pools {
		if pools[i].ResourceName = gpuResource; mixed {
			pools[i].ResourceName = "nvidia.com/mig-" + strings.ReplaceAll(pools[i].MIG.Profile, "+", ".")
		}
	}
	if len(pools) == 0 && c.strategy == "single" {
		pools = append(pools, v1alpha1.Pool{ResourceName: gpuResource, Match: nvidiaGPUs(), MIG: &v1alpha1.MIG{Profile: v1alpha1.AnyProfile}})
	}
	pools = append(pools, v1alpha1.Pool{ResourceName: gpuResource, Match: nvidiaGPUs()})
	for i := range pools {
		pools[i].MinPerNode = new(int32(0))
		if shared, isShared := c.shared[pools[i].ResourceName]; isShared {
			pools[i].ResourceName, pools[i].Sharing, shared.used = shared.name, &v1alpha1.Sharing{Replicas: shared.replicas}, true
		}
	}
	return pools
}

// pluginChoices are by the value of labelPluginConfig. The choice "" is for nodes without the label, unless another choice is the default.
func (op *gpuOperator) pluginChoices() (choices map[string]pluginChoice, byDefault string) {
	given := op.spec.get("mig.strategy")
	plain := pluginChoice{strategy: cmp.Or(given.choice("none", "single", "mixed"), "single"), strategyFrom: given}
	named := op.spec.get("devicePlugin.config.name")
	choices, byDefault = map[string]pluginChoice{}, op.spec.get("devicePlugin.config.default").text()
	for _, c := range op.pluginConfigs {
		inAnotherConfigMap := named.text() != "" && c.configMap != "" && c.configMap != named.text()
		if _, taken := choices[c.key]; taken || inAnotherConfigMap {
			c.lose("left out, as another configuration of the device plugin has its place")
			continue
		}
		choices[c.key] = readPlugin(c.field, plain)
	}
	if named.text() != "" && len(choices) == 0 {
		named.lose("the plugin's configuration is missing; import the ConfigMap too")
	}
	if _, exists := choices[byDefault]; exists {
		return choices, byDefault
	}
	// Without the operator, the plugin falls back on a key named "default", and then on an only key.
	if _, exists := choices["default"]; exists && !op.spec.present() {
		return choices, "default"
	}
	if names := slices.Collect(maps.Keys(choices)); len(names) == 1 && !op.spec.present() {
		return choices, names[0]
	}
	if _, exists := choices[""]; !exists {
		choices[""] = plain
	}
	return choices, ""
}

// readPlugin returns a choice as a configuration changes it.
func readPlugin(config field, choice pluginChoice) pluginChoice {
	config.get("version").choice("v1")
	given := config.get("flags.migStrategy")
	if strategy := given.choice("none", "single", "mixed"); strategy != "" {
		choice.strategy, choice.strategyFrom = strategy, given
	}
	choice.shared = map[string]*sharing{}
	config.needless("Riser finds the driver by itself, and gives containers their GPUs through CDI",
		"flags.failOnInitError", "flags.nvidiaDriverRoot", "flags.nvidiaDevRoot", "flags.deviceDiscoveryStrategy", "flags.plugin", "flags.gfd", "flags.mpsRoot")
	config.unsupported("Riser has no such setting", "flags.gdsEnabled", "flags.gdrcopyEnabled", "flags.mofedEnabled", "imex", "sharing.timeSlicing.failRequestsGreaterThanOne")
	config.needless("the plugin ignores this. To rename a product's GPUs, give it a pool with match.products", "resources")
	config.unsupported("Riser has no MPS, so these GPUs are not shared", "sharing.mps")
	slicing := config.get("sharing.timeSlicing")
	suffix := map[bool]string{true: ".shared"}[slicing.get("renameByDefault").flag(false)]
	for _, item := range slicing.get("resources").items() {
		given := item.get("name")
		name := given.text()
		if !strings.Contains(name, "/") {
			name = "nvidia.com/" + name
		}
		choice.shared[name] = &sharing{from: given, name: name + suffix, replicas: ptr.Deref(item.get("replicas").number(), 0)}
		item.needless("the plugin ignores this. To rename GPUs, or to share only some, give them a pool", "rename", "devices")
	}
	return choice
}

// migChoices are by the value of labelMIGConfig. A choice that makes no slices is the same as none.
func (op *gpuOperator) migChoices() (choices map[string]migChoice, byDefault string) {
	manager := op.spec.get("migManager")
	byDefault = manager.get("config.default").text()
	name, enabled := manager.get("config.name"), manager.get("enabled").flag(true)
	if name.ignore(); enabled && len(op.migConfigs) == 0 && op.spec.present() {
		name.lose("nodes with the label %s keep their slices only until a reboot. Import the ConfigMap %s too", labelMIGConfig, cmp.Or(name.text(), defaultMIGConfigMap))
	}
	choices = map[string]migChoice{}
	from := op.spec
	for _, c := range slices.Concat(op.pluginConfigs, op.migConfigs) {
		if !from.present() {
			from = c.field
		}
	}
	for _, c := range op.migConfigs {
		if c.get("version").choice("v1"); !enabled {
			c.mention("it has no effect, as migManager is off")
			continue
		}
		for key, entries := range c.get("mig-configs").entries() {
			if pools := migPools(entries); len(pools) > 0 {
				choices[key] = migChoice{entries, pools}
			}
		}
	}
	if _, exists := choices[byDefault]; !exists {
		choices[""], byDefault = migChoice{from: from}, ""
	}
	return choices, byDefault
}

const defaultMIGConfigMap = "default-mig-parted-config"

func migPools(entries field) (pools []v1alpha1.Pool) {
	for _, entry := range entries.items() {
		match, devices := nvidiaGPUs(), entry.get("devices")
		for _, filter := range entry.get("device-filter").oneOrMany() {
			// A filter is a device ID and then a vendor's, as one number.
			if id := strings.TrimPrefix(strings.ToLower(filter.text()), "0x"); id != "" {
				match.DeviceIDs = append(match.DeviceIDs, strings.TrimSuffix(id, "10de"))
			}
		}
		switch layout := entry.get("mig-devices"); {
		case !entry.get("mig-enabled").flag(false) || !layout.set():
			entry.mention("Riser gives such a GPU the MIG mode that it found, so turn MIG off where others have turned it on")
		case devices.present() && devices.node.Kind == yaml.SequenceNode:
			entry.lose("left out: Riser knows a GPU by its address, and not by its index. Add a pool with match.addresses")
		default:
			devices.choice("all")
			for profile, count := range layout.entries() {
				if n := count.positive(); n != nil {
					pools = append(pools, v1alpha1.Pool{Match: match, MIG: &v1alpha1.MIG{Profile: profile, Count: n}})
				}
			}
		}
	}
	return pools
}
