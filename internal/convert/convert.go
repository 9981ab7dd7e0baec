// Package convert turns other tools' configuration into Riser's. An import keeps the meaning where it can,
// and names every setting where it cannot.
package convert

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/manifest"
)

// Options are what the sources themselves do not say.
type Options struct {
	// SRIOVPrefix is the SR-IOV operator's resource prefix. If it is empty, the documents tell it, or it is guessed.
	SRIOVPrefix string
}

// Result is an import.
type Result struct {
	// Objects are Riser's, as JSON. Each passes validation.
	Objects []json.RawMessage
	// Notes are in the order of their files and lines.
	Notes []Note
}

// Lost reports whether behaviour would change.
func (r Result) Lost() bool { return slices.ContainsFunc(r.Notes, func(n Note) bool { return n.Lost }) }

// The kinds that Import reads, besides ConfigMaps, workloads and plain files.
var (
	clusterPolicyKind  = schema.GroupKind{Group: "nvidia.com", Kind: "ClusterPolicy"}
	nvidiaDriverKind   = schema.GroupKind{Group: "nvidia.com", Kind: "NVIDIADriver"}
	deviceConfigKind   = schema.GroupKind{Group: "amd.com", Kind: "DeviceConfig"}
	sriovPolicyKind    = schema.GroupKind{Group: "sriovnetwork.openshift.io", Kind: "SriovNetworkNodePolicy"}
	sriovOperatorKind  = schema.GroupKind{Group: "sriovnetwork.openshift.io", Kind: "SriovOperatorConfig"}
	sriovPoolKind      = schema.GroupKind{Group: "sriovnetwork.openshift.io", Kind: "SriovNetworkPoolConfig"}
	sriovNetworkKind   = schema.GroupKind{Group: "sriovnetwork.openshift.io", Kind: "SriovNetwork"}
	sriovIBNetworkKind = schema.GroupKind{Group: "sriovnetwork.openshift.io", Kind: "SriovIBNetwork"}
	nodePoolKind       = schema.GroupKind{Group: "hypershift.openshift.io", Kind: "NodePool"}
)

// Kinds returns the kinds that Import reads.
func Kinds() []schema.GroupKind {
	return []schema.GroupKind{
		clusterPolicyKind, nvidiaDriverKind, deviceConfigKind, sriovPolicyKind, sriovOperatorKind, sriovPoolKind, sriovNetworkKind,
		sriovIBNetworkKind, nodePoolKind,
	}
}

// importer is the working state of one call of Import.
type importer struct {
	Options
	sources []*source
	// objects are the sources that have a kind, and the rest those that are plain configuration.
	objects                                 map[schema.GroupKind][]field
	pluginConfigs, migConfigs, sriovConfigs []config
	configMaps                              map[string]field
	workloads                               []*workload
	// mountedBy holds the DaemonSets that mount each ConfigMap.
	mountedBy map[string][]*workload

	outputs []output
	// named counts the outputs that have asked for each name.
	named    map[objectName]int
	mistakes manifest.FileErrors
	refused  map[manifest.Mistake]bool
	notes    []Note
	noted    map[Note]bool
}

type objectName struct{ kind, namespace, name string }

// config is a program's own configuration file.
type config struct {
	field
	// configMap and key are empty for a configuration that was not in a ConfigMap.
	configMap, key string
}

// output is one of Riser's objects, with where it came from.
type output struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace,omitempty"`
	} `json:"metadata"`
	Spec any `json:"spec"`

	from field
}

