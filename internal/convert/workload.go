package convert

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"riser.io/riser/internal/manifest"
)

// DaemonSetKind is the kind that runs device plugins. A DaemonSet holds what a plugin's configuration
// does not: its nodes and its arguments.
var DaemonSetKind = schema.GroupKind{Group: "apps", Kind: "DaemonSet"}

var deploymentKind = schema.GroupKind{Group: "apps", Kind: "Deployment"}

// workload is a DaemonSet or a Deployment. Most of its fields are no device configuration, so none is reported as unknown.
type workload struct {
	root, pod field
	// used is true once it has told a converter something.
	used bool
}

func (im *importer) openWorkload(root field) {
	root.ignore()
	w := &workload{root: root, pod: root.get("spec.template.spec")}
	im.workloads = append(im.workloads, w)
	if root.doc.Kind != DaemonSetKind.Kind {
		return
	}
	for _, name := range w.configMaps() {
		im.mountedBy[name] = append(im.mountedBy[name], w)
	}
}

func (w *workload) configMaps() (names []string) {
	for _, volume := range w.pod.get("volumes").items() {
		if name := volume.get("configMap.name").text(); name != "" {
			names = append(names, name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// PluginDaemonSets returns the DaemonSets that run a plugin which the documents configure.
func PluginDaemonSets(documents, daemonSets []manifest.Document) []manifest.Document {
	im := newImporter(slices.Concat(documents, daemonSets), Options{})
	wanted := map[string]bool{sriovOperatorConfigMap: true}
	for _, c := range im.sriovConfigs {
		wanted[c.configMap] = true
	}
	var found []manifest.Document
	for _, w := range im.workloads[max(len(im.workloads)-len(daemonSets), 0):] {
		if slices.ContainsFunc(w.configMaps(), func(name string) bool { return wanted[name] }) {
			found = append(found, w.root.doc)
		}
	}
	return found
}

// nodes returns what selects the nodes on which the pods run.
func (w *workload) nodes() metav1.LabelSelector {
	selector := w.pod.get("nodeSelector").nodeLabels()
	selector.MatchExpressions = w.pod.get("affinity.nodeAffinity").requiredAffinity()
	return selector
}

// argument returns the value of a Go program's flag, and whether a container passes it.
func (w *workload) argument(flag string) (value string, passed bool) {
	for _, container := range w.pod.get("containers").items() {
		// A shell's script holds several words in one argument.
		words := strings.Fields(strings.Join(slices.Concat(container.get("command").texts(), container.get("args").texts()), " "))
		for i, word := range words {
			name, given, joined := strings.Cut(word, "=")
			if name != "-"+flag && name != "--"+flag {
				continue
			}
			if value, passed = given, true; !joined && i+1 < len(words) {
				value = words[i+1]
			}
		}
	}
	return value, passed
}

// variable returns the value that a container gives an environment variable, or "".
func (w *workload) variable(name string) string {
	for _, container := range w.pod.get("containers").items() {
		for _, variable := range container.get("env").items() {
			if variable.get("name").text() == name {
				return variable.get("value").text()
			}
		}
	}
	return ""
}
