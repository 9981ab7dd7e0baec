// Package inject is the admission webhook that gives a pod what its Multus networks imply: resource
// requests, a node selector, and the files from which DPDK applications read their interfaces.
package inject

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/foreign"
)

const (
	annotationNetworks = "k8s.v1.cni.cncf.io/networks"
	// annotationDefaultNetwork replaces the cluster's network as that of a pod's first interface.
	annotationDefaultNetwork = "v1.multus-cni.io/default-network"
	// maxAttachments bounds the lookups that one pod can cause.
	maxAttachments = 256
)

type injector struct {
	kinds  *foreign.Kinds
	cached client.Reader
	view   *fleet.View
	// multusNamespace is where Multus looks for a default network that is named without a namespace.
	multusNamespace string
}

// Handle implements admission.Handler.
func (in *injector) Handle(ctx context.Context, request admission.Request) admission.Response {
	var pod corev1.Pod
	if err := json.Unmarshal(request.Object.Raw, &pod); err != nil || len(pod.Spec.Containers) == 0 {
		return admission.Allowed("") // The API server has better words for what is wrong with it.
	}
	networks, err := in.networksOf(&pod, request.Namespace)
	if err != nil {
		return admission.Denied(err.Error())
	}
	policies, err := in.view.Policies(ctx)
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}

	var warnings []string
	needed := map[corev1.ResourceName]int64{}
	selector := labels.Merge(pod.Spec.NodeSelector, nil)
	for key, attachments := range networks {
		annotations, found, err := in.annotationsOf(ctx, key)
		switch resource := annotations[foreign.AnnotationResourceName]; {
		case err != nil:
			return admission.Errored(http.StatusInternalServerError, err)
		case !found:
			warnings = append(warnings, fmt.Sprintf("the network %s does not exist, so no device was requested for it", key))
		case resource != "":
			needed[corev1.ResourceName(resource)] += attachments
		}
		if err := addNodeLabel(selector, annotations[annotationNodeSelector]); err != nil {
			return admission.Denied(fmt.Sprintf("the annotation %s of the network %s: %v", annotationNodeSelector, key, err))
		}
	}
	for resource := range needed {
		if len(pod.Spec.ResourceClaims) == 0 || !in.claimable(policies, string(resource)) {
			continue
		}
		units, warning, err := in.claimed(ctx, request.Namespace, &pod, string(resource))
		if err != nil {
			return admission.Errored(http.StatusInternalServerError, err)
		}
		if needed[resource] -= units; warning != "" {
			warnings = append(warnings, warning)
		}
	}
	edits := patches(&pod, needed)
	if len(needed) > 0 {
		edits = append(edits, netInfoPatches(&pod)...)
	}
	if len(selector) > len(pod.Spec.NodeSelector) {
		edits = append(edits, jsonpatch.NewOperation("add", "/spec/nodeSelector", selector))
	}
	return admission.Patched("", edits...).WithWarnings(warnings...)
}

// networksOf counts a pod's attachments to each network, its default one included.
func (in *injector) networksOf(pod *corev1.Pod, namespace string) (map[client.ObjectKey]int64, error) {
	all := map[client.ObjectKey]int64{}
	for annotation, fallback := range map[string]string{annotationNetworks: namespace, annotationDefaultNetwork: in.multusNamespace} {
		networks, err := parseNetworks(pod.Annotations[annotation], fallback)
		if err != nil {
			return nil, fmt.Errorf("the annotation %s: %w", annotation, err)
		}
		for key, attachments := range networks {
			all[key] += attachments
		}
	}
	return all, nil
}

// claimable reports whether a claim can yield a pool's units. A node offers a pool as it was until an edit has its slot.
func (in *injector) claimable(policies fleet.Policies, resource string) bool {
	isDRA := func(pool *v1alpha1.Pool) bool { return pool != nil && pool.API == v1alpha1.APIDRA }
	return isDRA(policies.Pool(resource, isDRA)) || slices.ContainsFunc(in.view.OfferedPools().List(), func(offer fleet.Offer) bool {
		return offer.ResourceName == resource && offer.API == v1alpha1.APIDRA
	})
}

// annotationsOf returns the annotations of a network's definition, or else of a DeviceNetwork, which may have been applied together with the pod.
func (in *injector) annotationsOf(ctx context.Context, key client.ObjectKey) (annotations map[string]string, found bool, err error) {
	definition, err := in.kinds.Get(ctx, foreign.AttachmentKind, key)
	if err != nil {
		return nil, false, err
	}
	if definition != nil {
		return definition.GetAnnotations(), true, nil
	}
	var network v1alpha1.DeviceNetwork
	err = in.cached.Get(ctx, key, &network)
	return map[string]string{foreign.AnnotationResourceName: network.Spec.ResourceName}, err == nil, client.IgnoreNotFound(err)
}

// parseNetworks counts the attachments to each network, in either form of the annotation.
func parseNetworks(annotation, namespace string) (map[client.ObjectKey]int64, error) {
	var keys []client.ObjectKey
	if annotation = strings.TrimSpace(annotation); strings.HasPrefix(annotation, "[") {
		if err := json.Unmarshal([]byte(annotation), &keys); err != nil {
			return nil, fmt.Errorf("it is no JSON list of networks: %w", err)
		}
	} else if annotation != "" {
		for element := range strings.SplitSeq(annotation, ",") {
			reference, _, _ := strings.Cut(element, "@")
			keys = append(keys, foreign.NetworkKey(reference, ""))
		}
	}
	if len(keys) > maxAttachments {
		return nil, fmt.Errorf("it has %d attachments, and the limit is %d", len(keys), maxAttachments)
	}
	counts := map[client.ObjectKey]int64{}
	for _, key := range keys {
		key = client.ObjectKey{Namespace: cmp.Or(strings.TrimSpace(key.Namespace), namespace), Name: strings.TrimSpace(key.Name)}
		if len(validation.IsDNS1123Subdomain(key.Name))+len(validation.IsDNS1123Label(key.Namespace)) > 0 {
			return nil, fmt.Errorf("%.80q is not the name of a network", key.String())
		}
		counts[key]++
	}
	return counts, nil
}

// patches gives the first container what the pod's containers together lack of the needed units.
func patches(pod *corev1.Pod, needed map[corev1.ResourceName]int64) []jsonpatch.Operation {
	first, changed := pod.Spec.Containers[0].Resources.DeepCopy(), false
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool { return c.RestartPolicy == nil })
	for name, lacking := range needed {
		for _, container := range slices.Concat(pod.Spec.Containers, sidecars) {
			lacking -= units(&container.Resources, name)
		}
		if lacking <= 0 {
			continue
		}
		count := *resource.NewQuantity(units(first, name)+lacking, resource.DecimalSI)
		for _, list := range []*corev1.ResourceList{&first.Limits, &first.Requests} {
			if *list == nil {
				*list = corev1.ResourceList{}
			}
			(*list)[name] = count
		}
		changed = true
	}
	if !changed {
		return nil
	}
	return []jsonpatch.Operation{jsonpatch.NewOperation("add", "/spec/containers/0/resources", first)}
}

func units(resources *corev1.ResourceRequirements, name corev1.ResourceName) int64 {
	limit, request := resources.Limits[name], resources.Requests[name]
	return max(limit.Value(), request.Value())
}
