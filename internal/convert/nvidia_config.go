package convert

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"k8s.io/utils/ptr"

	"riser.io/riser/api/v1alpha1"
)

// maxMPSReplicas is how many clients MPS serves on one GPU.
const maxMPSReplicas = 48

const noInfiniBand = "NVIDIA's plugin also gave GPU pods /dev/infiniband, and Riser does not. Let the pods that need it request a pool that has rdma too"

// pluginChoice is one configuration of NVIDIA's device plugin, with the plugin's own settings laid over it.
type pluginChoice struct {
	// strategy has no value if the MIG strategy is not known.
	strategy setting
	// shared is by resource name.
	shared       map[string]*sharing
	imex         bool
	gds, gdrcopy setting
	// indexes are the GPUs that the plugin sees, or nil if it sees all.
	indexes []int32
	paths   *v1alpha1.HostPaths
}

type sharing struct {
	v1alpha1.Sharing
	from field
	name string
	// used is true once a pool has it.
	used bool
}

// choice reads a configuration, which may be absent.
func (p *nvidiaPlugin) choice(config field) pluginChoice {
	config.get("version").choice("v1")
	given := pluginFlags(config.get("flags"))
	config.needless(throughCDI, "flags.failOnInitError", "flags.mpsRoot", "flags.useNodeFeatureAPI", "flags.gfd", "imex.required")
	config.get("flags.plugin").needless(throughCDI, "passDeviceSpecs", "deviceListStrategy", "deviceIDStrategy", "cdiAnnotationPrefix", "nvidiaCTKPath", "containerDriverRoot")
	config.needless("the plugin ignores this. To rename a product's GPUs, give it a pool with match.products", "resources")
	given["SHARED_DEVICES_ALLOCATION_POLICY"] = config.get("flags.plugin.sharedDevicesAllocationPolicy").setting()
	if channels := config.get("imex.channelIDs"); channels.present() {
		given["IMEX_CHANNEL_IDS"] = setting{strings.Join(channels.texts(), ","), channels}
	}
	for name, overridden := range given {
		if winner := p.settings[name]; overridden.given() && winner.given() && winner.value != overridden.value {
			overridden.from.mention("it has no effect, as %s wins over it", winner.from.path)
		}
	}
	maps.Copy(given, p.settings)
	p.loseDefaultDevices(given)

	choice := pluginChoice{strategy: given.take("MIG_STRATEGY"), shared: readSharing(config.get("sharing")), imex: given.take("IMEX_CHANNEL_IDS").choice("0") != ""}
	choice.strategy.value = cmp.Or(choice.strategy.choice(migNone, migSingle, migMixed), p.strategy)
	choice.gds, choice.gdrcopy = given.take("GDS_ENABLED"), given.take("GDRCOPY_ENABLED")
	choice.indexes = visibleIndexes(given.take("NVIDIA_VISIBLE_DEVICES"))
	if p.operated {
		given.needless("the operator tells the plugin where the driver is", "NVIDIA_DRIVER_ROOT", "NVIDIA_DEV_ROOT")
	} else {
		choice.paths = driverPaths(given.take("NVIDIA_DRIVER_ROOT"), given.take("NVIDIA_DEV_ROOT"))
	}
	reportPluginSettings(given)
	return choice
}

// visibleIndexes reads the GPUs that the container runtime gives the plugin's own pod.
func visibleIndexes(visible setting) (indexes []int32) {
	if slices.Contains([]string{"", "all", "void"}, visible.value) {
		return nil
	}
	for text := range strings.SplitSeq(visible.value, ",") {
		index, err := strconv.ParseUint(strings.TrimSpace(text), 10, 8)
		if err != nil {
			visible.from.lose("the pools have all of a node's GPUs. To keep to some, give them match.indexes or match.addresses")
			return nil
		}
		indexes = append(indexes, int32(index))
	}
	return indexes
}

// driverPaths returns nil for a driver that is where Riser looks anyway.
func driverPaths(root, devices setting) *v1alpha1.HostPaths {
	usual := v1alpha1.DefaultHostPaths()
	directory := path.Clean(cmp.Or(root.value, usual.RootFS))
	if devices.value != "" && !slices.Contains([]string{usual.RootFS, directory}, path.Clean(devices.value)) {
		devices.from.lose("Riser looks for the device files only in the driver's directory and in the host's /dev. Check that one of those has them")
	}
	if directory == usual.RootFS || directory == usual.DriverInstallDir {
		return nil
	}
	return &v1alpha1.HostPaths{DriverInstallDir: directory}
}

