package convert

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/utils/ptr"

	"riser.io/riser/api/v1alpha1"
)

const gpuResource = "nvidia.com/gpu"

// maxCombinations bounds the policies that the two labels of a node can choose among.
const maxCombinations = 1024

// migChoice is one of mig-parted's configurations. The choice's pools have yet to be named.
type migChoice struct {
	from  field
	pools []v1alpha1.Pool
}

// containerPools makes the policies of each installation of the device plugin.
func (op *gpuOperator) containerPools() {
	layouts, defaultLayout := op.migChoices()
	plugins := op.plugins()
	for _, plugin := range plugins {
		op.choicePolicies(plugin, layouts, defaultLayout)
	}
	if len(plugins) == 0 && len(layouts) > 1 {
		op.migConfigs[0].about().lose("no GPU is divided, as there is no device plugin whose pools would have the slices. Import the plugin's Helm values or its DaemonSet too")
	}
}

// choicePolicies makes a policy for each pair of a plugin configuration and a MIG configuration.
// Their selectors exclude each other, so each node has one.
func (op *gpuOperator) choicePolicies(plugin *nvidiaPlugin, layouts map[string]migChoice, defaultLayout string) {
	choices, defaultChoice := plugin.choices()
	choiceNames, layoutNames := slices.Sorted(maps.Keys(choices)), slices.Sorted(maps.Keys(layouts))
	if len(choices)*len(layouts) > maxCombinations {
		plugin.from.refuse("the plugin's configurations and mig-parted's make more than %d policies; import only those in use", maxCombinations)
		return
	}
	if len(choices)*len(layouts) > 1 {
		op.reportRelabelling(plugin.from)
	}
	for _, choiceName := range choiceNames {
		choice := choices[choiceName]
		for _, layoutName := range layoutNames {
			layout, from := layouts[layoutName], plugin.from
			if len(layout.pools) > 0 {
				from = layout.from
			}
			selector := op.nodesOf(workloadContainer, slices.Concat(plugin.nodes.MatchExpressions,
				choosing(plugin.label, choiceName, defaultChoice, choiceNames), choosing(labelMIGConfig, layoutName, defaultLayout, layoutNames))...)
			selector.MatchLabels = plugin.nodes.MatchLabels
			policy := &v1alpha1.DevicePolicySpec{
				NodeSelector: selector, HostPaths: choice.paths, Drivers: op.hostModules(choice.gds, choice.gdrcopy), Pools: choice.pools(layout), Rollout: op.rollout,
			}
			op.emitPolicy(from, policy, "nvidia-gpus", choiceName, layoutName)
		}
		choice.reportMissingPools(slices.ContainsFunc(layoutNames, func(name string) bool { return len(layouts[name].pools) > 0 }))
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
		from.lose(slot + ", and its GPU pods can be evicted. To wait for them, in driver upgrades too, set rollout.drain: Wait in each policy whose name begins with nvidia-gpus")
	}
}

// reportMissingPools loses what speaks of resources that no layout has given a pool.
func (c pluginChoice) reportMissingPools(sliced bool) {
	if c.strategy.value == migMixed && !sliced {
		c.strategy.from.lose("with the MIG strategy mixed, each profile needs a pool, to be offered as nvidia.com/mig-PROFILE. Import mig-parted's configuration too, or add them")
	}
	for _, name := range slices.Sorted(maps.Keys(c.shared)) {
		if shared := c.shared[name]; !shared.used {
			shared.from.lose("no pool is named %s. Add one, with sharing.replicas: %d", name, shared.Replicas)
		}
	}
}

// mixesProfiles reports whether one node can get units of two kinds, which the plugin's strategy "single" refuses.
func (l migChoice) mixesProfiles() bool {
	for i, pool := range l.pools {
		sameCards := func(other v1alpha1.Pool) bool {
			return slices.Equal(pool.Match.DeviceIDs, other.Match.DeviceIDs) && pool.MIG.Profile != other.MIG.Profile
		}
		if slices.ContainsFunc(l.pools[:i], sameCards) {
			return true
		}
	}
	keepsSomeWhole := slices.ContainsFunc(l.from.items(), func(entry field) bool {
		return byIndex(entry.get("devices")) && !entry.get("mig-enabled").flag(false)
	})
	return keepsSomeWhole && len(l.pools) > 0
}

