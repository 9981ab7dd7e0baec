// Package nvidia installs NVIDIA's driver from its container image, with a DaemonSet for each variant.
package nvidia

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/driver/variant"
)

// Installer manages the DaemonSets in one namespace.
type Installer struct {
	// Client reads from a cache that holds no DaemonSets but those of variants.
	Client    client.Client
	Namespace string
}

// Vendor returns NVIDIA.
func (*Installer) Vendor() v1alpha1.Vendor { return v1alpha1.VendorNVIDIA }

// Ensure creates the variant's DaemonSet, or renews its template, which replaces no pod.
func (i *Installer) Ensure(ctx context.Context, v variant.Variant) (variant.Progress, error) {
	want, have := daemonSet(i.Namespace, v), &appsv1.DaemonSet{}
	err := i.Client.Get(ctx, client.ObjectKeyFromObject(want), have)
	// The cluster forgets an old RHCOS as soon as it is upgraded, which is before its nodes do.
	unbuildable := needsToolkit(v) && v.Build.Toolkit == ""
	switch {
	case apierrors.IsNotFound(err) && unbuildable:
		return variant.Failure("The ImageStream openshift/driver-toolkit has no tag %q for the node's RHCOS. Finish the cluster's upgrade, or use a precompiled driver.",
			v.OS.Build), nil
	case unbuildable:
	case apierrors.IsNotFound(err):
		log.FromContext(ctx).Info("Creating a driver's DaemonSet", "name", v.Name, "image", v.Image)
		err = client.IgnoreAlreadyExists(i.Client.Create(ctx, want))
	case err == nil && !current(have, want):
		log.FromContext(ctx).Info("Updating a driver's DaemonSet", "name", v.Name)
		renewed := have.DeepCopy()
		renewed.Annotations, renewed.Spec.Template = want.Annotations, want.Spec.Template
		err = i.Client.Patch(ctx, renewed, client.MergeFrom(have))
	}
	if err != nil {
		return variant.Progress{}, fmt.Errorf("writing DaemonSet %s: %w", v.Name, err)
	}
	return variant.Done(), nil
}

func current(have, want *appsv1.DaemonSet) bool {
	return variant.Current(have, want) && have.Annotations[annotationTemplate] == want.Annotations[annotationTemplate]
}

// Objects returns the DaemonSets.
func (i *Installer) Objects(ctx context.Context) ([]client.Object, error) {
	return variant.Objects(ctx, i.Client, i.Namespace, &appsv1.DaemonSetList{})
}

// Labels returns a Node's labels for a variant.
func (*Installer) Labels(name, digest string, placed bool) map[string]string {
	if !placed {
		return nil
	}
	return variant.Selector(name, digest)
}

// Owns reports whether a Node label is one that Labels may return.
func (*Installer) Owns(label string) bool {
	name, ok := strings.CutPrefix(label, variant.LabelPrefix)
	return ok && variant.Of(v1alpha1.VendorNVIDIA, name)
}

// Present returns, by name, the variants that a node has the label or a pod of.
func (i *Installer) Present(labels map[string]string, pods []corev1.Pod) []variant.Presence {
	found := map[string]variant.Presence{}
	for label, digest := range labels {
		if name := strings.TrimPrefix(label, variant.LabelPrefix); i.Owns(label) {
			found[name] = variant.Presence{Name: name, Digest: digest, Placed: true, Progress: i.Starting(name)}
		}
	}
	for _, pod := range pods {
		name := pod.Labels[variant.LabelName]
		if pod.Labels[variant.LabelComponent] != variant.Component || !variant.Of(v1alpha1.VendorNVIDIA, name) {
			continue
		}
		presence := variant.Presence{Name: name, Digest: pod.Labels[variant.LabelDigest], Placed: found[name].Placed, Progress: i.Starting(name)}
		driver, rest := splitSidecars(pod)
		switch failure, failed := variant.PodFailure(&driver); {
		case failed:
			presence.Progress = failure
		case checks.PodReady(pod):
			presence.Progress = variant.Done()
		case upButForSidecars(driver, rest):
			presence.Progress, _ = variant.PodFailure(&rest)
			presence.Done = true
		case slices.ContainsFunc(pod.Status.InitContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Running != nil }):
			presence.Progress = variant.Waiting("The nvidia driver waits for MOFED, which drivers.nvidia.rdma needs. " +
				"Install MOFED or DOCA-OFED, set useHostMOFED if the host has it, or remove rdma.")
		}
		found[name] = presence
	}
	return slices.SortedFunc(maps.Values(found), func(a, b variant.Presence) int { return strings.Compare(a.Name, b.Name) })
}

// Starting is the progress of a variant that is placed, and not up yet.
func (i *Installer) Starting(name string) variant.Progress {
	return variant.Waiting("The nvidia driver is starting, which can take minutes. If this lasts, see the DaemonSet %s/%s and its pod's log.", i.Namespace, name)
}

// Leaving is the progress of a variant that is no longer to be on the node.
func (i *Installer) Leaving(name string) variant.Progress {
	return variant.Waiting("The old nvidia driver is being unloaded. If this lasts, see the node's pod of the DaemonSet %s/%s.", i.Namespace, name)
}
