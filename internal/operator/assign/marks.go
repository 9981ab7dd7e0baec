package assign

import (
	"slices"
	"strings"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

// mark copies into want the devices that an admin's annotations name on a DeviceNode, which may
// be nil. A request to clear faults is left out once the agent has seen it, so that it cannot
// clear a later fault as well.
func mark(want, node *v1alpha1.DeviceNode) {
	if node == nil {
		return
	}
	spec := want.Spec
	if spec.Quarantined, spec.Unquarantined = quarantine(node); spec.Quarantined != nil {
		metav1.SetMetaDataAnnotation(&want.ObjectMeta, v1alpha1.AnnotationQuarantine, strings.Join(spec.Quarantined, ","))
	}
	cleared := devices(node.Annotations[v1alpha1.AnnotationClearFault])
	seen := node.Spec != nil && slices.Equal(node.Spec.Cleared, cleared) && node.Status.ObservedGeneration == node.Generation
	if !seen {
		spec.Cleared = cleared
	}
}

// marked reports whether a DeviceNode already has what mark gave want.
func marked(have, want *v1alpha1.DeviceNode) bool {
	return slices.Equal(have.Spec.Quarantined, want.Spec.Quarantined) &&
		slices.Equal(have.Spec.Unquarantined, want.Spec.Unquarantined) &&
		slices.Equal(have.Spec.Cleared, want.Spec.Cleared) &&
		have.Annotations[v1alpha1.AnnotationQuarantine] == want.Annotations[v1alpha1.AnnotationQuarantine] &&
		!metav1.HasAnnotation(have.ObjectMeta, v1alpha1.AnnotationRelease)
}

// annotateMarks adds to a patch of annotations the whole quarantine, and removes the requests that are done.
func annotateMarks(annotations fleet.Fields, want *v1alpha1.DeviceNode) {
	annotations[v1alpha1.AnnotationQuarantine], annotations[v1alpha1.AnnotationRelease] = nil, nil
	if list, ok := want.Annotations[v1alpha1.AnnotationQuarantine]; ok {
		annotations[v1alpha1.AnnotationQuarantine] = list
	}
	if len(want.Spec.Cleared) == 0 {
		annotations[v1alpha1.AnnotationClearFault] = nil
	}
}

// devices splits a list at commas and spaces. Only the agent can tell what the words name.
func devices(list string) []string {
	words := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(words) == 0 {
		return nil
	}
	slices.Sort(words)
	return slices.Compact(words)
}
