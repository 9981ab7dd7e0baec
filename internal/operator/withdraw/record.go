package withdraw

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// Record notes on a DeviceNode the names that its previous version, which may be nil, had in its
// spec or its record, and that it lacks. The agent's word plays no part, so an agent cannot have
// another plugin's name removed.
func Record(next, previous *v1alpha1.DeviceNode) {
	if previous == nil {
		return
	}
	names := append(checks.Listed(previous, v1alpha1.AnnotationWithdrawn), resourceNames(previous)...)
	kept := resourceNames(next)
	names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(kept, name) })
	if len(names) > 0 {
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, v1alpha1.AnnotationWithdrawn, strings.Join(sets.List(sets.New(names...)), ","))
	}
}

func resourceNames(node *v1alpha1.DeviceNode) []string {
	if node.Spec == nil {
		return nil
	}
	var names []string
	for _, policy := range node.Spec.Policies {
		for i := range policy.Pools {
			// On Kubernetes 1.34, even a count of zero on the Node keeps the scheduler from using DRA for the name.
			if policy.Pools[i].API != v1alpha1.APIDRA {
				names = append(names, policy.Pools[i].ResourceName)
			}
		}
	}
	return names
}
