package openshift

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// The annotations on a MachineConfig are for when an edit leaves no policy that asks for it.
const (
	// annotationPolicies lists, with commas, the policies that have a say in its deletion.
	annotationPolicies = "riser.io/policies"
	// annotationDeletionPolicy decides if none of those is left.
	annotationDeletionPolicy = "riser.io/deletion-policy"
)

// config is one MachineConfig that Riser has, or that a policy asks for.
type config struct {
	need
	name string
	// have is nil unless it exists and is Riser's, and want unless a policy asks for it.
	have, want *unstructured.Unstructured
	// owners are the policies that ask for it or, if none does, those that last did.
	owners fleet.Policies
}

// outcome is how a MachineConfig stands after a pass.
type outcome struct {
	// unsettled is true if a later pass may do more, when nodes or pods have changed.
	unsettled bool
	// problems say what it waits for, by the name of the policy.
	problems map[string]*v1alpha1.Problem
}

// ensure creates a MachineConfig that policies ask for, as soon as one of them may reboot the pool.
func (c *controller) ensure(ctx context.Context, m *config, pools map[string]*machineConfigPool, all fleet.Policies) (outcome, error) {
	m.want.SetAnnotations(record(m.owners))
	have := m.have
	if have == nil {
		// A MachineConfig that was retained is taken back.
		found, err := c.kinds.List(ctx, MachineConfigKind.GroupKind(), client.MatchingFields{metav1.ObjectNameField: m.name})
		if err != nil {
			return outcome{}, err
		}
		if len(found) > 0 {
			have = &found[0]
		}
	}
	inForce := m.metBy(have)
	switch {
	case inForce && m.have != nil:
		return outcome{}, c.annotate(ctx, have, m.want.GetAnnotations())
	case inForce:
		return outcome{}, c.kinds.Client.Patch(ctx, m.want, client.Merge)
	}

	nodes, err := c.rebootedBy(ctx, m.want, pools)
	if err != nil {
		return outcome{}, err
	}
	r := reboot{verb: "Creating", config: m.name, nodes: nodes}
	waiting := outcome{unsettled: true, problems: map[string]*v1alpha1.Problem{}}
	for _, owner := range m.owners {
		if owner.Deleting() {
			continue
		}
		problem := r.unwanted(owner)
		if problem == nil {
			if problem, err = c.obstacle(ctx, r, fleet.Policies{owner}, all); err != nil {
				return waiting, err
			}
		}
		if problem != nil {
			waiting.problems[owner.Name] = problem
			continue
		}
		log.FromContext(ctx).Info("Writing a MachineConfig", "name", m.name, "policy", owner.Name, "nodes", len(nodes))
		if have != nil {
			return outcome{}, c.kinds.Client.Patch(ctx, m.want, client.Merge)
		}
		return outcome{}, c.kinds.Client.Create(ctx, m.want)
	}
	return waiting, nil
}

// retire deletes a MachineConfig that no policy asks for, once nothing relies on it and its pool may
// be rebooted. A MachineConfig that is retained only loses Riser's label and annotations.
func (c *controller) retire(ctx context.Context, m *config, pools map[string]*machineConfigPool, all fleet.Policies) (outcome, error) {
	if m.retained() {
		unmark := fmt.Appendf(nil, `{"metadata": {"labels": {%q: null}, "annotations": {%q: null, %q: null}}}`,
			v1alpha1.LabelManagedBy, annotationDeletionPolicy, annotationPolicies)
		return outcome{}, c.kinds.Client.Patch(ctx, m.have, client.RawPatch(types.MergePatchType, unmark))
	}

	nodes, err := c.rebootedBy(ctx, m.have, pools)
	if err != nil {
		return outcome{}, err
	}
	if users, used := m.users(nodes, pools); used {
		// Whoever relies on it from now on has a say in its deletion too.
		owners := slices.DeleteFunc(slices.Clone(all), func(p fleet.Policy) bool {
			_, owner := m.owners.Named(p.Name)
			hasSay := owner || users.Has(p.Name)
			return p.Released || !hasSay
		})
		return outcome{unsettled: true}, c.annotate(ctx, m.have, record(owners))
	}

	r := reboot{verb: "Deleting", config: m.name, nodes: nodes, otherwise: " To leave the MachineConfig as it is, set spec.deletionPolicy to Retain."}
	problem, err := c.obstacle(ctx, r, m.owners, all)
	if problem != nil || err != nil {
		waiting := outcome{unsettled: true, problems: map[string]*v1alpha1.Problem{}}
		for _, owner := range m.owners {
			waiting.problems[owner.Name] = problem
		}
		return waiting, err
	}
	log.FromContext(ctx).Info("Deleting a MachineConfig", "name", m.name, "nodes", len(nodes))
	return outcome{}, client.IgnoreNotFound(c.kinds.Client.Delete(ctx, m.have))
}

// retained reports whether a MachineConfig that no policy asks for is to stay.
func (m *config) retained() bool {
	if len(m.owners) == 0 {
		return m.have.GetAnnotations()[annotationDeletionPolicy] == string(v1alpha1.DeletionRetain)
	}
	return deletionPolicy(m.owners) == v1alpha1.DeletionRetain
}

// metBy reports whether an existing MachineConfig, which may be nil, holds what is asked for.
func (m *config) metBy(have *unstructured.Unstructured) bool {
	return have != nil && equality.Semantic.DeepDerivative(m.want.Object["spec"], have.Object["spec"])
}

// users reports whether anything relies on a MachineConfig without asking for it, and for which policies.
// A node keeps an earlier version of a policy, and what that gave it, for as long as an edit is held or paused.
func (m *config) users(nodes []checks.State, pools map[string]*machineConfigPool) (users sets.Set[string], used bool) {
	users = sets.New[string]()
	for _, owner := range m.owners {
		// The name of its pool has been dropped, or mistyped.
		if !owner.Released && m.wantedBy(owner.Assignment()) && pools[owner.Spec.MachineConfigPool] == nil {
			users.Insert(owner.Name)
		}
	}
	for _, s := range nodes {
		for _, assigned := range s.Spec().Policies {
			if m.wantedBy(assigned) {
				users.Insert(assigned.Name)
			}
		}
		if s.DeviceNode != nil {
			policies, inUse := m.usedFor(&s.DeviceNode.Status)
			users, used = users.Insert(policies...), used || inUse
		}
	}
	return users, used || users.Len() > 0
}

// annotate changes nothing that the Machine Config Operator renders, and so reboots nothing.
func (c *controller) annotate(ctx context.Context, have *unstructured.Unstructured, annotations map[string]string) error {
	changed := have.DeepCopy()
	changed.SetAnnotations(labels.Merge(have.GetAnnotations(), annotations))
	if maps.Equal(have.GetAnnotations(), changed.GetAnnotations()) {
		return nil
	}
	return c.kinds.Client.Patch(ctx, changed, client.MergeFrom(have))
}

// record returns the annotations of a MachineConfig that these policies own.
func record(owners fleet.Policies) map[string]string {
	return map[string]string{annotationPolicies: strings.Join(owners.Names(), ","), annotationDeletionPolicy: string(deletionPolicy(owners))}
}

// deletionPolicy is Retain if any of the owners says so.
func deletionPolicy(owners fleet.Policies) v1alpha1.DeletionPolicy {
	if slices.ContainsFunc(owners, func(p fleet.Policy) bool { return p.Spec.DeletionPolicy == v1alpha1.DeletionRetain }) {
		return v1alpha1.DeletionRetain
	}
	return v1alpha1.DeletionRestore
}
