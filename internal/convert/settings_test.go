package convert_test

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"riser.io/riser/internal/convert"
	"riser.io/riser/internal/manifest"
)

// noBearing has the settings that can change without a word, each with the reason why no device is affected.
// The list is model-reviewed against the sources of the charts and the operators.
var noBearing = map[string]string{
	`(^|\.)metadata(\.|$)`:                      "an object's own name, labels and annotations configure nothing",
	`(^|\.)apiVersion$`:                         "every version of a kind is read alike",
	`^(migManager|devicePlugin)\.config\.name$`: "the chart makes this ConfigMap and hands it on, under whatever name",
	`^spec\.(template\.spec\.)?(project|destination|syncPolicy|interval|targetNamespace|install|repo)\b`:                                                                 "this says where, when and from which mirror a chart is installed",
	`\.(source|sources\[\d\])\.(repoURL|helm\.releaseName)$`:                                                                                                             "a chart is known by its own name",
	`^spec\.(updateStrategy|template\.spec\.(priorityClassName|tolerations))\b`:                                                                                          "Riser's agent replaces the plugin's pod, and has its own",
	`\.(containers|volumes)\[\d\]\.(name|image)$`:                                                                                                                        "this stays the same plugin, with the same configuration",
	`\.volumes\[\d\]\.hostPath\.path$`:                                                                                                                                   "a directory in which no plugin registers is only the pod's own business",
	`(^|\.)(status|immutable)$|^operation$|^(fullname|name)Override$`:                                                                                                    "this names an object or tells its state, and configures nothing",
	`\.valueFrom\.(fieldRef|resourceFieldRef)$`:                                                                                                                          "the pod only learns its own name, node or limits",
	`^driver\.repoConfig\.name$|^spec\.chart\.spec\.(chart|version)$|\.(source|sources\[0\])\.path$`:                                                                     "the fixture has the field that excludes this one",
	`\.helm\.(apiVersions|ignoreMissingValueFiles|kubeVersion|namespace|passCredentials|skip(Crds|SchemaValidation|Tests)|version)$`:                                     "this says how Argo CD runs Helm",
	`^spec\.(template\.spec\.)?(sources?(\[0\])?\.(name|ref)|ignoreDifferences|info|revisionHistoryLimit)$`:                                                              "this is Argo CD's own bookkeeping",
	`^spec\.(chartRef\.namespace|valuesFrom\[\d\]\.(literal|optional)|commonMetadata|dependsOn|driftDetection|healthCheckExprs|kubeConfig|maxHistory|persistentClient)$`: "this says how Flux finds and tracks a release",
	`^spec\.(releaseName|rollback|serviceAccountName|storageNamespace|suspend|test|timeout|uninstall|upgrade|waitStrategy)$`:                                             "this says how and when Flux runs Helm",
	`^spec\.(accessFrom|(certS|proxyS|s)ecretRef|ignore(MissingValuesFiles)?|insecure|layerSelector|provider|reconcileStrategy|sourceRef\.kind|verify)$`:                 "this says how Flux fetches a chart",
	`^spec\.(auth(PassCredentials|Secret)|dockerRegistrySecret|insecureSkipTLSVerify|plainHTTP|repoCA(ConfigMap)?)$`:                                                     "this says how k3s fetches a chart",
	`^spec\.(backOffLimit|bootstrap|createNamespace|failurePolicy|helmVersion|jobImage|(podS|s)ecurityContext|takeOwnership)$`:                                           "this shapes the job in which k3s runs Helm",
	`^spec\.(goTemplate(Options)?|ignoreApplicationDifferences|preservedFields|strategy)$`:                                                                               "this says how Argo CD makes Applications of a set",
	`^spec\.ref\.neverHeardOf$`:                         "any other way to name a chart's version leaves it unknown, which has its own lines",
	`\.volumeMounts\[0\]\.subPath$|\.configMap\.items$`: "a node chooses among all keys of the fixture's ConfigMap",
	`^driver\.(useOpenKernelModules|upgradePolicy\.drain\.(force|deleteEmptyDir))$|^spec\.(kernelModuleType|rdma\.useHostMofed|upgradePolicy\.(maxUnavailable|podDeletion\.\w+))$|\.forceString$`: "another setting of the fixture decides the same, or turns this one off",
	`\.containers\[1\]\.env\[0\]\.value$`: "the second container writes the chosen configuration to this file, whatever its name",
}

