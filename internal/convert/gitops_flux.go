package convert

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var fluxKustomizationKind = schema.GroupKind{Group: "kustomize.toolkit.fluxcd.io", Kind: "Kustomization"}

// chartSourceKinds returns the kinds that a HelmRelease's chartRef can name.
func chartSourceKinds() []schema.GroupKind {
	return []schema.GroupKind{{Group: "source.toolkit.fluxcd.io", Kind: "OCIRepository"}, {Group: "source.toolkit.fluxcd.io", Kind: "HelmChart"}}
}

func (im *importer) readHelmRelease(spec field) {
	chart, from := spec.get("chart.spec"), spec.get("chart.spec.chart")
	name, version := from.text(), chart.get("version").text()
	if ref := spec.get("chartRef"); ref.present() {
		from, ref = ref, ref.get("name")
		if chart, name, version = im.referredChart(from); name == "" {
			name = cmp.Or(ChartName(ref.text()), ChartName(spec.doc.Name), ref.text())
			if ChartName(name) != "" {
				from.lose("the chart %s is a guess from the name. Import the %s too", name, from.get("kind").text())
			}
		}
	}
	if name == "" && deviceWords.MatchString(spec.doc.Name) {
		spec.root().lose("left out, as it names no chart. If this is a patch, import what 'kubectl kustomize' prints")
		return
	}
	r := im.newRelease(spec.root(), from, name, version, cmp.Or(spec.get("targetNamespace").text(), spec.namespace()))
	if r == nil {
		return
	}
	for _, file := range slices.Concat(chart.get("valuesFiles").items(), chart.get("valuesFile").oneOrMany()) {
		if file.present() {
			r.chartFile(file)
		}
	}
	if kind := chart.get("sourceRef.kind").text(); slices.Contains([]string{"GitRepository", "Bucket"}, kind) && !upstreamChart.MatchString(name) {
		from.lose("this chart lies in a %s, and is taken for an unchanged copy. If it has values or templates of your own, import what 'helm template' prints", kind)
	}
	var targeted []field
	for _, ref := range spec.get("valuesFrom").items() {
		if ref.get("targetPath").text() != "" {
			targeted = append(targeted, ref)
		} else {
			r.valuesFrom(ref)
		}
	}
	r.add(spec.get("values"))
	// Flux lets a value with a targetPath win even over the release's own values.
	for _, ref := range targeted {
		r.valuesFrom(ref)
	}
	spec.unsupported("these patches are not applied. If they bear on devices, change the policy by hand", "postRenderers")
	spec.pass("interval", "timeout", "releaseName", "storageNamespace", "dependsOn", "suspend", "maxHistory", "serviceAccountName", "persistentClient",
		"kubeConfig", "driftDetection", "install", "upgrade", "test", "rollback", "uninstall", "commonMetadata", "healthCheckExprs", "waitStrategy", "chart.metadata")
	chart.pass("sourceRef", "interval", "reconcileStrategy", "verify", "ignoreMissingValuesFiles")
}

// referredChart looks up a chartRef. The name is empty if what it names is not among the documents.
func (im *importer) referredChart(ref field) (spec field, name, version string) {
	ref.pass("apiVersion", "namespace")
	kind, wanted := ref.get("kind").text(), ref.get("name").text()
	for _, root := range im.chartSources {
		if spec = root.get("spec"); root.doc.Kind == kind && root.doc.Name == wanted {
			delete(root.read, root.node) // What it has besides the chart's name and version is now worth a line.
			spec.pass("interval", "timeout", "suspend", "provider", "insecure", "secretRef", "certSecretRef", "proxySecretRef", "serviceAccountName", "layerSelector",
				"ignore", "ref", "sourceRef", "reconcileStrategy", "verify", "ignoreMissingValuesFiles", "accessFrom")
			return spec, cmp.Or(spec.get("chart").text(), spec.get("url").text()),
				cmp.Or(spec.get("version").text(), spec.get("ref.semver").text(), spec.get("ref.tag").text())
		}
	}
	return ref.about(), "", ""
}

// valuesFrom adds the values that a HelmRelease keeps in another object. Those of a Secret are never read,
// since any of them could end up in the output.
func (r *release) valuesFrom(ref field) {
	kind, name, target := ref.get("kind").text(), ref.get("name").text(), ref.get("targetPath").text()
	key := cmp.Or(ref.get("valuesKey").text(), "values.yaml")
	ref.pass("optional", "literal")
	var holder *configMap
	if kind == configMapKind.Kind {
		holder = ref.configMap(ref.namespace(), name)
	}
	switch {
	case holder != nil && target == "" && holder.files[key] != nil:
		r.add(holder.files[key]...)
	case holder == nil || !holder.data.at(key).present():
		r.miss(ref, "the "+kind+" "+name)
	case target != "":
		value := holder.data.at(key)
		if quoted.MatchString(value.text()) {
			value.node = value.newNode(yaml.ScalarNode, strings.Trim(value.text(), `"'`))
			r.layers = append(r.layers, layer{from: value, name: target, isText: true})
		} else {
			r.layers = append(r.layers, layer{from: value, name: target})
		}
	default:
		r.add(holder.data.at(key).embedded()...)
	}
}

var quoted = regexp.MustCompile(`^(".*"|'.*')$`)

// reportFluxKustomization loses what Flux would add to the files, if that may bear on devices.
func (im *importer) reportFluxKustomization(root field) {
	spec := root.get("spec")
	for _, name := range []string{"patches", "patchesStrategicMerge", "patchesJson6902", "components"} {
		if changes := spec.get(name); speaksOfDevices(changes.node) {
			changes.lose("this is not applied, so import what 'flux build kustomization' prints")
		}
	}
	if directory := spec.get("path"); deviceWords.MatchString(directory.text()) && !im.hasFilesIn(directory.text()) {
		directory.lose("the directory %s is not among the files. Add it with -f", directory.text())
	}
	root.ignore()
}
