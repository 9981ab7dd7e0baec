package convert

import (
	"regexp"
	"strings"
)

func (im *importer) readApplicationSet(spec field) {
	before := len(im.releases)
	im.readApplication(spec.get("template.spec"))
	spec.pass("template.metadata", "goTemplate", "goTemplateOptions", "syncPolicy", "strategy", "preservedFields", "ignoreApplicationDifferences")
	if len(im.releases) > before || deviceWords.MatchString(spec.doc.Name) || speaksOfDevices(spec.node) {
		spec.unsupported("Riser reads only the template, and not what this fills in. If that bears on devices, import one cluster's Application", "generators", "templatePatch")
	} else {
		spec.pass("generators", "templatePatch")
	}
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

// upstreamRepository matches the repositories of the five projects. In any other, a directory that upstreamChart matches holds the user's own files.
var upstreamRepository = regexp.MustCompile(`(?i)[/:](nvidia|rocm|mellanox|k8snetworkplumbingwg)/(gpu-operator|k8s-device-plugin|(sriov-)?network-operator)(\.git)?/?$`)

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

// argoValues adds an Application's values, by Argo CD's order of precedence.
func (r *release) argoValues(helm field) {
	for _, file := range helm.get("valueFiles").items() {
		r.chartFile(file)
	}
	if object := helm.get("valuesObject"); object.present() {
		helm.needless("Argo CD ignores this beside valuesObject", "values")
		r.add(object)
	} else {
		r.addText(helm.get("values"))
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
