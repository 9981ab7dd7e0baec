package convert

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The MIG strategies of NVIDIA's device plugin.
const (
	migNone   = "none"
	migSingle = "single"
	migMixed  = "mixed"
)

const throughCDI = "Riser gives containers their GPUs through CDI"

// nvidiaPlugin is one installation of NVIDIA's device plugin.
type nvidiaPlugin struct {
	from  field
	nodes metav1.LabelSelector
	// settings are by the name of their variable, and win over those in a configuration.
	settings settings
	// strategy is the MIG strategy if nothing sets one. It is empty if that is not known.
	strategy string
	// operated is true for the operator's plugin, which is told where the driver is.
	operated bool
	// operatorsDriver is true if that operator installs the driver too.
	operatorsDriver bool
	// version is the zero value if nothing says how the plugin runs.
	version pluginVersion

	// configs are by the value of label that chooses each. That of every node without the label has the key "".
	configs map[string]*config
	label   string
	// byDefault and then fallbacks choose for a node without the label.
	byDefault setting
	fallbacks []string
}

// pluginFlags reads the settings that have the same names in the chart's values and under a configuration's flags.
func pluginFlags(flags field) settings {
	found := settings{}
	for key, name := range map[string]string{
		"migStrategy": "MIG_STRATEGY", "nvidiaDriverRoot": "NVIDIA_DRIVER_ROOT", "nvidiaDevRoot": "NVIDIA_DEV_ROOT", "gdsEnabled": "GDS_ENABLED",
		"gdrcopyEnabled": "GDRCOPY_ENABLED", "mofedEnabled": "MOFED_ENABLED", "deviceDiscoveryStrategy": "DEVICE_DISCOVERY_STRATEGY",
	} {
		if given := flags.get(key).setting(); given.given() {
			found[name] = given
		}
	}
	return found
}

// pluginSettings names the plugin's flags as their variables, over which they win.
func pluginSettings(flags, env settings) settings {
	for flag, given := range flags {
		name := strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
		if name == "DRIVER_ROOT" || name == "DEV_ROOT" {
			name = "NVIDIA_" + name
		}
		env[name] = given
	}
	return env
}

// chooseFrom gives the plugin a ConfigMap, which may be nil, among whose keys the nodes choose. Plain files can stand in for it.
func (p *nvidiaPlugin) chooseFrom(name field, in *configMap) {
	configs := configsIn(name.pluginConfigs, in)
	if in == nil {
		configs = plainFiles(name.pluginConfigs)
	} else {
		for key, value := range in.data.entries() {
			if configOf(configs, in, key) == nil {
				value.lose("this is no configuration of the plugin, so a node that chooses it gets the default one. Correct it, or remove it")
			}
		}
	}
	if len(configs) == 0 {
		name.about().lose("the plugin's configuration is missing, so no GPU is shared. Import its ConfigMap too")
	}
	p.use(configs...)
}

func (p *nvidiaPlugin) use(configs ...*config) {
	p.configs = map[string]*config{}
	for _, c := range configs {
		if c.used = true; p.configs[c.key] != nil {
			c.lose("left out, as another configuration of the device plugin has its place. Import only the one that is in use")
		} else {
			p.configs[c.key] = c
		}
	}
}

// plugins returns every installation. Configurations that none of them reads make one of their own, on every node.
func (op *gpuOperator) plugins() []*nvidiaPlugin {
	plugins := op.nvidiaPlugins
	for _, w := range op.running(nvidiaPluginProgram) {
		plugins = append(plugins, w.nvidiaPlugin())
	}
	if op.spec.present() {
		if plugin := op.operatedPlugin(); plugin != nil {
			plugins = append(plugins, plugin)
		}
	}
	unread := op.unreadConfigs()
	if len(plugins) > 0 || op.spec.present() {
		for _, c := range unread {
			c.lose("left out, as no device plugin here is told to read it. If one does read it, import its Helm values or its DaemonSet too")
		}
		return plugins
	}
	if len(unread)+len(op.migConfigs) == 0 {
		return nil
	}
	alone := &nvidiaPlugin{from: slices.Concat(unread, op.migConfigs)[0].about(), label: labelPluginConfig, fallbacks: []string{"named", "single"}}
	alone.from.lose("nothing here says how NVIDIA's plugin runs, so its nodes, its flags and its default configuration are guesses. " +
		"Import its Helm values, its ClusterPolicy or its DaemonSet too")
	alone.use(unread...)
	return []*nvidiaPlugin{alone}
}

func (im *importer) unreadConfigs() []*config {
	return slices.DeleteFunc(slices.Clone(im.pluginConfigs), func(c *config) bool { return c.used })
}

