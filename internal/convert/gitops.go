package convert

import (
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The kinds that install Helm charts.
var (
	fluxReleaseKind = schema.GroupKind{Group: "helm.toolkit.fluxcd.io", Kind: "HelmRelease"}
	argoKind        = schema.GroupKind{Group: "argoproj.io", Kind: "Application"}
	argoSetKind     = schema.GroupKind{Group: "argoproj.io", Kind: "ApplicationSet"}
	k3sChartKind    = schema.GroupKind{Group: "helm.cattle.io", Kind: "HelmChart"}
)

func deployerKinds() []schema.GroupKind {
	return []schema.GroupKind{fluxReleaseKind, argoKind, argoSetKind, k3sChartKind}
}

func (im *importer) readDeployer(root field) {
	switch spec := root.get("spec"); kindOf(root.doc) {
	case fluxReleaseKind:
		im.readHelmRelease(spec)
	case argoKind:
		root.pass("operation")
		im.readApplication(spec)
	case argoSetKind:
		im.readApplicationSet(spec)
	case k3sChartKind:
		im.readK3sChart(spec)
	}
}

var (
	// upstreamChart matches the directories in which the five projects keep their charts.
	upstreamChart = regexp.MustCompile(`^(\./)?(deployments?/|helm-charts-k8s)`)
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

func (im *importer) hasFilesIn(directory string) bool {
	return slices.ContainsFunc(im.sources, func(s *source) bool {
		absolute, err := filepath.Abs(filepath.Dir(s.doc.File))
		return err == nil && strings.HasSuffix(filepath.ToSlash(absolute), "/"+path.Clean(directory))
	})
}
