package convert

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var configMapKind = schema.GroupKind{Kind: "ConfigMap"}

// configMap is a ConfigMap, or one that a chart or kustomize would make.
type configMap struct {
	namespace, name string
	data            field
	// files holds, by key, the documents that kustomize would put into it.
	files map[string][]field
}

// config is a program's own configuration file.
type config struct {
	field
	// in is nil, and key is empty, for a configuration that is a plain file.
	in  *configMap
	key string
	// used is true once it is known which plugin reads it.
	used bool
}

func (c *config) configMapName() string {
	if c.in == nil {
		return ""
	}
	return c.in.name
}

// has reports whether a mapping has a key, in any case.
func (f field) has(key string) bool {
	for name := range f.entries() {
		if strings.EqualFold(name, key) {
			return true
		}
	}
	return false
}

// sortConfig files a configuration under its program, and reports whether the program is known.
func (im *importer) sortConfig(c *config) bool {
	version := c.get("version")
	isVersion1 := version.present() && version.node.Value == "v1"
	switch {
	case c.has("resourceList"):
		c.foldCase, im.sriovConfigs = true, append(im.sriovConfigs, c)
	case c.has("mig-configs"):
		im.migConfigs = append(im.migConfigs, c)
	case c.has("vgpu-configs"):
		c.lose("Riser does not read the label nvidia.com/vgpu.config. Give each pool its vgpu.type")
	case c.has("gpu-config-profiles"):
		c.lose("Riser does not read the label dcm.amd.com/gpu-config-profile. Give each profile's nodes a pool with partition")
	case c.has("configList"):
		c.lose(noSharedRDMA)
	case c.has("nameReference"):
		c.ignore() // This only tells kustomize which fields hold names.
	case c.has("sharing"), c.has("flags"), isVersion1:
		im.pluginConfigs = append(im.pluginConfigs, c)
	default:
		return false
	}
	return true
}

var looksLikeConfig = regexp.MustCompile(`(?i)resourceList|mig-configs|timeSlicing`)

func (im *importer) addConfigMap(namespace, name string, data field) *configMap {
	added := &configMap{namespace: namespace, name: name, data: data, files: map[string][]field{}}
	im.configMaps[name] = append(im.configMaps[name], added)
	for key, value := range data.entries() {
		if !value.is(yaml.ScalarNode, "text") {
			continue
		}
		documents, mistakes := parseTemplate(fmt.Sprintf("%s (%s, %s)", value.file, name, key), value.node.Value)
		// Any other value need not be YAML at all.
		if looksLikeConfig.MatchString(value.node.Value) && !value.isTemplate() {
			im.mistakes = append(im.mistakes, mistakes...)
		}
		for _, doc := range documents {
			if inner := im.open(doc); im.sortConfig(&config{field: inner, in: added, key: key}) {
				value.ignore()
			} else {
				inner.ignore()
			}
		}
	}
	return added
}

// configMap returns nil if the documents do not have it. A namespace that is empty matches any, since
// kubectl, Helm and kustomize can each supply one.
func (im *importer) configMap(namespace, name string) (found *configMap) {
	for _, c := range im.configMaps[name] {
		if c.namespace == namespace {
			return c
		}
		if unsure := c.namespace == "" || namespace == "" || variable.MatchString(c.namespace+namespace); unsure && found == nil {
			found = c
		}
	}
	if found == nil {
		im.wanted[objectName{configMapKind.Kind, namespace, name}] = true
	}
	return found
}

// configsIn returns those of some configurations that are in a ConfigMap, which may be nil.
func configsIn(configs []*config, in *configMap) []*config {
	return slices.DeleteFunc(slices.Clone(configs), func(c *config) bool { return in == nil || c.in != in })
}

// configOf returns the configuration under one key of a ConfigMap, or nil.
func configOf(configs []*config, in *configMap, key string) *config {
	for _, c := range configsIn(configs, in) {
		if c.key == key {
			return c
		}
	}
	return nil
}

func plainFiles(configs []*config) []*config {
	return slices.DeleteFunc(slices.Clone(configs), func(c *config) bool { return c.in != nil })
}

// reportConfigMaps names the values of ConfigMaps that nothing has read.
func (im *importer) reportConfigMaps() {
	for _, name := range slices.Sorted(maps.Keys(im.configMaps)) {
		for _, c := range im.configMaps[name] {
			for key, value := range c.data.entries() {
				mayBeValues := strings.HasPrefix(key, "values.") && deviceWords.MatchString(name)
				switch {
				case value.read[value.node]:
				case mayBeValues, looksLikeConfig.MatchString(value.node.Value):
					value.lose("skipped, though it may configure devices. If it holds Helm values, import the HelmRelease that names it too")
				default:
					value.mention("no configuration that Riser reads")
				}
			}
			for _, key := range slices.Sorted(maps.Keys(c.files)) {
				for _, root := range c.files[key] {
					if !root.read[root.node] {
						root.lose("skipped, as nothing here says what reads it from the ConfigMap %s. Import the HelmRelease too", name)
					}
				}
			}
		}
	}
}