// samples has, by its last key, a valid value for each converted setting that the fixtures lack. Many would hide a fixture's other settings, so each is added by itself.
var samples = map[string]string{
	"matchFields": "[{key: metadata.name}]", "requiredDuringSchedulingIgnoredDuringExecution": "{nodeSelectorTerms: [{}]}", "nodeSelectorTerms": "[{}]",
	"matchExpressions": "[{key: zone, operator: Exists}]", "nodeSelector": "{zone: a}", "nodeName": "worker-1", "ignoreNamespaces": "[jobs]",
	"podSelector": "a=b", "valueFrom": "{secretKeyRef: {name: a}}", "env": "[{name: A, value: b}]", "imagePullSecrets": "[pull]", "nlsEnabled": "false",
	"kernelModuleType": "proprietary", "maxParallelUpgrades": "3", "min": "2", "model": "HostPassthrough", "netFilter": "openstack/NetworkID:1",
	"drivers": "[mlx5_core]", "pfNames": "[eth1]", "pciAddresses": "['0000:05:00.2']", "rootDevices": "['0000:05:00.0']", "acpiIndexes": "['1']",
	"auxTypes": "[sf]", "ddpProfiles": "[GTP]", "pKeys": "['0x1']", "vdpaType": "vhost",
	"config":       `"{resourceList: [{resourceName: more, selectors: {drivers: [iavf]}}]}"`,
	"resourceList": "[{resourceName: more, selectors: {drivers: [iavf]}}]", "resources": "[{name: more}]", "rdmaSharedDevicePlugin": "{version: v1}",
	"parameters": "[{name: migStrategy, value: mixed}]", "valueFiles": "[more.yaml]", "sources": "[{chart: gpu-operator}]",
	"valuesSecrets": "[{name: more}]", "valuesFiles": "[more.yaml]", "chart": "gpu-operator", "ownerReferences": "[{apiVersion: nvidia.com/v1, kind: ClusterPolicy}]",
	"annotations": "{hypershift.openshift.io/kubevirt-vm-jsonpatch: a}", "command": "[config-manager]", "items": "[{key: whole, path: shared}]",
	"fieldRef": "{fieldPath: spec.nodeName}", "resourceFieldRef": "{resource: limits.cpu}", "name": "more", "configMapName": "more", "secretName": "more",
	"secretEnv": "more", "image": "more", "repository": "more", "deploy": "true", "enabled": "true", "nriPluginEnabled": "true", "force": "true",
	"deleteEmptyDir": "true", "useNvidiaDriverCRD": "true", "useOpenKernelModules": "true", "usePrecompiled": "true", "useHostMofed": "true",
	"needVhostNet": "true", "forceString": "true",
}

// readAsValues has the kinds whose fixtures are a chart's values, which the same code reads.
var readAsValues = []string{"ClusterPolicy", "DeviceConfig", "SriovOperatorConfig"}

// otherChoice has another valid value for each that is one of a few, since an invalid one would only be refused.
var otherChoice = map[string]string{
	"single": "mixed", "mixed": "single", "none": "single", "open": "proprietary", "container": "vm-passthrough", "kubevirt": "kata", "gpu": "vgpu-host-manager",
	"nvml": "tegra", "distributed": "packed", "netdevice": "vfio-pci", "netDevice": "accelerator", "eth": "ib", "ether": "infiniband", "legacy": "switchdev",
	"shared": "exclusive", "on": "off", "auto": "enable", "In": "NotIn", "802.1q": "802.1ad", "Replace": "InPlace", "RollingUpdate": "OnDelete",
	"Enable": "Disable", "Guaranteed": "Burstable", "true": "false", "false": "true", "5m": "6m", "32Gi": "16Gi", "64Gi": "32Gi", "v25.3.2": "v25.3.3",
	`{"mac": true}`: `{"ips": true}`, `{"type": "static"}`: `{"type": "dhcp"}`, `{"type": "tuning"}`: `{"type": "vrf"}`,
}

func otherValue(value string) string {
	if flag, given, joined := strings.Cut(value, "="); joined {
		return flag + "=" + otherValue(given)
	}
	if n, err := strconv.Atoi(value); err == nil {
		return strconv.Itoa(n + 1)
	}
	if other, isChoice := otherChoice[value]; isChoice {
		return other
	}
	return value[:len(value)-1] + map[bool]string{false: "7", true: "6"}[strings.HasSuffix(value, "7")]
}

// change is one edit of a fixture.
type change struct {
	how string
	// path is the setting's in its file, and name is the same in every file of one source.
	path, name string
	// value is what a setting had before it was removed or set to null.
	value string
	// whole is true if that was a set of settings, each of which is also tried by itself.
	whole bool
}

const (
	changed = "changed"
	removed = "removed"
	nulled  = "set to null"
	// added is for a setting that the import knows and that the fixture lacks.
	added = "added"
)

func (c change) at(key string) change {
	next := change{path: strings.TrimPrefix(c.path+"."+key, "."), name: c.name + "." + key}
	if next.path == "spec.values" || key == "valuesObject" {
		next.name = ""
	}
	return next
}

