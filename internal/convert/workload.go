package convert

import (
	"cmp"
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	daemonSetKind  = schema.GroupKind{Group: "apps", Kind: "DaemonSet"}
	deploymentKind = schema.GroupKind{Group: "apps", Kind: "Deployment"}
)

// program is what a container runs, as far as its image and command tell.
type program int

// The programs, from the least telling of a pod's purpose to the most.
const (
	unknownProgram program = iota
	// helperProgram labels nodes or serves a plugin, which Riser's agent does too.
	helperProgram
	// foreignProgram sets up or serves GPUs or NICs in a way that the import does not read.
	foreignProgram
	amdPluginProgram
	sriovPluginProgram
	nvidiaPluginProgram
)

// programs are tried in order, on a container's image and command.
var programs = []struct {
	pattern *regexp.Regexp
	program program
}{
	{regexp.MustCompile(`config-manager|gpu-feature-discovery|mps-control-daemon|labeller`), helperProgram},
	{regexp.MustCompile(`sriov\S*device-plugin|sriovdp`), sriovPluginProgram},
	{regexp.MustCompile(`(rocm|amd)[/_-]\S*k8s-device-plugin|amd-?gpu-device-plugin`), amdPluginProgram},
	{regexp.MustCompile(`(^|/|nvidia\S*)k8s-device-plugin|nvidia-device-plugin`), nvidiaPluginProgram},
	{regexp.MustCompile(`k8s-device-plugin|gpu\S*-plugin|rdma\S*-plugin|dra-driver|mig-manager|nvidia\S*(driver|installer)|gpu-installer|hami[:/]|(doca|mofed)-driver`), foreignProgram},
}

// workload is a DaemonSet or a Deployment. A DaemonSet holds what a plugin's configuration does not: its nodes and its arguments.
type workload struct {
	root, pod field
	// main is the container that runs the program.
	main    field
	program program
	// used is true once it has told a converter something.
	used bool
}

func (im *importer) openWorkload(root field) {
	root.ignore()
	w := &workload{root: root, pod: root.get("spec.template.spec")}
	w.main = w.pod.get("containers").about()
	for i, container := range w.pod.get("containers").items() {
		if runs := programOf(container); i == 0 || runs > w.program {
			w.main, w.program = container, runs
		}
	}
	im.workloads = append(im.workloads, w)
}

func programOf(container field) program {
	text := container.get("image").text() + " " + strings.Join(container.get("command").texts(), " ")
	for _, known := range programs {
		if known.pattern.MatchString(text) {
			return known.program
		}
	}
	return unknownProgram
}

// running returns the DaemonSets that run a plugin, and whose operator's own objects do not say it all.
func (im *importer) running(plugin program) (found []*workload) {
	configs := map[program][]*config{nvidiaPluginProgram: im.pluginConfigs, sriovPluginProgram: im.sriovConfigs}[plugin]
	for _, w := range im.workloads {
		// An image of the user's own is known by the configuration that it mounts.
		mountsConfig := func(name string) bool { return len(configsIn(configs, im.configMap(w.root.namespace(), name))) > 0 }
		mayRun := w.program == plugin || w.program == unknownProgram
		if !mayRun || w.used || w.root.doc.Kind != daemonSetKind.Kind || w.operated() {
			continue
		}
		if w.program == plugin || slices.ContainsFunc(w.configMaps(), mountsConfig) {
			found = append(found, w)
		}
	}
	return found
}

// operated reports whether an operator made the workload from an object that is imported too.
func (w *workload) operated() bool {
	return w.root.ownerImported() || slices.Contains(w.configMaps(), sriovOperatorConfigMap)
}

// ownerImported reports whether an object of the owner's kind is among the documents.
func (f field) ownerImported() bool {
	return slices.ContainsFunc(f.root().get("metadata.ownerReferences").items(), func(owner field) bool {
		kind := schema.FromAPIVersionAndKind(owner.get("apiVersion").text(), owner.get("kind").text()).GroupKind()
		// AMD's operator once had KMM run its plugin.
		if kind.Kind == "Module" {
			kind = deviceConfigKind
		}
		return len(f.objects[kind]) > 0
	})
}

// adopt returns the flags and variables of a plugin, and loses whatever else in its pod may bear on devices.
func (w *workload) adopt() (flags, env settings) {
	w.used = true
	loseUnknown(w.root, reflect.TypeFor[appsv1.DaemonSet]())
	w.pod.needless(keepRuntimeClass, "runtimeClassName")
	w.main.unsupported("these variables are in another object, which is not read. Write them under env", "envFrom")
	w.main.unsupported("Riser runs no such hook, so check what it did", "lifecycle")
	for _, container := range w.containers() {
		if container.node != w.main.node && programOf(container) != helperProgram {
			container.lose("Riser does not run this container, so check what it did")
		}
	}
	for _, volume := range w.pod.get("volumes").items() {
		if directory := volume.get("hostPath.path").setting(); path.Base(directory.value) == "device-plugins" {
			directory.kubeletPath("/var/lib/kubelet/device-plugins")
		}
	}
	flags, env = w.settings(w.main)
	if command := w.main.get("command").texts(); len(command) > 0 && slices.Contains([]string{"sh", "bash"}, path.Base(command[0])) {
		flags.take("c")
		w.main.get("command").lose("a script starts the plugin. Only the flags in it are read, so check what else it did")
	}
	return flags, env
}

