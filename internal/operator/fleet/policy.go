package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
)

// Policy is a DevicePolicy with its node selector compiled.
type Policy struct {
	*v1alpha1.DevicePolicy
	// SelectorErr says why the selector is invalid.
	SelectorErr error
	// Released is true, for a Provider, once the policy's nodes are done with it.
	Released bool
	// Refusal says why this version of the policy cannot work in the cluster. The nodes keep the version that they have.
	Refusal *v1alpha1.Problem
	// SelectsNone is true if the policy is known to select no node.
	SelectsNone bool
	// Size is how many bytes the policy takes in the spec of a DeviceNode.
	Size int

	selector   labels.Selector
	assignment v1alpha1.AssignedPolicy
}

// NewPolicy compiles the policy's selector.
func NewPolicy(policy *v1alpha1.DevicePolicy) Policy {
	selector, err := policy.Selector()
	assignment := policy.Assignment()
	return Policy{DevicePolicy: policy, SelectorErr: err, selector: selector, assignment: assignment, Size: SizeOf(assignment)}
}

// Assignment returns the policy as it stands in the spec of a DeviceNode.
func (p Policy) Assignment() v1alpha1.AssignedPolicy {
	p.assignment.Default = p.IsDefault() // A label is no part of a generation.
	return p.assignment
}

// SizeOf returns the Size of any version of a policy.
func SizeOf(assignment v1alpha1.AssignedPolicy) int {
	data, _ := json.Marshal(assignment) // Plain data always encodes.
	return len(data)
}

// Matches reports whether the policy's selector is valid, and matches a Node's labels.
func (p Policy) Matches(node *corev1.Node) bool {
	return p.SelectorErr == nil && p.selector.Matches(labels.Set(node.Labels))
}

// Deselects reports whether an edit of the selector, and not of the Node's labels, takes the policy off a node.
func (p Policy) Deselects(s checks.State) bool {
	existing, assigned := Assigned(s.Spec(), p.Name)
	if !assigned || p.SelectorErr != nil || p.Matches(s.Node) {
		return false
	}
	earlier, err := labels.Parse(existing.Selector)
	return err == nil && earlier.Matches(labels.Set(s.Node.Labels))
}

// Holds reports whether a node keeps its version of the policy, because an edit that nobody has approved
// left the policy selecting no node. The hold outlasts a node's coming to match the new selector.
func (p Policy) Holds(s checks.State) bool {
	if p.Deleting() || p.Approved() || !p.Deselects(s) {
		return false
	}
	existing, _ := Assigned(s.Spec(), p.Name)
	return p.SelectsNone || existing.HeldSelector == p.assignment.Selector
}

// Selects reports whether the policy selects the node. An invalid selector, and one that is held,
// keeps the nodes that the policy has, so that a slip of the pen releases no device.
func (p Policy) Selects(s checks.State) bool {
	if p.SelectorErr == nil {
		return p.Matches(s.Node) || p.Holds(s)
	}
	if _, assigned := Assigned(s.Spec(), p.Name); assigned {
		return true
	}
	_, released := Released(s.Spec(), p.Name)
	return !released && s.DeviceNode != nil && slices.Contains(s.DeviceNode.Status.Policies, p.Name)
}

// Deleting reports whether the policy is being deleted.
func (p Policy) Deleting() bool { return p.DeletionTimestamp != nil }

// Protected reports whether the policy has Riser's finalizer.
func (p Policy) Protected() bool { return slices.Contains(p.Finalizers, v1alpha1.Finalizer) }

// Default reports whether this is the chart's default policy, with nothing added to it that
// changes a device. Such a policy leaves nothing to restore, so it gets no finalizer, and can go with the chart.
func (p Policy) Default() bool {
	changes := func(pool v1alpha1.Pool) bool {
		return pool.Mode.Passthrough() || pool.API == v1alpha1.APIDRA || pool.SRIOV != nil || pool.MIG != nil || pool.Partition != nil
	}
	return p.IsDefault() && p.Spec.Drivers == nil && !slices.ContainsFunc(p.Spec.Pools, changes)
}

// Assignable reports whether the policy has a finalizer, or needs none.
func (p Policy) Assignable() bool { return p.Protected() || p.Default() }

// MaxUnavailable returns how many slots the policy has when it selects that many nodes.
func (p Policy) MaxUnavailable(nodes int) int {
	return Budget(p.Spec.Rollout.MaxUnavailable, nodes)
}

// Budget returns what a maxUnavailable comes to among so many nodes.
func Budget(maxUnavailable *intstr.IntOrString, nodes int) int {
	limit := intstr.ValueOrDefault(maxUnavailable, intstr.FromInt32(1))
	slots, err := intstr.GetScaledValueFromIntOrPercent(limit, nodes, false)
	switch {
	case err != nil:
		return 0
	case limit.Type == intstr.String && limit.StrVal != "0%":
		return max(slots, 1)
	default:
		return slots
	}
}

// Paused reports whether the policy grants no slot, however many nodes it selects.
func (p Policy) Paused() bool { return p.MaxUnavailable(0) == 0 }