func (c change) as(how string) change {
	c.how = how
	return c
}

func scalar(value string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: value} }

// entry returns the key and the value with which a mapping gets a setting at a path.
func entry(t *testing.T, path string) []*yaml.Node {
	if key, rest, nested := strings.Cut(path, "."); nested {
		return []*yaml.Node{scalar(key), {Kind: yaml.MappingNode, Content: entry(t, rest)}}
	}
	var value yaml.Node
	require.NoError(t, yaml.Unmarshal([]byte(cmp.Or(samples[path], "x")), &value))
	return []*yaml.Node{scalar(path), value.Content[0]}
}

// eachChange calls try after each change of one value, each removal of one, each null in its place, and each addition
// of an unknown field or of a sought one. It also goes into the texts that are files of their own, where paths start anew.
func eachChange(t *testing.T, node *yaml.Node, here change, sought []string, try func(change)) {
	const unknown = "neverHeardOf"
	before := *node
	defer func() { *node = before }()
	switch {
	case node.Kind == yaml.SequenceNode:
		for i, item := range node.Content {
			eachChange(t, item, change{path: fmt.Sprintf("%s[%d]", here.path, i), name: here.name + "[]"}, sought, try)
		}
	case node.Kind == yaml.MappingNode:
		if len(node.Content) > 3 && node.Content[0].Value == "apiVersion" {
			here.name = node.Content[3].Value
		}
		has := map[string]bool{}
		for i := 0; i < len(before.Content); i += 2 {
			key, value := before.Content[i].Value, before.Content[i+1]
			setting := here.at(key)
			eachChange(t, value, setting, sought, try)
			has[key], setting.value = true, value.Value
			setting.whole = value.Kind == yaml.MappingNode || value.Style == yaml.LiteralStyle
			node.Content = slices.Delete(slices.Clone(before.Content), i, i+2)
			try(setting.as(removed))
			node.Content = slices.Replace(slices.Clone(before.Content), i+1, i+2, scalar("null"))
			try(setting.as(nulled))
			node.Content = before.Content
		}
		node.Content = slices.Concat(before.Content, entry(t, unknown))
		try(here.at(unknown).as(changed))
		for _, path := range sought {
			rest, under := strings.CutPrefix(path, strings.TrimPrefix(here.path+".", "."))
			if key, _, _ := strings.Cut(rest, "."); under && !has[key] && !strings.Contains(rest, "[") {
				node.Content = slices.Concat(before.Content, entry(t, rest))
				try(here.at(rest).as(added))
			}
		}
	case node.Style == yaml.LiteralStyle:
		var inner yaml.Node
		require.NoError(t, yaml.Unmarshal([]byte(node.Value), &inner))
		eachChange(t, inner.Content[0], change{}, sought, func(c change) {
			node.Value = marshal(t, inner.Content[0])
			try(c)
		})
	default:
		node.Value = otherValue(node.Value)
		try(here.as(changed))
	}
}

func marshal(t *testing.T, roots ...*yaml.Node) string {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	for _, root := range roots {
		require.NoError(t, encoder.Encode(root))
	}
	require.NoError(t, encoder.Close())
	return text.String()
}

func within(path, part string) bool {
	return path == part || strings.HasPrefix(path, part+".") || strings.HasPrefix(path, part+"[")
}

func TestNoSettingChangesInSilence(t *testing.T) {
	files, _ := filepath.Glob("testdata/settings/*.yaml") // The pattern is well formed.
	require.NotEmpty(t, files)
	// A chart's own values come first, so that a release's need not have its settings added again.
	values := slices.DeleteFunc(slices.Clone(files), func(file string) bool { return !strings.HasSuffix(file, ".values.yaml") })
	files = slices.Concat(values, slices.DeleteFunc(files, func(file string) bool { return slices.Contains(values, file) }))
	excuses, unused := map[string]*regexp.Regexp{}, map[string]bool{}
	for pattern := range noBearing {
		excuses[pattern], unused[pattern] = regexp.MustCompile(pattern), true
	}
	defaults, err := os.ReadFile("testdata/defaults.txt")
	require.NoError(t, err)
	byDefault := regexp.MustCompile(`(?m)^[^#\n].*`).FindAllString(string(defaults), -1)
	for _, setting := range byDefault {
		unused[setting] = true
	}
	all := survey{inFixtures: map[string]bool{}, converted: map[string]bool{}, losses: map[string]bool{}}
	for _, file := range files {
		for _, c := range all.silentChanges(t, file) {
			setting := strings.TrimPrefix(c.name, ".") + "=" + c.value
			excused := (c.how == removed || c.how == nulled) && slices.Contains(byDefault, setting)
			delete(unused, setting)
			for pattern, excuse := range excuses {
				if excuse.MatchString(c.path) {
					excused = true
					delete(unused, pattern)
				}
			}
			if !excused {
				t.Errorf("%s: %s (%s) is %s, which changes neither the output nor a line, and no line names it", filepath.Base(file), c.path, setting, c.how)
			}
		}
	}
	for _, kind := range convert.Kinds() {
		assert.True(t, all.inFixtures[kind+".spec"] || slices.Contains(readAsValues, kind), "no fixture has a %s", kind)
	}
	for _, chart := range convert.Charts() {
		assert.Contains(t, files, "testdata/settings/"+chart+".values.yaml")
	}
	assert.Empty(t, unused, "these excuse nothing")
	for _, name := range slices.Sorted(maps.Keys(all.converted)) {
		if all.converted[name] && !all.inFixtures[name] {
			t.Errorf("the import converts %s, so put it in a fixture or in samples", name)
		}
	}
	for message := range all.losses {
		if !wayOut.MatchString(message) {
			t.Errorf("this line names no way out: %s", message)
		}
	}
}