// loseUnknown loses the fields, at any depth, that a Kubernetes type does not have.
func loseUnknown(f field, of reflect.Type) {
	switch {
	case of.Kind() == reflect.Pointer:
		loseUnknown(f, of.Elem())
	case of.Kind() == reflect.Slice && f.node.Kind == yaml.SequenceNode:
		for _, item := range f.items() {
			loseUnknown(item, of.Elem())
		}
	case of.Kind() == reflect.Struct && f.node.Kind == yaml.MappingNode:
		known := jsonFields(of)
		for name, value := range f.entries() {
			if known[name] == nil {
				value.lose(unknownField)
			} else if name != "metadata" && name != "status" {
				loseUnknown(value, known[name])
			}
		}
	}
}

// jsonFields returns the types of a struct's fields by their names in JSON, with those of the structs that it inlines.
func jsonFields(of reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for member := range of.Fields() {
		if name, _, _ := strings.Cut(member.Tag.Get("json"), ","); name == "" && member.Anonymous {
			maps.Copy(fields, jsonFields(member.Type))
		} else {
			fields[name] = member.Type
		}
	}
	return fields
}

func (w *workload) containers() []field {
	return slices.Concat(w.pod.get("initContainers").items(), w.pod.get("containers").items())
}

func (w *workload) settings(container field) (flags, env settings) {
	return arguments(slices.Concat(container.get("command").items(), container.get("args").items())), variables(container.get("env"))
}

func (w *workload) configMaps() (names []string) {
	for _, volume := range w.pod.get("volumes").items() {
		if name := volume.get("configMap.name").text(); name != "" {
			names = append(names, name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// servesKubelet reports whether the pod mounts the directory in which device plugins register.
func (w *workload) servesKubelet() bool {
	return slices.ContainsFunc(w.pod.get("volumes").items(), func(volume field) bool {
		return path.Base(volume.get("hostPath.path").text()) == "device-plugins"
	})
}

// mounted returns the ConfigMap that a container has at a path, or else "". The key is empty if the path is the whole ConfigMap.
func (w *workload) mounted(container field, file string) (name, key string) {
	for _, mount := range container.get("volumeMounts").items() {
		within, under := strings.CutPrefix(path.Clean(file)+"/", path.Clean(mount.get("mountPath").text())+"/")
		if !under {
			continue
		}
		within = path.Join(mount.get("subPath").text(), within)
		for _, volume := range w.pod.get("volumes").items() {
			if volume.get("name").text() != mount.get("name").text() || !volume.get("configMap").present() {
				continue
			}
			var renamed string
			for _, item := range volume.get("configMap.items").items() {
				if item.get("path").text() == within {
					renamed = item.get("key").text()
				}
			}
			name, key = volume.get("configMap.name").text(), cmp.Or(renamed, within)
		}
	}
	return name, key
}

// nodes returns what selects the nodes on which the pods run.
func (w *workload) nodes() metav1.LabelSelector {
	nodes := podNodes(w.pod, w.program == nvidiaPluginProgram)
	if name := w.pod.get("nodeName"); name.text() != "" {
		nodes.MatchExpressions = name.noNode()
	}
	return nodes
}

// podNodes reads a pod's nodeSelector and affinity. If the pools match only NVIDIA's GPUs, an affinity that takes every node with one is left out.
func podNodes(pod field, nvidia bool) metav1.LabelSelector {
	const required = "requiredDuringSchedulingIgnoredDuringExecution"
	selector, affinity := pod.get("nodeSelector").nodeLabels(), pod.get("affinity")
	affinity.pass("podAffinity", "podAntiAffinity")
	takesEveryGPU := func(term field) bool {
		all := term.get("matchExpressions").items()
		return len(all) == 1 && all[0].get("key").text() == nfdPrefix+"pci-10de.present" && slices.Equal(all[0].get("values").texts(), []string{"true"}) &&
			all[0].get("operator").text() == "In"
	}
	if nvidia && slices.ContainsFunc(affinity.get("nodeAffinity."+required+".nodeSelectorTerms").items(), takesEveryGPU) {
		affinity.needless("it takes every node that has an NVIDIA GPU, as the pools do by themselves", "nodeAffinity")
	} else {
		selector.MatchExpressions = affinity.get("nodeAffinity").requiredAffinity()
	}
	for _, byPods := range []field{affinity.get("podAffinity." + required), affinity.get("podAntiAffinity." + required)} {
		if byPods.set() {
			selector.MatchExpressions = byPods.noNode()
		}
	}
	if affinity.isTemplate() {
		selector.MatchExpressions = affinity.noNode()
	}
	return selector
}

// reportWorkloads names the workloads that no converter has used.
func (im *importer) reportWorkloads() {
	for _, w := range im.workloads {
		switch {
		case w.used:
		case w.operated():
			w.root.mention("skipped, as an operator makes this %s from its own objects", w.root.doc.Kind)
		case w.program == helperProgram:
			w.root.mention("skipped, as Riser's agent does this work")
		case w.program != unknownProgram, w.servesKubelet() && deviceWords.MatchString(w.root.doc.Name):
			w.root.lose("Riser does not import what this %s runs. Write a policy for its devices or its driver, or keep it running", w.root.doc.Kind)
		default:
			w.root.mention("skipped, as this %s runs no plugin that Riser replaces", w.root.doc.Kind)
		}
	}
}