// reportPluginSettings deals with the settings that give no pool anything.
func reportPluginSettings(given settings) {
	if mofed := given.take("MOFED_ENABLED"); mofed.flag() {
		mofed.from.lose(noInfiniBand)
	}
	if discovery := given.take("DEVICE_DISCOVERY_STRATEGY"); discovery.choice("auto", "nvml", "tegra") == "tegra" {
		discovery.from.lose("Riser serves only GPUs on the PCI bus, and none that is part of a Tegra chip. Keep NVIDIA's plugin on such nodes")
	}
	if policy := given.take("SHARED_DEVICES_ALLOCATION_POLICY"); policy.choice("distributed", "packed") == "packed" {
		policy.from.lose("Riser spreads a pool's pods over its GPUs. To keep some GPUs free, give them a pool of their own with match.indexes")
	}
	if xids := given.take("DP_DISABLE_HEALTHCHECKS"); xids.value != "" {
		xids.from.lose("Riser has a list of its own of the XIDs that leave a GPU healthy. To replace that list, set health.ignoredXIDs")
	}
	given.take("KUBELET_SOCKET").kubeletPath("/var/lib/kubelet/device-plugins/kubelet.sock")
	given.needless(throughCDI, "FAIL_ON_INIT_ERROR", "PASS_DEVICE_SPECS", "DEVICE_LIST_STRATEGY", "DEVICE_ID_STRATEGY", "CDI_ANNOTATION_PREFIX", "CDI_ENABLED",
		"NVIDIA_CDI_HOOK_PATH", "NVIDIA_CTK_PATH", "DRIVER_ROOT_CTR_PATH", "CONTAINER_DRIVER_ROOT", "CDI_FEATURE_FLAGS", "CDI_DISABLE_HOOKS")
	given.needless(noSuchPod, "MPS_ROOT", "NVIDIA_MIG_MONITOR_DEVICES", "NVIDIA_DRIVER_CAPABILITIES", "IMEX_REQUIRED", "LD_LIBRARY_PATH", "TZ")
	given.loseRest()
}

// readSharing returns how each resource is shared. As in the plugin, MPS wins over time-slicing.
func readSharing(config field) map[string]*sharing {
	section, strategy, limit := config.get("timeSlicing"), v1alpha1.SharingStrategy(""), int32(v1alpha1.MaxReplicasPerNode)
	if mps := config.get("mps"); mps.get("resources").set() {
		config.needless("it has no effect beside mps", "timeSlicing")
		section, strategy, limit = mps, v1alpha1.SharingMPS, maxMPSReplicas
	} else {
		config.needless("it has no effect without resources", "mps")
	}
	usesMPS := strategy == v1alpha1.SharingMPS
	if onlyOne := section.get("failRequestsGreaterThanOne"); onlyOne.flag(usesMPS) != usesMPS {
		onlyOne.lose("Riser lets a container ask for several replicas with time-slicing, and never with MPS. Check that each of your containers asks for one")
	}
	shared := map[string]*sharing{}
	suffix := map[bool]string{true: ".shared"}[section.get("renameByDefault").flag(false)]
	for _, item := range section.get("resources").items() {
		given, count := item.get("name"), item.get("replicas")
		name, replicas := given.text(), ptr.Deref(count.number(), 0)
		if !strings.Contains(name, "/") {
			name = "nvidia.com/" + name
		}
		item.needless("the plugin ignores this. To rename GPUs, or to share only some, give them a pool", "rename", "devices")
		switch {
		case replicas < 2:
			count.lose("%s is not shared, as that takes at least 2 replicas. Set 2 or more, or remove the entry", name)
			continue
		case replicas > limit:
			count.lose("the pool has %d replicas, which is Riser's limit. Check that no GPU runs more pods than that", limit)
		}
		shared[name] = &sharing{Sharing: v1alpha1.Sharing{Strategy: strategy, Replicas: min(replicas, limit)}, from: given, name: name + suffix}
	}
	return shared
}