var (
	isSwitch = regexp.MustCompile(`\.(enabled?|deploy|create)$`)
	// wayOut matches a verb that tells the admin what to do.
	wayOut = regexp.MustCompile(`(?i)(^|[.,;] |\bso )(add|apply|bind|build|change|check|choose|correct|create|delete|did you mean|exclude|give|import|install|keep|let|merge|move|name|narrow|pass|put|remove|rename|replace|run|see|select|set|stop|upgrade|use|watch|write)\b|can use`)
)

// survey is what the changes of all fixtures have shown.
type survey struct {
	// inFixtures has the name of each setting that some fixture has.
	inFixtures map[string]bool
	// converted has each setting that was added, and is true if the import converts it and samples has no valid value for it.
	converted map[string]bool
	losses    map[string]bool
}

// silentChanges returns the changes of a file that show nowhere.
func (s survey) silentChanges(t *testing.T, file string) (silent []change) {
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	var options convert.Options
	if chart, isValues := strings.CutSuffix(filepath.Base(file), ".values.yaml"); isValues {
		options.Chart = chart
	}
	im := runFiles(t, options, file)
	require.NotEmpty(t, im.Objects, file)
	require.NotRegexp(t, "unknown field|would refuse", im.losses(), file)

	var roots []*yaml.Node
	for part := range strings.SplitSeq(string(text), "\n---\n") {
		var document yaml.Node
		require.NoError(t, yaml.Unmarshal([]byte(part), &document))
		roots = append(roots, document.Content[0])
	}
	// lines leaves out the positions, which move when a field is added.
	outcome := func() (draft convert.Draft, lines []string) {
		documents, mistakes := manifest.ParseAny("in", marshal(t, roots...))
		if len(mistakes) > 0 {
			return convert.Draft{Refused: true}, nil
		}
		draft = convert.NewDraft(documents, options)
		for _, note := range draft.Notes {
			if lines = append(lines, fmt.Sprint(note.Lost, note.Field, note.Message)); note.Lost {
				s.losses[note.Message] = true
			}
		}
		slices.Sort(lines)
		return draft, lines
	}
	draft, lines := outcome()
	var converted []string
	for i, root := range roots {
		parents := draft.Sought(i)
		sought := slices.DeleteFunc(slices.Clone(parents), func(path string) bool {
			return slices.ContainsFunc(parents, func(other string) bool { return other != path && within(other, path) })
		})
		eachChange(t, root, change{}, sought, func(c change) {
			if _, tried := s.converted[c.name]; c.how == added && (tried || s.inFixtures[c.name]) {
				return
			}
			other, otherLines := outcome()
			shows := other.Refused || other.Objects != draft.Objects
			if c.how == added {
				s.converted[c.name] = other.Refused || shows && samples[c.name[strings.LastIndex(c.name, ".")+1:]] == ""
			} else {
				s.inFixtures[c.name] = true
			}
			switch {
			case !shows && slices.Equal(otherLines, lines) && !c.whole:
				silent = append(silent, c)
			case shows && !other.Refused && c.how == changed && !isSwitch.MatchString(c.path):
				converted = append(converted, c.path)
			}
		})
	}
	// A line about a whole part names each setting in it, unless the part is converted: then the line is only a remark.
	return slices.DeleteFunc(silent, func(c change) bool {
		return slices.ContainsFunc(draft.Notes, func(note convert.Note) bool {
			return within(c.path, note.Field) && !slices.ContainsFunc(converted, func(other string) bool { return within(other, note.Field) })
		})
	})
}