// SameSpec reports whether both are the same generation of the same object.
func (p Policy) SameSpec(other *v1alpha1.DevicePolicy) bool {
	return p.DevicePolicy != nil && p.UID == other.UID && p.Generation == other.Generation
}

// Policies are all of the cluster's policies, in order of precedence.
type Policies []Policy

// Named returns the policy of that name.
func (ps Policies) Named(name string) (Policy, bool) {
	return First(ps, func(p Policy) bool { return p.Name == name })
}

// Only returns the policies that have one of the names.
func (ps Policies) Only(names ...string) Policies {
	return slices.DeleteFunc(slices.Clone(ps), func(p Policy) bool { return !slices.Contains(names, p.Name) })
}

// Names returns the policies' names.
func (ps Policies) Names() (names []string) {
	for _, policy := range ps {
		names = append(names, policy.Name)
	}
	return names
}

// Sort puts the policies in order of precedence.
func (ps Policies) Sort() {
	slices.SortFunc(ps, func(a, b Policy) int { return v1alpha1.ComparePrecedence(a.DevicePolicy, b.DevicePolicy) })
}

// AlsoEvict returns the kinds of fragile pod that all of the named policies allow to be evicted. A policy
// that no longer exists allows none. The chart's default policy counts only if it is alone.
func (ps Policies) AlsoEvict(names []string) []v1alpha1.FragilePods {
	var deciding Policies
	for _, name := range names {
		switch policy, exists := ps.Named(name); {
		case !exists:
			return nil
		case len(names) == 1 || !policy.IsDefault():
			deciding = append(deciding, policy)
		}
	}
	if len(deciding) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(deciding[0].Spec.Rollout.AlsoEvict), func(kind v1alpha1.FragilePods) bool {
		return slices.ContainsFunc(deciding, func(p Policy) bool { return !slices.Contains(p.Spec.Rollout.AlsoEvict, kind) })
	})
}

// Pools yields every pool in order of precedence, with its policy, unless that is Released.
func (ps Policies) Pools() iter.Seq2[Policy, *v1alpha1.Pool] {
	return func(yield func(Policy, *v1alpha1.Pool) bool) {
		for _, policy := range ps {
			for i := range policy.Spec.Pools {
				if !policy.Released && !yield(policy, &policy.Spec.Pools[i]) {
					return
				}
			}
		}
	}
}

// Pool returns the first pool of a resource name for which wanted holds, or else the first of
// that name, or nil. One name can have pools that differ, on different nodes.
func (ps Policies) Pool(resource string, wanted func(*v1alpha1.Pool) bool) (found *v1alpha1.Pool) {
	for _, pool := range ps.Pools() {
		if pool.ResourceName != resource {
			continue
		}
		if wanted(pool) {
			return pool
		}
		found = cmp.Or(found, pool)
	}
	return found
}

// Policies returns all policies. A selector is compiled once per generation.
func (v *View) Policies(ctx context.Context) (Policies, error) {
	var list v1alpha1.DevicePolicyList
	if err := v.reader.List(ctx, &list); err != nil {
		return nil, fmt.Errorf("listing DevicePolicies: %w", err)
	}

	policies := v.compile(list)
	if v.refuse == nil {
		return policies, nil
	}
	return policies, v.refuse(ctx, policies)
}

// AddRefusals has Policies call a function that sets their Refusals. AddRefusals must be called before the manager starts.
func (v *View) AddRefusals(refuse func(context.Context, Policies) error) { v.refuse = refuse }

func (v *View) compile(list v1alpha1.DevicePolicyList) Policies {
	v.mu.Lock()
	defer v.mu.Unlock()
	known := v.selectors
	v.selectors = make(map[string]Policy, len(list.Items))
	policies := make(Policies, len(list.Items))
	for i := range list.Items {
		object := &list.Items[i]
		policy := known[object.Name]
		if !policy.SameSpec(object) {
			policy = NewPolicy(object)
		}
		policy.DevicePolicy = object
		policies[i], v.selectors[object.Name] = policy, policy
	}
	policies.Sort()
	return policies
}

// Assigned returns the spec's entry for a policy that is on the node.
func Assigned(spec v1alpha1.DeviceNodeSpec, name string) (v1alpha1.AssignedPolicy, bool) {
	return First(spec.Policies, func(p v1alpha1.AssignedPolicy) bool { return p.Name == name })
}

// Released returns the spec's entry for a policy that has left the node.
func Released(spec v1alpha1.DeviceNodeSpec, name string) (v1alpha1.ReleasedPolicy, bool) {
	return First(spec.Released, func(p v1alpha1.ReleasedPolicy) bool { return p.Name == name })
}

// Retained reports whether the spec has released all of the named policies with Retain.
func Retained(spec v1alpha1.DeviceNodeSpec, names []string) bool {
	return len(names) > 0 && len(Unretained(spec, names)) == 0
}

// Unretained returns those of the names that the spec has not released with Retain.
func Unretained(spec v1alpha1.DeviceNodeSpec, names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		released, _ := Released(spec, name)
		return released.DeletionPolicy == v1alpha1.DeletionRetain
	})
}

// First returns the first item that matches, or else the zero value and false.
func First[T any](items []T, match func(T) bool) (found T, ok bool) {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i], true
	}
	return found, false
}