// operatedPlugin returns nil if the ClusterPolicy turns the plugin off.
func (op *gpuOperator) operatedPlugin() *nvidiaPlugin {
	part, strategy := op.spec.get("devicePlugin"), op.spec.get("mig.strategy").setting()
	if !part.get("enabled").flag(true) {
		part.mention("the operator's plugin is off, so no pool comes from here")
		return nil
	}
	plugin := &nvidiaPlugin{
		from: op.spec.about(), settings: pluginSettings(arguments(part.get("args").items()), variables(part.get("env"))), operated: true,
		nodes: metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{requiring(labelPlugin, metav1.LabelSelectorOpNotIn, "false")}},
		label: labelPluginConfig, byDefault: part.get("config.default").setting(), fallbacks: []string{"empty"}, operatorsDriver: len(op.drivers) > 0,
		version: pluginVersion{part.get("version"), cmp.Or(part.get("version").text(), imageTag(part.get("image").text())), "set this to the version that runs"},
	}
	if plugin.version.from.defaultOf != "" {
		plugin.version.howToTell = fmt.Sprintf(passVersion, gpuOperatorChart)
	}
	// The operator passes these as variables, so they win over a configuration.
	passed := settings{"MIG_STRATEGY": strategy}
	for name, path := range map[string]string{"GDS_ENABLED": "gds.enabled", "MOFED_ENABLED": "gds.enabled", "GDRCOPY_ENABLED": "gdrcopy.enabled"} {
		// For a part that is off it passes nothing, which leaves the plugin to its own default.
		if enabled := op.spec.get(path); !plugin.operatorsDriver && enabled.flag(false) {
			passed[name] = enabled.setting()
		}
	}
	for name, given := range passed {
		if given.given() && !plugin.settings[name].given() {
			plugin.settings[name] = given
		}
	}
	if name := part.get("config.name"); name.text() != "" {
		plugin.chooseFrom(name, op.configMap("", name.text()))
	} else if unread := op.unreadConfigs(); len(unread) > 0 && len(op.nvidiaPlugins) == 0 {
		name.lose("this names no ConfigMap, so the operator reads none. The policies are made as if it named the plugin's configuration in %s. If that is not in use, import again without it", unread[0].file)
		plugin.use(unread...)
	}
	return plugin
}

// nvidiaPlugin reads a DaemonSet that runs the plugin.
func (w *workload) nvidiaPlugin() *nvidiaPlugin {
	plugin := &nvidiaPlugin{from: w.root.about(), nodes: w.nodes(), settings: pluginSettings(w.adopt()), strategy: migNone, label: labelPluginConfig}
	image := w.main.get("image")
	plugin.version = pluginVersion{image, imageTag(image.text()), "give the image the tag of the version that runs"}
	// Other vendors also call their image k8s-device-plugin.
	names := strings.Join(append(w.main.get("command").texts(), image.text(), w.root.doc.Name), " ")
	if w.program == nvidiaPluginProgram && !strings.Contains(strings.ToLower(names), "nvidia") {
		image.lose("that this is NVIDIA's plugin is a guess. If it is another vendor's, delete its policy and keep it running")
	}
	file := plugin.settings.take("CONFIG_FILE")
	if file.value == "" {
		return plugin
	}
	// A second container writes that file, from the key that the node's label names.
	for _, container := range slices.Backward(w.containers()) {
		manager := pluginSettings(w.settings(container))
		if directory := manager["CONFIG_FILE_SRCDIR"]; directory.given() {
			name, _ := w.mounted(container, directory.value)
			plugin.label, plugin.byDefault = cmp.Or(manager["NODE_LABEL"].value, plugin.label), manager["DEFAULT_CONFIG"]
			plugin.fallbacks = strings.Split(manager["FALLBACK_STRATEGIES"].value, ",")
			plugin.chooseFrom(directory.from, w.root.configMap(w.root.namespace(), name))
			return plugin
		}
	}
	name, key := w.mounted(w.main, file.value)
	only := configOf(w.root.pluginConfigs, w.root.configMap(w.root.namespace(), name), key)
	if files := plainFiles(w.root.pluginConfigs); only == nil && len(files) > 0 {
		only = files[0]
	}
	if only == nil {
		file.from.lose("the plugin's configuration is missing, so no GPU is shared. Import that file, or its ConfigMap, too")
		return plugin
	}
	only.used, plugin.configs = true, map[string]*config{"": only}
	return plugin
}

// choices are by the value of the plugin's label. The choice "" is for nodes without the label, unless another choice is the default.
func (p *nvidiaPlugin) choices() (choices map[string]pluginChoice, byDefault string) {
	choices = map[string]pluginChoice{}
	names := slices.Sorted(maps.Keys(p.configs))
	for _, name := range names {
		choices[name] = p.choice(p.configs[name].field)
	}
	if p.configs[""] != nil {
		return choices, ""
	}
	if p.byDefault.value != "" && p.configs[p.byDefault.value] != nil {
		return choices, p.byDefault.value
	}
	plain := func() (map[string]pluginChoice, string) {
		choices[""] = p.choice(p.from)
		return choices, ""
	}
	if len(names) == 0 {
		return plain()
	}
	if p.byDefault.value != "" {
		p.byDefault.from.lose("the plugin's ConfigMap has no such key, so a node without the label %s gets whole GPUs. Name a key that it has", p.label)
		return plain()
	}
	for _, fallback := range p.fallbacks {
		switch {
		case fallback == "named" && p.configs["default"] != nil:
			return choices, "default"
		case fallback == "single" && len(names) == 1:
			return choices, names[0]
		case fallback == "empty":
			return plain()
		}
	}
	p.from.lose("nothing here says which configuration a node without the label %s has, so it gets whole GPUs. "+
		"Import the Helm values, the ClusterPolicy or the DaemonSet that names the default", p.label)
	return plain()
}
