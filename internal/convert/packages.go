package convert

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"riser.io/riser/internal/manifest"
)

func isChartFile(doc manifest.Document) bool { return filepath.Base(doc.File) == "Chart.yaml" }

func isKustomization(doc manifest.Document) bool {
	return strings.HasPrefix(filepath.Base(doc.File), "kustomization.y") && doc.Kind == "" || kindOf(doc).Group == "kustomize.config.k8s.io"
}

// beside returns a test for the file that a document names by a relative path.
func (f field) beside(name string) func(file string) bool {
	wanted := filepath.Join(filepath.Dir(f.doc.File), name)
	return func(file string) bool { return filepath.Clean(file) == wanted }
}

// readChartFile reads a chart of the user's own, which installs others as its dependencies.
func (im *importer) readChartFile(root field) {
	root.ignore()
	values := im.claim(root.beside("values.yaml"))
	if r := ChartName(root.get("name").text()); r != "" && !root.get("dependencies").set() {
		im.newRelease(root, root.get("name"), r, root.get("version").text(), "").add(values...)
		return
	}
	var keys []string
	for _, dependency := range root.get("dependencies").items() {
		name := dependency.get("name")
		key := cmp.Or(dependency.get("alias").text(), name.text())
		keys = append(keys, key)
		r := im.newRelease(dependency, name, name.text(), dependency.get("version").text(), "")
		for _, outer := range values {
			if r == nil {
				outer.at(key).ignore()
			} else {
				r.add(outer.at(key))
			}
		}
		if r != nil {
			dependency.unsupported("Riser takes the chart to be installed, whatever this says. If it is off, delete its policies", "condition", "tags")
		}
	}
	for _, outer := range values {
		loseOuterValues(outer, keys...)
	}
	if len(keys) == 0 {
		root.lose("Riser does not run a chart's templates. Import what 'helm template' prints")
	}
}

// readKustomization reads the ConfigMaps and the Helm releases that kustomize would make. It applies no patch.
func (im *importer) readKustomization(root field, documents []manifest.Document) {
	const render = "import what 'kubectl kustomize' prints"
	root.pass("apiVersion", "kind", "metadata", "generatorOptions", "configurations", "commonLabels", "labels", "commonAnnotations", "helmGlobals", "sortOptions", "buildMetadata")
	root.needless("the import reads no Secret", "secretGenerator")
	root.needless("each object keeps its own name and namespace", "namespace", "namePrefix", "nameSuffix")
	root.needless(noSuchPod, "images", "replicas")
	root.unsupported("this is not applied, so "+render, "patches", "patchesStrategicMerge", "patchesJson6902", "replacements", "transformers", "generators", "vars")
	for _, resource := range slices.Concat(root.get("resources").items(), root.get("bases").items(), root.get("components").items()) {
		named := root.beside(resource.text())
		if !slices.ContainsFunc(documents, func(doc manifest.Document) bool { return named(doc.File) || named(filepath.Dir(doc.File)) }) {
			resource.lose("this is not among the files. Add it with -f, or " + render)
		}
	}
	for _, generator := range root.get("configMapGenerator").items() {
		im.generateConfigMap(generator)
	}
	for _, chart := range root.get("helmCharts").items() {
		r := im.newRelease(chart, chart.get("name"), chart.get("name").text(), chart.get("version").text(), "")
		if r == nil {
			continue
		}
		if file := chart.get("valuesFile"); file.present() {
			r.addFile(file, root.beside(file.text()))
		}
		r.add(chart.get("valuesInline"))
		for _, file := range chart.get("additionalValuesFiles").items() {
			r.addFile(file, root.beside(file.text()))
		}
		if how := chart.get("valuesMerge"); how.text() != "" && how.text() != "override" {
			how.lose("valuesInline is laid over valuesFile, as by default. If they set the same values, import what 'kubectl kustomize' prints")
		}
		chart.pass("repo", "releaseName", "namespace", "includeCRDs", "skipHooks", "skipTests", "apiVersions", "kubeVersion", "nameTemplate")
	}
}

func (im *importer) generateConfigMap(generator field) {
	generator.pass("options", "namespace", "behavior")
	generator.unsupported("this is not read. Import what 'kubectl kustomize' prints", "literals", "envs")
	generated := im.addConfigMap("", generator.get("name").text(), generator.about())
	for _, entry := range generator.get("files").items() {
		key, file, renamed := strings.Cut(entry.text(), "=")
		if !renamed {
			key, file = path.Base(key), key
		}
		roots := im.claim(generator.beside(file))
		if len(roots) == 0 {
			entry.lose("this file is not read. Add it with -f, or import what 'kubectl kustomize' prints")
		}
		for _, root := range roots {
			if !im.sortConfig(&config{field: root, in: generated, key: key}) {
				generated.files[key] = append(generated.files[key], root)
			}
		}
	}
}
