package assign

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
)

// quarantine returns the names that are to be in quarantine on a node, and those that its agent is
// to be told have left it. The annotation only adds: a name leaves when it is released, or when the
// annotation is removed altogether.
func quarantine(node *v1alpha1.DeviceNode) (kept, ended []string) {
	before, ending := sets.New[string](), sets.New[string]()
	if node.Spec != nil {
		before.Insert(node.Spec.Quarantined...)
		ending.Insert(node.Spec.Unquarantined...)
	}
	reported, unmatched, addresses := sets.New[string](), sets.New[string](), map[string]string{}
	for _, q := range node.Status.Quarantined {
		reported.Insert(q.Name)
		addresses[q.Name] = q.Device
		if q.Unmatched {
			unmatched.Insert(q.Name)
		}
	}

	list, annotated := node.Annotations[v1alpha1.AnnotationQuarantine]
	names := sets.New(devices(list)...)
	if annotated {
		// Overwriting a mistyped name is how it is corrected.
		names = names.Union(before.Difference(unmatched))
	}
	// What only the agent knows of is from an earlier DeviceNode.
	names = names.Union(reported.Difference(before).Difference(ending))
	for _, released := range devices(node.Annotations[v1alpha1.AnnotationRelease]) {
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

// sorted returns nil for an empty set, which removes a field in a patch.
func sorted(names sets.Set[string]) []string {
	if len(names) == 0 {
		return nil
	}
	return sets.List(names)
}
