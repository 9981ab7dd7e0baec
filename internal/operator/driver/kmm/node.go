package kmm

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/driver/variant"
)

const (
	labelPrefix = "kmm.node.kubernetes.io/"
	// labelModule is on KMM's pods.
	labelModule = labelPrefix + "module.name"
	// WorkerComponent is the component label of the pods with which KMM loads and unloads.
	WorkerComponent = "worker"
)

// moduleLabel matches each Node label that KMM reads or writes for a Module, and gives its namespace and name.
var moduleLabel = regexp.MustCompile(`^(?:beta\.)?kmm\.node\.kubernetes\.io/(?:version-[a-z-]+\.)?([a-z0-9-]+)\.(amd-[0-9a-f]{10})(?:(?:\.version)?\.ready)?$`)

// VersionLabel is the Node label that tells KMM which version of a Module to load.
func VersionLabel(namespace, name string) string {
	return labelPrefix + "version-module." + namespace + "." + name
}

// LoadedLabel is the Node label, without a value, with which KMM says that it has loaded a Module.
func LoadedLabel(namespace, name string) string {
	return labelPrefix + namespace + "." + name + ".ready"
}

// Labels returns a Node's labels for a variant.
func (i *Installer) Labels(name, digest string, placed bool) map[string]string {
	labels := variant.Selector(name, digest)
	if placed {
		labels[VersionLabel(i.namespace, name)] = digest
	}
	return labels
}

// Owns reports whether a Node label is one that Labels may return.
func (i *Installer) Owns(label string) bool {
	if name, ok := strings.CutPrefix(label, variant.LabelPrefix); ok {
		return variant.Of(v1alpha1.VendorAMD, name)
	}
	name, ok := i.moduleOf(label)
	return ok && label == VersionLabel(i.namespace, name)
}

func (i *Installer) moduleOf(label string) (name string, ok bool) {
	if match := moduleLabel.FindStringSubmatch(label); match != nil && match[1] == i.namespace {
		return match[2], true
	}
	return "", false
}

// Present returns, by name, the variants that a node has one of KMM's labels or workers for.
func (i *Installer) Present(labels map[string]string, pods []corev1.Pod) []variant.Presence {
	found := map[string]variant.Progress{}
	for label := range labels {
		if name, ok := i.moduleOf(label); ok {
			found[name] = i.Starting(name)
			if _, loaded := labels[LoadedLabel(i.namespace, name)]; loaded {
				found[name] = variant.Done()
			}
		}
	}
	for _, pod := range pods {
		// After a reboot the labels stay, and only the worker shows that the module is being loaded again.
		if name := pod.Labels[labelModule]; pod.Labels[variant.LabelComponent] == WorkerComponent && variant.Of(v1alpha1.VendorAMD, name) {
			failure, _ := variant.PodFailure(&pod)
			found[name] = cmp.Or(failure, i.Starting(name))
		}
	}
	var present []variant.Presence
	for _, name := range slices.Sorted(maps.Keys(found)) {
		version, placed := labels[VersionLabel(i.namespace, name)]
		// The name stands in for a digest whose labels someone has removed.
		digest := cmp.Or(labels[variant.LabelPrefix+name], version, name)
		present = append(present, variant.Presence{Name: name, Digest: digest, Placed: placed, Progress: found[name]})
	}
	return present
}

// Starting is the progress of a variant that is placed, and not up yet.
func (i *Installer) Starting(name string) variant.Progress {
	return variant.Waiting("KMM is loading the amd driver from the Module %s/%s. If this lasts, see whether KMM runs.", i.namespace, name)
}

// Leaving is the progress of a variant that is no longer to be on the node.
func (i *Installer) Leaving(name string) variant.Progress {
	return variant.Waiting("KMM is unloading the amd driver of the Module %s/%s. If KMM is gone for good, remove the Node's labels that name that Module.", i.namespace, name)
}
