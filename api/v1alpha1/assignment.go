package v1alpha1

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// ComparePrecedence orders policies so that the winner comes first: by priority, then by name.
func ComparePrecedence(a, b *DevicePolicy) int {
	return cmp.Or(cmp.Compare(b.Spec.Priority, a.Spec.Priority), cmp.Compare(a.Name, b.Name))
}

// Selector returns the policy's node selector, in which an omitted one selects every node.
func (p *DevicePolicy) Selector() (labels.Selector, error) {
	if p.Spec.NodeSelector == nil {
		return labels.Everything(), nil
	}
	selector, err := metav1.LabelSelectorAsSelector(p.Spec.NodeSelector)
	if err != nil {
		return nil, fmt.Errorf("spec.nodeSelector: %w", err)
	}
	return selector, nil
}

// Assignment returns the policy as it stands in the spec of a DeviceNode. The result shares the pools with p.
func (p *DevicePolicy) Assignment() AssignedPolicy {
	var selector string
	if compiled, err := p.Selector(); err == nil {
		selector = compiled.String()
	}
	return AssignedPolicy{
		Name:           p.Name,
		Priority:       new(p.Spec.Priority),
		Default:        p.IsDefault(),
		Selector:       selector,
		Pools:          p.Spec.Pools,
		HostPaths:      p.Spec.HostPaths,
		Drivers:        p.Spec.loadedDrivers(),
		Health:         p.Spec.Health,
		Repair:         p.Spec.Repair,
		Drain:          cmp.Or(p.Spec.Rollout.Drain, DrainEvict),
		Reboot:         cmp.Or(p.Spec.Rollout.Reboot, RebootNever),
		DeletionPolicy: cmp.Or(p.Spec.DeletionPolicy, DeletionRestore),
	}
}

// DefaultPolicyName is the name of the chart's default policy. Once a policy is deleted, only its name is
// known; while it exists, IsDefault decides.
const DefaultPolicyName = "riser-default"

// IsDefault reports whether the policy is labelled as the chart's default policy.
func (p *DevicePolicy) IsDefault() bool { return p.Labels[LabelDefaultPolicy] == "true" }

// Approved reports whether an admin has approved the policy as it is now.
func (p *DevicePolicy) Approved() bool {
	return p.Annotations[AnnotationApprove] == strconv.FormatInt(p.Generation, 10)
}

// HasPool reports whether the policy has a pool with that resource name.
func (p AssignedPolicy) HasPool(resource string) bool {
	return slices.ContainsFunc(p.Pools, func(pool Pool) bool { return pool.ResourceName == resource })
}

// Release returns the policy as it stands in the spec of a node that it has left.
func (p AssignedPolicy) Release() ReleasedPolicy {
	return ReleasedPolicy{Name: p.Name, DeletionPolicy: p.DeletionPolicy, Manual: p.Drain == DrainManual}
}

// loadedDrivers returns the drivers as they are to be loaded. GIM makes its VFs by itself, so the
// first numVFs among the policy's GPU pools becomes its parameter, unless that is set by hand.
func (s *DevicePolicySpec) loadedDrivers() *Drivers {
	const parameter = "vf_num="
	if s.Drivers == nil || s.Drivers.AMD == nil || s.Drivers.AMD.Module != ModuleGIM ||
		slices.ContainsFunc(s.Drivers.AMD.ModuleParameters, func(set string) bool { return strings.HasPrefix(set, parameter) }) {
		return s.Drivers
	}
	for _, pool := range s.Pools {
		if pool.Match.Kind == KindGPU && pool.SRIOV != nil && pool.SRIOV.NumVFs != nil {
			drivers := s.Drivers.DeepCopy()
			drivers.AMD.ModuleParameters = append(drivers.AMD.ModuleParameters, fmt.Sprint(parameter, *pool.SRIOV.NumVFs))
			return drivers
		}
	}
	return s.Drivers
}
