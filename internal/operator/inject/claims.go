package inject

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

// claimed counts the units of a DRA pool that a pod's own claims ask for. A claim that
// does not exist yet gets a warning, and counts as enough, since a unit too many could displace the one that the claim chose.
func (in *injector) claimed(ctx context.Context, namespace string, pod *corev1.Pod, resource string) (units int64, warning string, err error) {
	classes, err := in.classesOf(ctx, resource)
	if err != nil {
		return 0, "", err
	}
	count := func(class string, mode resourcev1.DeviceAllocationMode, count int64) int64 {
		switch {
		case !slices.Contains(classes, class):
			return 0
		case mode == resourcev1.DeviceAllocationModeAll:
			return maxAttachments
		default:
			return min(count, maxAttachments)
		}
	}
	for _, claim := range pod.Spec.ResourceClaims {
		requests, err := in.requestsOf(ctx, namespace, claim)
		if apierrors.IsNotFound(err) {
			return maxAttachments, fmt.Sprintf("the claim %s does not exist yet, so no unit of %s was requested; the claim must ask for those", claim.Name, resource), nil
		} else if err != nil {
			return 0, "", fmt.Errorf("reading the claim %s: %w", claim.Name, err)
		}
		for _, request := range requests {
			if exact := request.Exactly; exact != nil {
				units += count(exact.DeviceClassName, exact.AllocationMode, exact.Count)
				continue
			}
			// Of alternatives, only the least is sure.
			least := int64(maxAttachments)
			for _, choice := range request.FirstAvailable {
				least = min(least, count(choice.DeviceClassName, choice.AllocationMode, choice.Count))
			}
			units += least
		}
	}
	return units, "", nil
}

// classesOf names the DeviceClasses that may give a pool's units: its own, and an admin's that select Riser's devices.
func (in *injector) classesOf(ctx context.Context, resource string) ([]string, error) {
	var classes resourcev1.DeviceClassList
	if err := in.cached.List(ctx, &classes); err != nil {
		return nil, fmt.Errorf("listing DeviceClasses: %w", err)
	}
	namesDriver := func(selector resourcev1.DeviceSelector) bool {
		return selector.CEL != nil && strings.Contains(selector.CEL.Expression, v1alpha1.DRADriver)
	}
	names := []string{v1alpha1.DeviceClassName(resource)}
	for _, class := range classes.Items {
		if class.Labels[v1alpha1.LabelManagedBy] != fleet.ManagedBy && slices.ContainsFunc(class.Spec.Selectors, namesDriver) {
			names = append(names, class.Name)
		}
	}
	return names, nil
}

func (in *injector) requestsOf(ctx context.Context, namespace string, reference corev1.PodResourceClaim) ([]resourcev1.DeviceRequest, error) {
	switch {
	case reference.ResourceClaimName != nil:
		var claim resourcev1.ResourceClaim
		err := in.kinds.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: *reference.ResourceClaimName}, &claim)
		return claim.Spec.Devices.Requests, err
	case reference.ResourceClaimTemplateName != nil:
		var template resourcev1.ResourceClaimTemplate
		err := in.kinds.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: *reference.ResourceClaimTemplateName}, &template)
		return template.Spec.Spec.Devices.Requests, err
	default:
		return nil, nil // The API server refuses the pod.
	}
}
