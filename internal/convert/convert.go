// Package convert turns other tools' configuration into Riser's. An import keeps the meaning where it can,
// and names every setting where it cannot.
package convert

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/manifest"
)

// Options are what the sources themselves do not say.
type Options struct {
	// SRIOVPrefix is the SR-IOV operator's resource prefix. If it is empty, the documents tell it, or it is guessed.
	SRIOVPrefix string
	// Chart is one of Charts, and the chart whose values the documents without a kind are.
	Chart string
	// ChartVersion decides the defaults that differ between that chart's versions. It may be empty.
	ChartVersion string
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
	nicPolicyKind      = schema.GroupKind{Group: "mellanox.com", Kind: "NicClusterPolicy"}
	nicNodePolicyKind  = schema.GroupKind{Group: "mellanox.com", Kind: "NicNodePolicy"}
	nodePoolKind       = schema.GroupKind{Group: "hypershift.openshift.io", Kind: "NodePool"}
)

// operatorKinds returns the other operators' kinds that Import converts.
func operatorKinds() []schema.GroupKind {
	return []schema.GroupKind{
		clusterPolicyKind, nvidiaDriverKind, deviceConfigKind, sriovPolicyKind, sriovOperatorKind, sriovPoolKind, sriovNetworkKind,
		sriovIBNetworkKind, nicPolicyKind, nicNodePolicyKind, nodePoolKind,
	}
}

// importer is the working state of one call of Import.
type importer struct {
	Options
	sources []*source
	// origins holds where each of a chart's merged values was written.
	origins map[*yaml.Node]place
	// sought holds the keys that a converter knows and that a field lacks.
	sought map[place][]string
	// objects holds the spec of each object of an operator's.
	objects                                 map[schema.GroupKind][]field
	pluginConfigs, migConfigs, sriovConfigs []*config
	configMaps                              map[string][]*configMap
	// wanted holds the ConfigMaps that something names, and that are not among the documents.
	wanted    map[objectName]bool
	workloads []*workload
	// deployers are the objects that may install a chart, and chartSources those from which Flux takes one.
	deployers, chartSources []field
	fluxKustomizations      []field
	// loose holds the files without a kind that nothing has claimed yet.
	loose    []field
	releases []*release
	// nvidiaPlugins are the installations of NVIDIA's device plugin that no operator runs.
	nvidiaPlugins []*nvidiaPlugin
	// extraDaemonLabels are those that the Network Operator's chart adds to the selector of the SR-IOV operator's daemon.
	extraDaemonLabels map[string]string

	outputs []output
	// pluginPolicies counts the outputs that come from the SR-IOV device plugin.
	pluginPolicies int32
	// named counts the outputs that have asked for each name.
	named    map[objectName]int
	mistakes manifest.FileErrors
	refused  map[manifest.Mistake]bool
	notes    []Note
	noted    map[Note]bool
}

type objectName struct{ kind, namespace, name string }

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
	im.convert()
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

// convert makes the outputs and the notes.
func (im *importer) convert() {
	for _, phase := range []func(){
		im.findOperatorPrefix, im.nvidia, im.amd, im.amdPlugins, im.sriovPolicies, im.sriovPlugin, im.nicPolicies, im.sriovNetworks, im.nodePools,
		im.reportWorkloads, im.reportConfigMaps,
	} {
		phase()
	}
	for _, s := range im.sources {
		s.root().reportRest()
	}
}

// emit adds an object. A name that is taken gets a number, unless others refer to the object by it.
func (im *importer) emit(from field, kind, namespace, name string, spec any) {
	o := output{APIVersion: v1alpha1.GroupVersion.String(), Kind: kind, Spec: spec, from: from.about()}
	wanted := objectName{kind, namespace, name}
	given := wanted
	for im.named[given] > 0 {
		if kind != "DevicePolicy" {
			o.from.lose("left out, as an earlier object also becomes the %s %s. Rename one of them", kind, name)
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

func (f field) namespace() string { return f.root().get("metadata.namespace").text() }
