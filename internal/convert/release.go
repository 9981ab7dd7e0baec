package convert

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/version"

	"riser.io/riser/internal/manifest"
)

// The charts whose values Import reads.
const (
	gpuOperatorChart     = "gpu-operator"
	nvidiaPluginChart    = "nvidia-device-plugin"
	networkOperatorChart = "network-operator"
	sriovOperatorChart   = "sriov-network-operator"
	amdOperatorChart     = "gpu-operator-charts"
)

// Charts returns the names of the charts whose values Import reads.
func Charts() []string {
	return []string{gpuOperatorChart, nvidiaPluginChart, networkOperatorChart, sriovOperatorChart, amdOperatorChart}
}

// ChartName returns the one of Charts that a name, a path or a URL ends in, or "".
func ChartName(reference string) string {
	name, _, _ := strings.Cut(path.Base(reference), ":")
	name = archiveSuffix.ReplaceAllString(name, "")
	switch {
	case slices.Contains(Charts(), name):
		return name
	case name == "sriov-network-operator-chart":
		return sriovOperatorChart
	case name == "helm-charts-k8s": // This is the chart's directory in AMD's repository.
		return amdOperatorChart
	default:
		return ""
	}
}

var archiveSuffix = regexp.MustCompile(`-v?\d+\.\d+\.\d+.*\.tgz$`)

// release is one installation of a chart.
type release struct {
	// from is what names the chart.
	from  field
	chart string
	// version and namespace are empty if they are not known.
	version, namespace string
	// layers are by rising precedence.
	layers []layer
}

// layer is one source of a release's values.
type layer struct {
	from field
	// missing says what the values are in, if that is out of reach.
	missing string
	// name is the path of the one value that from holds. If it is empty, from holds a tree of values.
	name string
	// isText keeps that one value from being read as a boolean or a null.
	isText bool
}

// add adds trees of values.
func (r *release) add(trees ...field) {
	for _, tree := range trees {
		if tree.is(yaml.MappingNode, "a set of values") {
			r.layers = append(r.layers, layer{from: tree})
		}
	}
}

func (r *release) miss(from field, what string) {
	r.layers = append(r.layers, layer{from: from, missing: what})
}

// newRelease returns nil, and says so, if the chart is none of Charts. Messages about that are placed at whole.
func (im *importer) newRelease(whole, from field, chart, version, namespace string) *release {
	if ChartName(chart) != "" {
		r := &release{from: from.about(), chart: ChartName(chart), version: version, namespace: namespace}
		im.releases = append(im.releases, r)
		return r
	}
	if deviceWords.MatchString(path.Base(chart) + " " + whole.doc.Name) {
		whole.lose("Riser does not read the values of the chart %s. If it sets up devices, import what 'helm template' prints for it", path.Base(chart))
	} else {
		whole.mention("skipped, as the chart %s is none that Riser replaces", path.Base(chart))
	}
	return nil
}

// installReleases gives the values files to their release, and reads each release.
func (im *importer) installReleases() {
	if im.Chart != "" {
		im.placeValuesFiles()
	}
	for _, r := range im.releases {
		im.install(r)
	}
}

// placeValuesFiles lets the files that --chart speaks of stand in, in their order, for the values
// that a release of that chart lacks. Without such a release they are one of their own.
func (im *importer) placeValuesFiles() {
	files := im.loose
	im.loose = nil
	var r *release
	for _, candidate := range im.releases {
		if candidate.chart != im.Chart {
			continue
		}
		if r == nil || r.lastMissing() < 0 {
			r = candidate
		}
	}
	if r == nil {
		from := field{source: &source{importer: im}, place: place{file: "--chart " + im.Chart}}
		if len(files) > 0 {
			from = files[0].about()
		} else {
			from.mention("the files have no values, so the chart's defaults are imported")
		}
		r = im.newRelease(from, from, im.Chart, "", "")
	}
	if im.ChartVersion != "" {
		r.version = im.ChartVersion
	}
	layers, last := r.layers, r.lastMissing()
	r.layers = nil
	for i, l := range layers {
		if l.missing == "" || len(files) == 0 {
			r.layers = append(r.layers, l)
			continue
		}
		count := map[bool]int{false: 1, true: len(files)}[i == last]
		l.from.mention("%s stands in for %s", files[0].file, l.missing)
		r.add(files[:count]...)
		files = files[count:]
	}
	r.add(files...)
}

func (r *release) lastMissing() int {
	for i, l := range slices.Backward(r.layers) {
		if l.missing != "" {
			return i
		}
	}
	return -1
}

