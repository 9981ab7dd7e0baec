package preview

import (
	"fmt"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

// Edit is what an admin is about to do.
type Edit struct {
	// Apply replace the policies of the same name, and join the rest.
	Apply []v1alpha1.DevicePolicy
	// Delete are names of policies.
	Delete []string
}

// Check returns an error if the edit cannot be made to these policies.
func (e Edit) Check(existing []v1alpha1.DevicePolicy) error {
	for _, name := range e.Delete {
		if _, applied := named(e.Apply, name); applied {
			return fmt.Errorf("policy %q is in the files, and is also to be deleted: plan one or the other", name)
		}
		if _, exists := named(existing, name); !exists {
			return fmt.Errorf("the cluster has no DevicePolicy %q to delete: `kubectl get devicepolicies` lists them", name)
		}
	}
	for _, policy := range e.Apply {
		if stored, _ := named(existing, policy.Name); stored.DeletionTimestamp != nil {
			return fmt.Errorf("policy %q is being deleted, and applying it does not stop that: wait until it is gone, or give this one another name", policy.Name)
		}
	}
	return nil
}

func (e Edit) concerns(name string) bool {
	_, applied := named(e.Apply, name)
	return applied || slices.Contains(e.Delete, name)
}

// result returns the policies as they are stored once the edit is made, and the operator has seen it.
func (e Edit) result(existing []v1alpha1.DevicePolicy) fleet.Policies {
	var all []v1alpha1.DevicePolicy
	for _, policy := range existing {
		if _, replaced := named(e.Apply, policy.Name); !replaced {
			all = append(all, *policy.DeepCopy())
		}
	}
	for _, given := range e.Apply {
		stored, _ := named(existing, given.Name)
		all = append(all, applied(given, stored))
	}
	policies := compile(all)
	for _, policy := range policies {
		if !policy.Assignable() && !policy.Deleting() {
			policy.Finalizers = append(policy.Finalizers, v1alpha1.Finalizer)
		}
		if slices.Contains(e.Delete, policy.Name) {
			policy.DeletionTimestamp = &metav1.Time{}
		}
	}
	return slices.DeleteFunc(policies, func(policy fleet.Policy) bool { return policy.Deleting() && !policy.Protected() })
}

// applied returns what kubectl apply makes of a stored policy, which is zero if there is none.
func applied(given, stored v1alpha1.DevicePolicy) v1alpha1.DevicePolicy {
	policy := stored.DeepCopy()
	policy.Name, policy.Spec = given.Name, given.Spec
	if stored.Name == "" || !equality.Semantic.DeepEqual(given.Spec, stored.Spec) {
		policy.Generation++
	}
	policy.Labels = labels.Merge(stored.Labels, given.Labels)
	policy.Annotations = labels.Merge(stored.Annotations, given.Annotations)
	return *policy
}

func approve(policy fleet.Policy) {
	metav1.SetMetaDataAnnotation(&policy.ObjectMeta, v1alpha1.AnnotationApprove, strconv.FormatInt(policy.Generation, 10))
}

func named(policies []v1alpha1.DevicePolicy, name string) (v1alpha1.DevicePolicy, bool) {
	return fleet.First(policies, func(policy v1alpha1.DevicePolicy) bool { return policy.Name == name })
}
