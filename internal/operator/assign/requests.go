package assign

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// copyRequests gives want those of a DeviceNode's requests for a repair or a check that its agent has yet to see.
func copyRequests(want, node *v1alpha1.DeviceNode) {
	copyRequestsFor(want, node, v1alpha1.RequestRepair, v1alpha1.AnnotationRepair)
	copyRequestsFor(want, node, v1alpha1.RequestCheck, v1alpha1.AnnotationCheck)
}

// copyRequestsFor does so for one annotation. Overwriting the annotation adds to the requests, and removing it withdraws them.
func copyRequestsFor(want, node *v1alpha1.DeviceNode, action v1alpha1.RequestAction, annotation string) {
	if !metav1.HasAnnotation(node.ObjectMeta, annotation) {
		return
	}
	var known, open []string
	for _, request := range node.Spec.Requests {
		if request.Action != action {
			continue
		}
		known = append(known, request.Device)
		// A request from another DeviceNode, as in a restored backup, may have been met long ago.
		if own := strings.HasPrefix(request.ID, string(node.UID)); own && node.Status.ObservedGeneration != node.Generation {
			want.Spec.Requests, open = append(want.Spec.Requests, request), append(open, request.Device)
		}
	}
	for _, device := range checks.Listed(node, annotation) {
		if slices.ContainsFunc(known, func(other string) bool { return sameDevice(device, other) }) {
			continue
		}
		// Storing the request makes a new generation, so no ID comes twice.
		id := fmt.Sprintf("%s-%d-%d", node.UID, node.Generation, len(want.Spec.Requests))
		want.Spec.Requests = append(want.Spec.Requests, v1alpha1.DeviceRequest{ID: id, Action: action, Device: device})
		known, open = append(known, device), append(open, device)
	}
	if open != nil {
		metav1.SetMetaDataAnnotation(&want.ObjectMeta, annotation, strings.Join(open, ","))
	}
}
