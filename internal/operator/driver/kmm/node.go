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
	// LabelModule is on KMM's workers and builds.
	LabelModule = labelPrefix + "module.name"
	// labelImageOwner names the Module on the pod with which KMM looks for an image.
	labelImageOwner = labelPrefix + "image-owner"
	// LabelAction is on a worker, and says what that does.
	LabelAction = labelPrefix + "worker-action"
	// ActionUnload is the action of a worker that unloads the module.
	ActionUnload = "Unload"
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
		if name := pod.Labels[LabelModule]; pod.Labels[variant.LabelComponent] == WorkerComponent && variant.Of(v1alpha1.VendorAMD, name) {
			found[name] = cmp.Or(workerFailure(&pod), i.Starting(name))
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

// workerFailure is zero unless a worker needs an admin. No edit of the policy helps one that unloads, since KMM
// goes through with that, from the image and with the secret of the load.
func workerFailure(pod *corev1.Pod) variant.Progress {
	failure, failed := variant.PodFailure(pod)
	if !failed || pod.Labels[LabelAction] != ActionUnload {
		return failure
	}
	return variant.Failure("KMM cannot unload the old amd driver. See `kubectl describe pod -n %[1]s %[2]s` and `kubectl logs -n %[1]s %[2]s`. "+
		"Stop what uses the module, or put its image back in the registry; or else reboot the node.", pod.Namespace, pod.Name)
}

// Starting is the progress of a variant that is placed, and not up yet.
func (i *Installer) Starting(name string) variant.Progress {
	return variant.Waiting("KMM is loading the amd driver from the Module %s/%s. If this lasts, see whether KMM runs.", i.namespace, name)
}

// Leaving is the progress of a variant that is no longer to be on the node.
func (i *Installer) Leaving(name string) variant.Progress {
	return variant.Waiting("KMM is unloading the amd driver of the Module %s/%s. If KMM is gone for good, remove the Node's labels that name that Module.", i.namespace, name)
}
