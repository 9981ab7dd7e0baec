package convert

import (
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"riser.io/riser/internal/manifest"
)

// newImporter sorts the documents by what they are, and turns each Helm release into the objects that it installs.
func newImporter(documents []manifest.Document, options Options) *importer {
	im := &importer{
		Options: options, origins: map[*yaml.Node]place{}, sought: map[place][]string{}, objects: map[schema.GroupKind][]field{}, configMaps: map[string][]*configMap{},
		wanted: map[objectName]bool{}, named: map[objectName]int{}, refused: map[manifest.Mistake]bool{}, noted: map[Note]bool{},
	}
	var packages []field
	for _, doc := range documents {
		if root := im.open(doc); isKustomization(doc) || isChartFile(doc) {
			packages = append(packages, root)
		} else if doc.Kind == "" {
			im.loose = append(im.loose, root)
		} else {
			im.sortObject(root)
		}
	}
	for _, root := range packages {
		if isChartFile(root.doc) {
			im.readChartFile(root)
		} else {
			im.readKustomization(root, documents)
		}
	}
	seen := map[objectName]bool{}
	for _, root := range im.deployers {
		name, before := objectName{root.doc.Kind, root.namespace(), root.doc.Name}, len(im.releases)
		if seen[name] {
			root.lose("left out, as an earlier %s has this name. If this is a patch, import what 'kubectl kustomize' prints", root.doc.Kind)
			continue
		}
		im.readDeployer(root)
		seen[name] = len(im.releases) > before
	}
	im.loose = slices.DeleteFunc(im.loose, func(root field) bool {
		mayBeValues := im.Chart != "" && !root.has("version") && !root.has("resourceList") && !root.has("mig-configs")
		return !mayBeValues && im.sortConfig(&config{field: root})
	})
	im.installReleases()
	for _, root := range im.fluxKustomizations {
		im.reportFluxKustomization(root)
	}
	for _, root := range im.loose {
		root.refuse("neither an object with apiVersion and kind, nor the configuration of a device plugin or of mig-parted. " +
			"If it holds Helm values, name their chart with --chart")
	}
	return im
}

func (im *importer) open(doc manifest.Document) field {
	s := &source{importer: im, doc: doc, read: map[*yaml.Node]bool{}, entered: map[*yaml.Node]bool{}, asked: map[*yaml.Node]bool{}}
	im.sources = append(im.sources, s)
	return s.root()
}

func kindOf(doc manifest.Document) schema.GroupKind {
	return schema.FromAPIVersionAndKind(doc.APIVersion, doc.Kind).GroupKind()
}

// sortObject files an object under its kind.
func (im *importer) sortObject(root field) {
	root.pass("apiVersion", "kind", "metadata", "status")
	switch kind := kindOf(root.doc); {
	case slices.Contains(operatorKinds(), kind):
		im.objects[kind] = append(im.objects[kind], root.get("spec"))
	case kind == configMapKind:
		root.pass("immutable")
		im.addConfigMap(root.namespace(), root.doc.Name, root.get("data"))
	case kind == daemonSetKind, kind == deploymentKind:
		im.openWorkload(root)
	case slices.Contains(deployerKinds(), kind):
		im.deployers = append(im.deployers, root)
	case kind == fluxKustomizationKind:
		im.fluxKustomizations = append(im.fluxKustomizations, root)
	case slices.Contains(chartSourceKinds(), kind):
		root.ignore()
		im.chartSources = append(im.chartSources, root)
	case slices.ContainsFunc(operatorKinds(), func(known schema.GroupKind) bool { return known.Group == kind.Group }), deviceGroups.MatchString(kind.Group):
		root.lose("Riser does not import the kind %s. Keep its operator running, or write a policy that does its work", kind.Kind)
	case kind.Kind == "Secret" && deviceWords.MatchString(root.doc.Name):
		root.mention("skipped, as the import reads no Secret")
	case wrapsDeviceConfig(root.doc.Root), kind.Kind == "HelmChartConfig" && deviceWords.MatchString(root.doc.Name):
		root.lose("skipped, though this %s has device configuration inside it. Import that from a file of its own", kind.Kind)
	default:
		root.mention("skipped, as a %s is no device configuration", kind.Kind)
	}
}

var (
	// deviceWords matches the names of things that may set up devices.
	deviceWords  = regexp.MustCompile(`(?i)gpu|nvidia|rocm|sriov|sr-iov|rdma|mellanox|network-operator|device-plugin|\bhami\b|\bmig\b`)
	deviceGroups = regexp.MustCompile(`(^|\.)(nvidia\.com|amd\.com|kmm\.sigs\.x-k8s\.io)$`)
)

// speaksOfDevices reports whether any text in a tree, which may be nil, has one of deviceWords.
func speaksOfDevices(node *yaml.Node) bool {
	return node != nil && (deviceWords.MatchString(node.Value) || slices.ContainsFunc(node.Content, speaksOfDevices))
}

// wrapsDeviceConfig reports whether a tree holds another operator's object or names one of the charts,
// as an OpenShift Template or the object of another GitOps tool does.
func wrapsDeviceConfig(node *yaml.Node) bool {
	text := func(key string) string {
		if value := lookup(node, key); value != nil {
			return value.Value
		}
		return ""
	}
	kind := schema.FromAPIVersionAndKind(text("apiVersion"), text("kind")).GroupKind()
	isObject := slices.Contains(operatorKinds(), kind) && lookup(node, "spec") != nil
	if isObject || ChartName(text("chart")) != "" || ChartName(text("chartName")) != "" {
		return true
	}
	return slices.ContainsFunc(node.Content, wrapsDeviceConfig)
}