// Import converts documents. If they are not what their own tools accept, the error is manifest.FileErrors.
func Import(ctx context.Context, documents []manifest.Document, options Options) (Result, error) {
	im := newImporter(documents, options)
	im.findOperatorPrefix()
	for _, convert := range []func(){im.nvidia, im.amd, im.sriovPolicies, im.sriovPlugin, im.sriovNetworks, im.nodePools} {
		convert()
	}
	for _, w := range im.workloads {
		if !w.used {
			w.root.mention("skipped, as this %s runs no plugin whose configuration is here", w.root.doc.Kind)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(im.configMaps)) {
		for _, value := range im.configMaps[name].entries() {
			if !value.read[value.node] {
				value.mention("no configuration that Riser reads")
			}
		}
	}
	for _, s := range im.sources {
		s.root().reportRest()
	}
	if len(im.mistakes) > 0 {
		return Result{}, im.mistakes
	}
	result := Result{Objects: im.validOutputs(ctx)}
	if ctx.Err() != nil {
		return Result{}, context.Cause(ctx)
	}
	result.Notes = slices.SortedStableFunc(slices.Values(im.notes), func(a, b Note) int {
		return cmp.Or(cmp.Compare(a.Position.File, b.Position.File), cmp.Compare(a.Position.Line, b.Position.Line))
	})
	return result, nil
}

func newImporter(documents []manifest.Document, options Options) *importer {
	im := &importer{
		Options: options, objects: map[schema.GroupKind][]field{}, configMaps: map[string]field{}, mountedBy: map[string][]*workload{},
		named: map[objectName]int{}, refused: map[manifest.Mistake]bool{}, noted: map[Note]bool{},
	}
	for _, doc := range documents {
		root, kind := im.open(doc), schema.FromAPIVersionAndKind(doc.APIVersion, doc.Kind).GroupKind()
		if doc.Kind == "" {
			if !im.sortConfig(config{field: root}) {
				root.refuse("neither an object with apiVersion and kind, nor the configuration of a device plugin or of mig-parted")
			}
			continue
		}
		for _, name := range []string{"apiVersion", "kind", "metadata", "status"} {
			root.get(name).ignore()
		}
		switch {
		case slices.Contains(Kinds(), kind):
			im.objects[kind] = append(im.objects[kind], root.get("spec"))
		case kind == schema.GroupKind{Kind: "ConfigMap"}:
			im.openConfigMap(root)
		case kind == DaemonSetKind, kind == deploymentKind:
			im.openWorkload(root)
		case slices.ContainsFunc(Kinds(), func(known schema.GroupKind) bool { return known.Group == kind.Group }):
			root.lose("Riser does not import the kind %s", doc.Kind)
		default:
			root.mention("skipped, as a %s is no device configuration", doc.Kind)
		}
	}
	return im
}

func (im *importer) open(doc manifest.Document) field {
	s := &source{importer: im, doc: doc, read: map[*yaml.Node]bool{}, entered: map[*yaml.Node]bool{}, asked: map[*yaml.Node]bool{}}
	im.sources = append(im.sources, s)
	return s.root()
}

// sortConfig files a configuration under its program, and reports whether the program is known.
func (im *importer) sortConfig(c config) bool {
	has := func(key string) bool {
		for name := range c.entries() {
			if strings.EqualFold(name, key) {
				return true
			}
		}
		return false
	}
	switch {
	case has("resourceList"):
		c.foldCase, im.sriovConfigs = true, append(im.sriovConfigs, c)
	case has("mig-configs"):
		im.migConfigs = append(im.migConfigs, c)
	case has("sharing"), has("flags"), c.get("version").present() && c.get("version").node.Value == "v1" && !has("vgpu-configs"):
		im.pluginConfigs = append(im.pluginConfigs, c)
	default:
		return false
	}
	return true
}

var looksLikeConfig = regexp.MustCompile(`(?i)resourceList|mig-configs|timeSlicing`)

func (im *importer) openConfigMap(root field) {
	root.get("immutable").ignore()
	im.configMaps[root.doc.Name] = root.get("data")
	for key, value := range root.get("data").entries() {
		if !value.is(yaml.ScalarNode, "text") {
			continue
		}
		documents, mistakes := manifest.ParseAny(fmt.Sprintf("%s (%s, %s)", root.doc.File, root.doc.Name, key), value.node.Value)
		// Any other value need not be YAML at all.
		if looksLikeConfig.MatchString(value.node.Value) {
			im.mistakes = append(im.mistakes, mistakes...)
		}
		for _, doc := range documents {
			if inner := im.open(doc); im.sortConfig(config{inner, root.doc.Name, key}) {
				value.ignore()
			} else {
				inner.ignore()
			}
		}
	}
}

// emit adds an object. A name that is taken gets a number, unless others refer to the object by it.
func (im *importer) emit(from field, kind, namespace, name string, spec any) {
	o := output{APIVersion: v1alpha1.GroupVersion.String(), Kind: kind, Spec: spec, from: from.about()}
	wanted := objectName{kind, namespace, name}
	given := wanted
	for im.named[given] > 0 {
		if kind != "DevicePolicy" {
			o.from.lose("left out, as an earlier object also becomes the %s %s", kind, name)
			return
		}
		im.named[wanted]++
		given.name = fmt.Sprint(name, "-", im.named[wanted])
	}
	im.named[given] = 1
	o.Metadata.Namespace, o.Metadata.Name = namespace, given.name
	im.outputs = append(im.outputs, o)
}

// emitPolicy adds a policy whose name is made of the parts that are not empty.
func (im *importer) emitPolicy(from field, spec *v1alpha1.DevicePolicySpec, parts ...string) {
	name := strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "-")
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		name = cmp.Or(v1alpha1.DNSLabel(name), "imported")
	}
	im.emit(from, "DevicePolicy", "", name, spec)
}

// validOutputs leaves out, and reports, each object that Riser would refuse.
func (im *importer) validOutputs(ctx context.Context) (valid []json.RawMessage) {
	for _, o := range im.outputs {
		if ctx.Err() != nil {
			break
		}
		data, err := json.Marshal(o)
		if err != nil {
			o.from.lose("the %s %s is left out: %v", o.Kind, o.Metadata.Name, err)
			continue
		}
		mistakes := manifest.Validate(ctx, data)
		for _, mistake := range mistakes {
			o.from.lose("the %s %s is left out, as Riser would refuse it: %s: %s", o.Kind, o.Metadata.Name, mistake.Field, mistake.Message)
		}
		if len(mistakes) == 0 {
			valid = append(valid, data)
		}
	}
	return valid
}

func (f field) namespace() string { return f.root().get("metadata.namespace").text() }

// ConfigMaps returns the names of the ConfigMaps that the documents' tools would read.
func ConfigMaps(documents []manifest.Document) []string {
	im, names := newImporter(documents, Options{}), sets.New("sriovdp-config")
	for _, spec := range im.objects[clusterPolicyKind] {
		names.Insert(cmp.Or(spec.get("migManager.config.name").text(), defaultMIGConfigMap), spec.get("devicePlugin.config.name").text(),
			spec.get("driver.kernelModuleConfig.name").text(), spec.get("vgpuManager.kernelModuleConfig.name").text())
	}
	for _, spec := range im.objects[nvidiaDriverKind] {
		names.Insert(spec.get("kernelModuleConfig.name").text())
	}
	return sets.List(names.Delete(""))
}
