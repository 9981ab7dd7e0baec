package assign

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// copyDeviceRequests copies into want the devices that an admin's annotations name on a DeviceNode, which may
// be nil. A request to clear faults is left out once the agent has seen it, so that it cannot
// clear a later fault as well.
func copyDeviceRequests(want, node *v1alpha1.DeviceNode) {
	if node == nil {
		return
	}
	spec := want.Spec
	if spec.Quarantined, spec.Unquarantined = quarantine(node); spec.Quarantined != nil {
		metav1.SetMetaDataAnnotation(&want.ObjectMeta, v1alpha1.AnnotationQuarantine, strings.Join(spec.Quarantined, ","))
	}
	cleared := sorted(sets.New(checks.Listed(node, v1alpha1.AnnotationClearFault)...))
	seen := node.Spec != nil && slices.Equal(node.Spec.Cleared, cleared) && node.Status.ObservedGeneration == node.Generation
	if !seen && cleared != nil {
		spec.Cleared = cleared
		metav1.SetMetaDataAnnotation(&want.ObjectMeta, v1alpha1.AnnotationClearFault, node.Annotations[v1alpha1.AnnotationClearFault])
	}
}

// quarantine returns the names that are to be in quarantine on a node, and those that its agent is
// to be told have left it. The annotation only adds: a name leaves when it is released, or when the
// annotation is removed altogether.
func quarantine(node *v1alpha1.DeviceNode) (kept, ended []string) {
	spec := checks.State{DeviceNode: node}.Spec()
	before, ending := sets.New(spec.Quarantined...), sets.New(spec.Unquarantined...)
	reported, unmatched, addresses := sets.New[string](), sets.New[string](), map[string]string{}
	for _, q := range node.Status.Quarantined {
		reported.Insert(q.Name)
		addresses[q.Name] = q.Device
		if q.Unmatched {
			unmatched.Insert(q.Name)
		}
	}

	names := sets.New(checks.Listed(node, v1alpha1.AnnotationQuarantine)...)
	if metav1.HasAnnotation(node.ObjectMeta, v1alpha1.AnnotationQuarantine) {
		// Overwriting a mistyped name is how it is corrected.
		names = names.Union(before.Difference(unmatched))
	}
	// What only the agent knows of is from an earlier DeviceNode.
	names = names.Union(reported.Difference(before).Difference(ending))
	for _, released := range checks.Listed(node, v1alpha1.AnnotationRelease) {
		for name := range names {
			if sameDevice(released, name) || sameDevice(released, addresses[name]) {
				names.Delete(name)
			}
		}
	}

	known := before.Union(reported)
	if node.Status.ObservedGeneration != node.Generation {
		known = known.Union(ending)
	}
	return sorted(names), sorted(known.Difference(names))
}

// sameDevice allows for the ways of writing a PCI address.
func sameDevice(a, b string) bool {
	return strings.EqualFold(strings.TrimPrefix(a, "0000:"), strings.TrimPrefix(b, "0000:"))
}

func sorted(names sets.Set[string]) []string { return slices.Sorted(maps.Keys(names)) }