// pools names a layout's pools, and adds those of the GPUs that it leaves as they are.
func (c pluginChoice) pools(layout migChoice) []v1alpha1.Pool {
	pools, strategy := slices.Clone(layout.pools), c.strategy.value
	mixed := strategy == migMixed || len(pools) > 0 && layout.mixesProfiles()
	switch {
	case len(pools) == 0:
	case strategy == migNone:
		layout.from.about().lose("its slices are offered, though the MIG strategy none would ignore them. If no node uses this layout, delete its policy")
	case mixed && strategy != migMixed:
		layout.from.about().mention("it mixes profiles, so its slices are named as under the MIG strategy mixed")
	case strategy == "":
		layout.from.about().lose("the name %s for its slices is a guess. Import what sets the plugin's MIG strategy too: the Helm values, the ClusterPolicy or the DaemonSet", gpuResource)
	}
	for i := range pools {
		if pools[i].ResourceName = gpuResource; mixed {
			pools[i].ResourceName = "nvidia.com/mig-" + strings.ReplaceAll(pools[i].MIG.Profile, "+", ".")
		}
	}
	// The plugin refuses MPS on a GPU that has slices.
	usesMPS := c.shared[gpuResource] != nil && c.shared[gpuResource].Strategy == v1alpha1.SharingMPS
	if len(pools) == 0 && cmp.Or(strategy, migSingle) == migSingle && !usesMPS {
		pools = append(pools, v1alpha1.Pool{ResourceName: gpuResource, Match: nvidiaGPUs(), MIG: &v1alpha1.MIG{Profile: v1alpha1.AnyProfile}})
	}
	pools = append(pools, v1alpha1.Pool{ResourceName: gpuResource, Match: nvidiaGPUs()})
	for i := range pools {
		pools[i].MinPerNode, pools[i].IMEXChannel = new(int32(0)), c.imex
		if shared, isShared := c.shared[pools[i].ResourceName]; isShared {
			pools[i].ResourceName, pools[i].Sharing, shared.used = shared.name, &shared.Sharing, true
		}
	}
	return c.visible(pools)
}

// visible narrows pools to the GPUs that the plugin sees, and drops those that have none left.
func (c pluginChoice) visible(pools []v1alpha1.Pool) (narrowed []v1alpha1.Pool) {
	if c.indexes == nil {
		return pools
	}
	for _, pool := range pools {
		own := pool.Match.Indexes
		pool.Match.Indexes = slices.DeleteFunc(slices.Clone(c.indexes), func(index int32) bool { return own != nil && !slices.Contains(own, index) })
		if len(pool.Match.Indexes) > 0 {
			narrowed = append(narrowed, pool)
		}
	}
	return narrowed
}

// migChoices are by the value of labelMIGConfig. A choice that makes no slices is the same as none.
func (op *gpuOperator) migChoices() (choices map[string]migChoice, byDefault string) {
	manager := op.spec.get("migManager")
	byDefault = manager.get("config.default").text()
	name, enabled, configs := manager.get("config.name"), manager.get("enabled").flag(true), op.migConfigs
	if name.ignore(); enabled && op.spec.present() {
		wanted := cmp.Or(name.text(), defaultMIGConfigMap)
		if named := configsIn(configs, op.configMap("", wanted)); len(named) > 0 {
			configs = named
		} else if len(configs) == 0 {
			name.lose("nodes with the label %s keep their slices only until a reboot. If you use MIG, import the ConfigMap %s too", labelMIGConfig, wanted)
		} else if configs[0].in != nil {
			name.lose("the operator reads the ConfigMap %s. The policies are made as if it read %s. If that is not in use, import the other in its place", wanted, configs[0].in.name)
		}
	}
	choices = map[string]migChoice{}
	for _, c := range op.migConfigs {
		c.get("version").choice("v1")
		if !enabled {
			c.mention("it has no effect, as migManager is off")
			continue
		} else if !slices.Contains(configs, c) {
			c.mention("it has no effect, as migManager reads another ConfigMap")
			continue
		}
		for key, entries := range c.get("mig-configs").entries() {
			if _, taken := choices[key]; taken {
				entries.lose("left out, as an earlier configuration of mig-parted has this name. Import only the one that is in use")
			} else if pools := migPools(entries); len(pools) > 0 {
				choices[key] = migChoice{entries, pools}
			}
		}
	}
	if _, exists := choices[byDefault]; !exists {
		choices[""], byDefault = migChoice{}, ""
	}
	return choices, byDefault
}

const defaultMIGConfigMap = "default-mig-parted-config"

func byIndex(devices field) bool { return devices.present() && devices.node.Kind == yaml.SequenceNode }

func migPools(entries field) (pools []v1alpha1.Pool) {
	for _, entry := range entries.items() {
		match, devices := nvidiaGPUs(), entry.get("devices")
		for _, filter := range entry.get("device-filter").oneOrMany() {
			// A filter is a device ID and then a vendor's, as one number.
			if id := strings.TrimPrefix(strings.ToLower(filter.text()), "0x"); id != "" {
				match.DeviceIDs = append(match.DeviceIDs, strings.TrimSuffix(id, "10de"))
			}
		}
		if byIndex(devices) {
			for _, index := range devices.items() {
				match.Indexes = append(match.Indexes, ptr.Deref(index.number(), -1))
			}
		} else {
			devices.choice("all")
		}
		switch layout := entry.get("mig-devices"); {
		case !entry.get("mig-enabled").flag(false) || !layout.set():
			layout.ignore()
			entry.about().mention("Riser turns MIG off only where it has turned it on itself. If one of these GPUs has MIG on now, turn it off by hand")
		case byIndex(devices) && len(match.Indexes) == 0:
			entry.mention("it has no effect, as it lists no GPU")
		default:
			for profile, count := range layout.entries() {
				if n := count.positive(); n != nil {
					pools = append(pools, v1alpha1.Pool{Match: match, MIG: &v1alpha1.MIG{Profile: profile, Count: n}})
				}
			}
		}
	}
	return pools
}
