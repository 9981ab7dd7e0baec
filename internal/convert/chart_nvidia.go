package convert

import (
	"cmp"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// defaultDrivers has the driver that each version of the chart gpu-operator installs unless it is told another.
var defaultDrivers = map[string]string{
	"22.9.0": "515.65.01", "22.9.1": "525.60.13", "22.9.2": "525.60.13",
	"23.3.0": "525.105.17", "23.3.1": "525.105.17", "23.3.2": "525.105.17",
	"23.6.0": "535.86.10", "23.6.1": "535.104.05", "23.6.2": "535.104.05",
	"23.9.0": "535.104.12", "23.9.1": "535.129.03", "23.9.2": "550.54.14",
	"24.3.0": "550.54.15", "24.6.0": "550.90.07", "24.6.1": "550.90.07", "24.6.2": "550.90.07",
	"24.9.0": "550.127.05", "24.9.1": "550.127.08", "24.9.2": "550.144.03",
	"25.3.0": "570.124.06", "25.3.1": "570.148.08", "25.3.2": "570.148.08", "25.3.3": "580.82.07", "25.3.4": "580.82.07",
	"25.10.0": "580.95.05", "25.10.1": "580.105.08",
	"26.3.0": "580.126.20", "26.3.1": "580.126.20", "26.3.2": "580.126.20", "26.3.3": "580.126.20",
	newestGPUOperator: "595.91.07",
}

// The modules' default versions, each from the chart's version that brought it.
var (
	defaultGDS = []dated{
		{"22.9.1", "2.14.13"},
		{"23.3.0", "2.15.1"},
		{"23.6.0", "2.16.1"},
		{"23.9.1", "2.17.5"},
		{"24.9.0", "2.20.5"},
		{"25.10.0", "2.26.6"},
		{"26.3.0", "2.27.3"},
		{"26.7.0", "2.29.4"},
	}
	defaultGDRCopy = []dated{
		{"24.3.0", "v2.4.1"},
		{"24.6.0", "v2.4.1-1"},
		{"24.9.0", "v2.4.1-2"},
		{"25.3.0", "v2.4.4"},
		{"25.3.1", "v2.5"},
		{"25.3.3", "v2.5.1"},
		{"26.3.1", "v2.5.2"},
		{"26.7.0", "v2.6"},
	}
)

// defaultPlugin has the device plugin of each version of the chart. The first stands for all earlier ones too, which have its defaults.
var defaultPlugin = []dated{{"0.0.0", "v0.18.1"}, {"26.3.0", "v0.19.0"}, {"26.3.2", "v0.19.2"}, {"26.3.3", "v0.19.3"}, {"26.7.0", "v0.20.0"}}

type dated struct{ since, value string }

// choose returns the value that holds for the release's version, or else the newest.
func (r *release) choose(values []dated) (value string) {
	for _, candidate := range values {
		if !r.before(candidate.since) {
			value = candidate.value
		}
	}
	return value
}

const newestGPUOperator = "26.7.0"

func (r *release) defaultDriver() string { return defaultDrivers[strings.TrimPrefix(r.version, "v")] }

// gpuOperatorDefaults returns those of the chart's defaults that differ from what a ClusterPolicy takes an omitted field for.
func gpuOperatorDefaults(r *release) string {
	var plugin string
	if r.exact() != nil {
		plugin = r.choose(defaultPlugin)
	}
	return fmt.Sprintf(`
devicePlugin: {version: %q}
mig: {strategy: single}
dcgmExporter: {enabled: true}
vgpuManager: {image: vgpu-manager}
gds: {repository: nvcr.io/nvidia/cloud-native, image: nvidia-fs, version: %q}
gdrcopy: {repository: nvcr.io/nvidia/cloud-native, image: gdrdrv, version: %q}
driver:
  repository: nvcr.io/nvidia
  image: driver
  version: %q
  upgradePolicy: {autoUpgrade: %t, maxParallelUpgrades: 1, maxUnavailable: 25%%}
`, plugin, r.choose(defaultGDS), r.choose(defaultGDRCopy), cmp.Or(r.defaultDriver(), defaultDrivers[newestGPUOperator]), !r.before("22.9.2"))
}

// gpuOperatorValues makes a ClusterPolicy of the values, which have nearly its shape.
func (im *importer) gpuOperatorValues(r *release, values field) {
	values.needless("Riser does not install Node Feature Discovery. If other software needs its labels, install it by itself", "nfd", "node-feature-discovery")
	values.needless("Riser detects this by itself", "platform")
	values.needless(noSuchPod, "global")
	operator := values.get("operator")
	operator.needless(noSuchPod, podSettings...)
	operator.needless(noSuchPod, "env", "nodeSelector", "affinity", "logging", "cleanupCRD", "upgradeCRD", "dnsPolicy", "dnsConfig", "leaderElection")
	r.extraObjects(values.get("extraObjects"))
	for _, part := range []string{"devicePlugin", "migManager"} {
		config := values.get(part + ".config")
		if config.get("create").flag(false) && config.get("data").set() {
			im.addConfigMap(r.namespace, config.get("name").text(), config.get("data"))
		} else {
			config.needless("it has no effect, as create is not true", "data")
		}
	}
	if dra := values.get("gpuCluster.deployCR"); dra.flag(false) {
		dra.lose("Riser does not import a GPUCluster. For DRA, give the pools api: DRA")
	}
	values.needless("it has an effect only on a GPUCluster", "draDriver")
	if deploy := values.get("clusterPolicy.deployCR"); !deploy.flag(true) {
		deploy.lose("the chart makes no ClusterPolicy, so its values configure no GPU. Import the one that you keep elsewhere")
		values.ignore()
		return
	}

	driver := values.get("driver")
	if upgrades := driver.get("upgradePolicy"); upgrades.is(yaml.MappingNode, "a set of fields") {
		upgrades.needless("the chart ignores this, and reads gpuPodDeletion", "podDeletion")
		take(upgrades.node, "podDeletion")
		put(upgrades.node, "podDeletion", take(upgrades.node, "gpuPodDeletion"))
	}
	enabled := driver.get("enabled").flag(true)
	if version := driver.get("version"); enabled && version.defaultOf != "" && r.defaultDriver() == "" {
		version.lose("%s is a guess, as it is the driver of the chart's version %s. Set it, or "+passVersion, version.text(), newestGPUOperator, r.chart)
	}
	for _, path := range []string{"gds", "gdrcopy"} {
		installs := enabled && values.get(path+".enabled").flag(false)
		if version := values.get(path + ".version"); installs && version.defaultOf != "" && r.defaultDriver() == "" {
			version.lose("%s is a guess, as this differs between the chart's versions. Set it, or "+passVersion, version.text(), r.chart)
		}
	}
	if asObject := driver.get("nvidiaDriverCRD"); asObject.get("enabled").flag(false) {
		im.splitDriver(values, enabled && asObject.get("deployDefaultCR").flag(true))
	} else {
		driver.needless("it has no effect, as it is off", "nvidiaDriverCRD")
	}
	im.objects[clusterPolicyKind] = append(im.objects[clusterPolicyKind], values)
}

// splitDriver moves the driver's values out of the ClusterPolicy and, if the chart makes one, into its default NVIDIADriver.
func (im *importer) splitDriver(values field, deploy bool) {
	driver, yes := values.get("driver"), values.newNode(yaml.ScalarNode, "true")
	remains := driver.newNode(yaml.MappingNode, "")
	put(remains, "useNvidiaDriverCRD", yes)
	put(remains, "upgradePolicy", take(driver.node, "upgradePolicy"))
	put(values.node, "driver", remains)
	if !deploy {
		driver.lose("the chart makes no NVIDIADriver, so no driver comes from these values. Import your NVIDIADriver objects too")
		return
	}
	own := take(driver.node, "nvidiaDriverCRD")
	for i := 0; i+1 < len(own.Content); i += 2 {
		if key := own.Content[i].Value; key != "enabled" && key != "deployDefaultCR" {
			put(driver.node, key, own.Content[i+1])
		}
	}
	put(driver.node, "default", yes)
	put(driver.node, "gds", take(values.node, "gds"))
	put(driver.node, "gdrcopy", take(values.node, "gdrcopy"))
	im.objects[nvidiaDriverKind] = append(im.objects[nvidiaDriverKind], values.asObject("nvidia-driver", driver.node))
}

// nvidiaPluginDefaults leaves out the chart's affinity, which takes every node that has an NVIDIA GPU.
func nvidiaPluginDefaults(*release) string { return "config: {fallbackStrategies: [named, single]}" }

func (im *importer) nvidiaPluginValues(r *release, values field) {
	if enabled := values.get("devicePlugin.enabled"); !enabled.flag(true) {
		values.mention("skipped, as devicePlugin.enabled is false")
		return
	}
	values.needless(noSuchPod, podSettings...)
	values.needless(noSuchPod, "selectorLabelsOverride", "allowDefaultNamespace", "podAnnotations", "podLabels", "securityContext", "devicePlugin.enableHostNetwork",
		"legacyDaemonsetAPI", "serviceAccount", "global", "mps")
	values.needless("Riser's agent labels the nodes", "gfd", "nfd")
	values.needless(keepRuntimeClass, "runtimeClassName")
	values.needless(throughCDI, "compatWithCPUManager", "failOnInitError", "deviceListStrategy", "deviceIDStrategy", "cdi")
	config := values.get("config")
	plugin := &nvidiaPlugin{
		from: values.about(), nodes: podNodes(values, true), settings: pluginFlags(values), strategy: migNone, label: labelPluginConfig,
		byDefault: config.get("default").setting(), fallbacks: config.get("fallbackStrategies").texts(),
	}
	tag := values.get("image.tag")
	plugin.version = pluginVersion{tag, tag.text(), fmt.Sprintf(passVersion, r.chart)}
	if tag.text() == "" && r.exact() != nil {
		plugin.version.tag = r.version
	}
	namespace := cmp.Or(values.get("namespaceOverride").text(), r.namespace)
	if name := config.get("name"); name.text() != "" {
		config.unsupported("the chart refuses this beside config.name. Remove one of the two", "map")
		plugin.chooseFrom(name, im.configMap(namespace, name.text()))
	} else if files := config.get("map"); files.set() {
		plugin.chooseFrom(files, im.addConfigMap(namespace, "config.map", files))
	} else {
		files.ignore()
		// The chart's manual has users pass a configuration with --set-file.
		if plain := plainFiles(im.pluginConfigs); len(plain) > 0 {
			files.mention("%s stands in for this", plain[0].file)
			plugin.use(plain...)
		}
	}
	im.nvidiaPlugins = append(im.nvidiaPlugins, plugin)
}