// install merges a release's values over its chart's defaults, and reads them.
func (im *importer) install(r *release) {
	var merged *yaml.Node
	for _, l := range r.layers {
		switch {
		case l.missing != "":
			l.from.lose("the values in %s are not read. Put those that bear on devices in a file, and add --chart %s -f FILE", l.missing, r.chart)
		case l.name != "":
			merged = override(merged, l.name, l.from.text(), l.isText, l.from)
		default:
			merged = merge(merged, r.unwrap(l.from).clone())
		}
	}
	chart := map[string]struct {
		defaults func(*release) string
		read     func(*release, field)
	}{
		gpuOperatorChart:     {gpuOperatorDefaults, im.gpuOperatorValues},
		nvidiaPluginChart:    {nvidiaPluginDefaults, im.nvidiaPluginValues},
		networkOperatorChart: {networkOperatorDefaults, im.networkOperatorValues},
		sriovOperatorChart:   {sriovOperatorDefaults, im.sriovOperatorValues},
		amdOperatorChart:     {amdOperatorDefaults, im.amdOperatorValues},
	}[r.chart]
	documents, _ := manifest.ParseAny(r.from.file, chart.defaults(r)) // The defaults are this package's own text.
	defaults := im.open(documents[0])
	defaults.place = place{file: r.from.file, line: r.from.line, defaultOf: r.chart}
	values := im.open(manifest.Document{File: r.from.file, Root: overDefaults(defaults.clone(), merged)})
	values.pass("nameOverride", "fullnameOverride")
	chart.read(r, values)
}

// unwrap returns the chart's own values, also if they are those of a chart that has it as a dependency.
func (r *release) unwrap(values field) field {
	for key, inner := range values.entries() {
		if ChartName(key) != r.chart || inner.node.Kind != yaml.MappingNode {
			continue
		}
		loseOuterValues(values, key)
		return inner
	}
	return values
}

// loseOuterValues loses the values of a chart that wraps another, whose templates may make anything of them.
func loseOuterValues(values field, read ...string) {
	for key, value := range values.entries() {
		switch {
		case slices.Contains(read, key):
		case key == "global":
			value.mention(noSuchPod)
		case onlyAnchors(value.node):
			value.ignore()
		default:
			value.lose("this belongs to the chart that wraps the others, whose templates are not read. If it sets up devices, import what 'helm template' prints")
		}
	}
}

// passVersion is the way out of a guess, and takes the chart's name.
const passVersion = "pass --chart %s --chart-version VERSION"

// exact returns the release's version, or nil for a range of versions or an unknown one.
func (r *release) exact() *version.Version {
	exact, _ := version.ParseSemantic(r.version)
	return exact
}

// before reports whether the release is known to be older than a version.
func (r *release) before(other string) bool {
	return r.exact() != nil && r.exact().LessThan(version.MustParseSemantic(other))
}

// asObject returns a tree of values as the spec of an object that the chart makes.
func (f field) asObject(name string, spec *yaml.Node) field {
	object := *f.source
	object.doc = manifest.Document{File: f.file, Name: name, Root: spec}
	f.sources = append(f.sources, &object)
	return object.root()
}

var releaseNamespace = regexp.MustCompile(`\{\{-?\s*\$?\.Release\.Namespace\s*-?\}\}`)

// extraObjects reads a list of objects that a chart installs as they are, after running each as a template.
func (r *release) extraObjects(list field) {
	var render func(*yaml.Node) (whole bool)
	render = func(node *yaml.Node) bool {
		node.Value = releaseNamespace.ReplaceAllLiteralString(node.Value, r.namespace)
		return !strings.Contains(node.Value, "{{") && !slices.ContainsFunc(node.Content, func(inner *yaml.Node) bool { return !render(inner) })
	}
	for _, item := range list.items() {
		if !item.present() {
			item.ignore()
			continue
		}
		if !render(item.node) {
			item.lose("left out, as it is a template. If it sets up devices, import what 'helm template' prints for it")
			continue
		}
		var roots []field
		if item.node.Kind == yaml.ScalarNode {
			roots = item.embedded()
		} else {
			roots = append(roots, item.open(manifest.Document{
				File: item.file, APIVersion: item.get("apiVersion").text(), Kind: item.get("kind").text(), Name: item.get("metadata.name").text(), Root: item.node,
			}))
		}
		item.ignore()
		for _, root := range roots {
			if slices.Contains(deployerKinds(), kindOf(root.doc)) {
				root.lose("left out, as one release installs it for another. Import it from a file of its own")
			} else {
				item.sortObject(root)
			}
		}
	}
}
