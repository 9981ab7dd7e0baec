package convert_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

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
	`^spec\.(project|destination|syncPolicy|interval|targetNamespace|install|repo)\b`: "this says where, when and from which mirror a chart is installed",
	`^spec\.sources\[\d\]\.(repoURL|helm\.releaseName)$`:                              "a chart is known by its own name",
	`^spec\.(updateStrategy|template\.spec\.(priorityClassName|tolerations))\b`:       "Riser's agent replaces the plugin's pod, and has its own",
	`\.(containers|volumes)\[\d\]\.(name|image)$`:                                     "this stays the same plugin, with the same configuration",
	`\.volumes\[1\]\.hostPath\.path$`:                                                 "a directory in which no plugin registers is only the pod's own business",
	`\.containers\[1\]\.env\[0\]\.value$`:                                             "the second container writes the chosen configuration to this file, whatever its name",
}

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

// eachChange calls try after each change of one value, and after each addition of an unknown field. It also
// goes into the texts that are files of their own, where paths start anew.
func eachChange(t *testing.T, node *yaml.Node, path string, try func(path string)) {
	const unknown = "neverHeardOf"
	before := *node
	defer func() { *node = before }()
	switch {
	case node.Kind == yaml.SequenceNode:
		for i, item := range node.Content {
			eachChange(t, item, fmt.Sprintf("%s[%d]", path, i), try)
		}
	case node.Kind == yaml.MappingNode:
		for i := 0; i < len(node.Content); i += 2 {
			eachChange(t, node.Content[i+1], strings.TrimPrefix(path+"."+node.Content[i].Value, "."), try)
		}
		node.Content = append(slices.Clone(node.Content), &yaml.Node{Kind: yaml.ScalarNode, Value: unknown}, &yaml.Node{Kind: yaml.ScalarNode, Value: "x"})
		try(strings.TrimPrefix(path+"."+unknown, "."))
	case node.Style == yaml.LiteralStyle:
		var inner yaml.Node
		require.NoError(t, yaml.Unmarshal([]byte(node.Value), &inner))
		eachChange(t, inner.Content[0], "", func(path string) {
			node.Value = marshal(t, inner.Content[0])
			try(path)
		})
	default:
		node.Value = otherValue(node.Value)
		try(path)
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
	unused := map[string]bool{}
	for pattern := range noBearing {
		unused[pattern] = true
	}
	for _, file := range files {
		for _, path := range silentSettings(t, file) {
			excused := false
			for pattern := range noBearing {
				if regexp.MustCompile(pattern).MatchString(path) {
					excused = true
					delete(unused, pattern)
				}
			}
			if !excused {
				t.Errorf("%s: %s changes neither the output nor a line, and no line names it", file, path)
			}
		}
	}
	require.Empty(t, unused, "these excuse nothing")
}

var isSwitch = regexp.MustCompile(`\.(enabled?|deploy|create)$`)

// silentSettings returns the paths in a file whose change shows nowhere.
func silentSettings(t *testing.T, file string) (silent []string) {
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	var options convert.Options
	if chart, isValues := strings.CutSuffix(filepath.Base(file), ".values.yaml"); isValues {
		options.Chart = chart
	}
	var roots []*yaml.Node
	for part := range strings.SplitSeq(string(text), "\n---\n") {
		var document yaml.Node
		require.NoError(t, yaml.Unmarshal([]byte(part), &document))
		roots = append(roots, document.Content[0])
	}
	// lines leaves out the positions, which move when a field is added.
	outcome := func() (objects string, lines []string, notes []convert.Note, err error) {
		documents, mistakes := manifest.ParseAny("in", marshal(t, roots...))
		require.Empty(t, mistakes)
		result, err := convert.Import(t.Context(), documents, options)
		for _, note := range result.Notes {
			lines = append(lines, fmt.Sprint(note.Lost, note.Field, note.Message))
		}
		slices.Sort(lines)
		return fmt.Sprintf("%s", result.Objects), lines, result.Notes, err
	}
	objects, lines, notes, err := outcome()
	require.NoError(t, err, file)
	require.NotEqual(t, "[]", objects, file)
	require.NotRegexp(t, "unknown field|would refuse", lines, file)

	var converted []string
	for _, root := range roots {
		eachChange(t, root, "", func(path string) {
			switch otherObjects, otherLines, _, err := outcome(); {
			case err == nil && otherObjects != objects && !isSwitch.MatchString(path):
				converted = append(converted, path)
			case err == nil && otherObjects == objects && slices.Equal(otherLines, lines):
				silent = append(silent, path)
			}
		})
	}
	// A line about a whole part names each setting in it, unless the part is converted: then the line is only a remark.
	return slices.DeleteFunc(silent, func(path string) bool {
		return slices.ContainsFunc(notes, func(note convert.Note) bool {
			return within(path, note.Field) && !slices.ContainsFunc(converted, func(other string) bool { return within(other, note.Field) })
		})
	})
}
