package convert

import (
	"cmp"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The kinds that install Helm charts.
var (
	fluxReleaseKind = schema.GroupKind{Group: "helm.toolkit.fluxcd.io", Kind: "HelmRelease"}
	argoKind        = schema.GroupKind{Group: "argoproj.io", Kind: "Application"}
	argoSetKind     = schema.GroupKind{Group: "argoproj.io", Kind: "ApplicationSet"}
	k3sChartKind    = schema.GroupKind{Group: "helm.cattle.io", Kind: "HelmChart"}
)

var fluxKustomizationKind = schema.GroupKind{Group: "kustomize.toolkit.fluxcd.io", Kind: "Kustomization"}

func deployerKinds() []schema.GroupKind {
	return []schema.GroupKind{fluxReleaseKind, argoKind, argoSetKind, k3sChartKind}
}

// chartSourceKinds returns the kinds that a HelmRelease's chartRef can name.
func chartSourceKinds() []schema.GroupKind {
	return []schema.GroupKind{{Group: "source.toolkit.fluxcd.io", Kind: "OCIRepository"}, {Group: "source.toolkit.fluxcd.io", Kind: "HelmChart"}}
}

func (im *importer) readDeployer(root field) {
	switch spec := root.get("spec"); kindOf(root.doc) {
	case fluxReleaseKind:
		im.readHelmRelease(spec)
	case argoKind:
		root.pass("operation")
		im.readApplication(spec)
	case argoSetKind:
		before := len(im.releases)
		im.readApplication(spec.get("template.spec"))
		spec.pass("template.metadata", "goTemplate", "goTemplateOptions", "syncPolicy", "strategy", "preservedFields", "ignoreApplicationDifferences")
		if len(im.releases) > before || deviceWords.MatchString(root.doc.Name) || speaksOfDevices(spec.node) {
			spec.unsupported("Riser reads only the template, and not what this fills in. If that bears on devices, import one cluster's Application", "generators", "templatePatch")
		} else {
			spec.pass("generators", "templatePatch")
		}
	case k3sChartKind:
		im.readK3sChart(spec)
	}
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

var (
	quoted        = regexp.MustCompile(`^(".*"|'.*')$`)
	repositoryRef = regexp.MustCompile(`^\$[\w-]+/`)
)

// chartFile adds a values file that lies in the chart or, with a name such as $values/gpus.yaml, in another repository.
func (r *release) chartFile(name field) {
	directory, base := path.Split(path.Clean(name.text()))
	// Flux names the file of a chart in Git from the repository's root.
	inChart := directory == "" || upstreamChart.MatchString(directory) && ChartName(directory) == r.chart
	if inChart && base == "values.yaml" {
		return // These are the chart's defaults.
	}
	suffix := "/" + path.Clean(repositoryRef.ReplaceAllString(name.text(), ""))
	r.addFile(name, func(file string) bool {
		absolute, err := filepath.Abs(file)
		return err == nil && strings.HasSuffix(filepath.ToSlash(absolute), suffix)
	})
}

// addFile adds the values of a file that a field names.
func (r *release) addFile(name field, matches func(file string) bool) {
	if roots := name.claim(matches); len(roots) > 0 {
		r.add(roots...)
	} else {
		r.miss(name, "the file "+path.Base(strings.Split(name.text(), "?")[0]))
	}
}

// claim returns the documents without a kind that are in the files which match. They are then no longer loose.
func (im *importer) claim(matches func(file string) bool) (roots []field) {
	for _, s := range im.sources {
		if s.doc.Kind == "" && matches(s.doc.File) {
			roots = append(roots, s.root())
		}
	}
	im.loose = slices.DeleteFunc(im.loose, func(root field) bool { return matches(root.doc.File) })
	return roots
}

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

func (im *importer) readApplication(spec field) {
	spec.pass("project", "destination", "syncPolicy", "ignoreDifferences", "info", "revisionHistoryLimit")
	sources := spec.get("sources").items()
	if len(sources) > 0 {
		spec.needless("it has no effect beside sources", "source")
	} else if source := spec.get("source"); source.present() {
		sources = append(sources, source)
	}
	for _, source := range sources {
		if r := im.argoRelease(source, spec.get("destination.namespace").text()); r != nil {
			r.argoValues(source.get("helm"))
		}
	}
}

var (
	// upstreamChart matches the directories in which the five projects keep their charts.
	upstreamChart = regexp.MustCompile(`^(\./)?(deployments?/|helm-charts-k8s)`)
	// upstreamRepository matches those projects' repositories. In any other, such a directory holds the user's own files.
	upstreamRepository = regexp.MustCompile(`(?i)[/:](nvidia|rocm|mellanox|k8snetworkplumbingwg)/(gpu-operator|k8s-device-plugin|(sriov-)?network-operator)(\.git)?/?$`)
)

// argoRelease returns nil for a source that is none of Charts.
func (im *importer) argoRelease(source field, namespace string) *release {
	source.pass("name", "ref")
	url, directory, version := source.get("repoURL").text(), source.get("path"), source.get("targetRevision").text()
	switch chart := source.get("chart"); {
	case chart.text() != "":
		directory.ignore()
		return im.newRelease(source, chart, chart.text(), version, namespace)
	case strings.HasPrefix(url, "oci://"):
		directory.ignore()
		return im.newRelease(source, source.get("repoURL"), url, version, namespace)
	case upstreamRepository.MatchString(url) && upstreamChart.MatchString(directory.text()) && ChartName(directory.text()) != "":
		return im.newRelease(source, directory, directory.text(), version, namespace)
	case directory.text() == "":
		source.ignore() // The source only lends its files to another.
	case !deviceWords.MatchString(directory.text() + " " + source.doc.Name):
		source.mention("skipped, as it names no chart that Riser replaces")
	case im.hasFilesIn(directory.text()) && !source.get("helm").set() && !source.get("kustomize").set() && !source.get("plugin").set():
		source.mention("the files of %s are imported by themselves", directory.text())
	default:
		source.lose("its configuration is in the directory %s of a Git repository. Import that directory, or what Argo CD renders from it", directory.text())
	}
	return nil
}

func (im *importer) hasFilesIn(directory string) bool {
	return slices.ContainsFunc(im.sources, func(s *source) bool {
		absolute, err := filepath.Abs(filepath.Dir(s.doc.File))
		return err == nil && strings.HasSuffix(filepath.ToSlash(absolute), "/"+path.Clean(directory))
	})
}

// argoValues adds an Application's values, by Argo CD's order of precedence.
func (r *release) argoValues(helm field) {
	for _, file := range helm.get("valueFiles").items() {
		r.chartFile(file)
	}
	if object := helm.get("valuesObject"); object.present() {
		helm.needless("Argo CD ignores this beside valuesObject", "values")
		r.add(object)
	} else {
		r.add(helm.get("values").embedded()...)
	}
	for _, parameter := range helm.get("parameters").items() {
		isText := parameter.get("forceString").flag(false)
		if name := parameter.get("name").text(); name == "" {
			parameter.refuse("must have a name")
		} else {
			r.layers = append(r.layers, layer{from: parameter.get("value"), name: name, isText: isText})
		}
	}
	helm.unsupported("these files are not read. Write their text under valuesObject", "fileParameters")
	helm.pass("releaseName", "version", "passCredentials", "ignoreMissingValueFiles", "skipCrds", "skipSchemaValidation", "skipTests", "namespace", "kubeVersion", "apiVersions")
}

// readK3sChart reads the object with which k3s and RKE2 install a chart.
func (im *importer) readK3sChart(spec field) {
	chart := spec.get("chart")
	r := im.newRelease(spec.root(), chart, chart.text(), spec.get("version").text(), spec.get("targetNamespace").text())
	if r == nil {
		return
	}
	r.add(spec.get("valuesContent").embedded()...)
	r.add(spec.get("values"))
	for _, secret := range spec.get("valuesSecrets").items() {
		r.miss(secret, "the Secret "+secret.get("name").text())
	}
	for name, value := range spec.get("set").entries() {
		r.layers = append(r.layers, layer{from: value, name: name})
	}
	spec.pass("repo", "repoCA", "repoCAConfigMap", "createNamespace", "bootstrap", "helmVersion", "jobImage", "backOffLimit", "timeout", "failurePolicy",
		"authSecret", "authPassCredentials", "dockerRegistrySecret", "insecureSkipTLSVerify", "plainHTTP", "podSecurityContext", "securityContext", "takeOwnership")
}
