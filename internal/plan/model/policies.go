package model

import (
	"reflect"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// Policies answers questions about the policies of a spec.
type Policies struct{ Spec *v1alpha1.DeviceNodeSpec }

// Rank returns a policy's place in the order of precedence, or -1 if the policy has left the node.
func (p Policies) Rank(name string) int {
	return slices.IndexFunc(p.Spec.Policies, func(policy v1alpha1.AssignedPolicy) bool { return policy.Name == name })
}

// Get returns a policy that still selects the node, or nil.
func (p Policies) Get(name string) *v1alpha1.AssignedPolicy {
	if i := p.Rank(name); i >= 0 {
		return &p.Spec.Policies[i]
	}
	return nil
}

// Left reports whether a policy no longer selects the node.
func (p Policies) Left(name string) bool { return p.Rank(name) < 0 }

// IsDefault reports whether a policy is the chart's default, and still selects the node.
func (p Policies) IsDefault(name string) bool { return !p.Left(name) && p.Get(name).Default }

// Retained reports whether a policy has left with Retain, which lets go of its units at once. Any other
// policy that has left keeps them on offer until the node has a slot.
func (p Policies) Retained(name string) bool {
	return p.Left(name) && p.released(name).DeletionPolicy == v1alpha1.DeletionRetain
}

func (p Policies) released(name string) v1alpha1.ReleasedPolicy {
	for _, released := range p.Spec.Released {
		if released.Name == name {
			return released
		}
	}
	return v1alpha1.ReleasedPolicy{}
}

// CleansUp reports whether a step restores something after a policy that has left.
func (p Policies) CleansUp(step device.Step) bool { return step.Restoring && p.Left(step.Policy) }

// Drain returns the most cautious mode among policies. A policy that has left never evicts.
func (p Policies) Drain(names []string) v1alpha1.DrainMode {
	mode := v1alpha1.DrainEvict
	for _, name := range names {
		own, released := v1alpha1.DrainWait, p.released(name)
		if neededApproval := released.Manual || released.Held; !p.Left(name) {
			own = p.Get(name).Drain
		} else if neededApproval && !p.Retained(name) {
			own = v1alpha1.DrainManual
		}
		switch own {
		case v1alpha1.DrainManual:
			return own
		case v1alpha1.DrainWait:
			mode = own
		}
	}
	return mode
}

// SlotFor returns the spec's slot if that is for the operation, and otherwise nil.
func (p Policies) SlotFor(op *Operation) *v1alpha1.Slot {
	if slot := p.Spec.Slot; slot != nil && slot.Change == op.Hash {
		return slot
	}
	return nil
}

// AwaitApproval reports whether an operation needs an approval that it does not have.
func (p Policies) AwaitApproval(op *Operation) bool {
	slot := p.SlotFor(op)
	approvedNow := slot != nil && slot.Approved
	needed := op.Held != "" || p.Drain(op.Policies) == v1alpha1.DrainManual
	return needed && !op.Approved && !approvedNow
}

// Edited reports whether any of some policies wants other devices or drivers, or has another priority,
// than when an operation was granted.
func (p Policies) Edited(op *Operation, names ...string) bool {
	if op.Granted == nil {
		return false
	}
	granted := Policies{&v1alpha1.DeviceNodeSpec{Policies: op.Granted.Policies}}
	return slices.ContainsFunc(names, func(name string) bool {
		was, now := granted.Get(name), p.Get(name)
		if was == nil || now == nil {
			return was != now
		}
		reranked := was.Priority != nil && now.Priority != nil && *was.Priority != *now.Priority
		return reranked || !reflect.DeepEqual(was.Pools, now.Pools) || !reflect.DeepEqual(was.Drivers, now.Drivers)
	})
}

// CanKeepToGrant reports whether the policies have been edited since an operation was granted, and
// the node can go on with them as they were.
func (p Policies) CanKeepToGrant(op *Operation) bool {
	if op.Granted == nil || slices.ContainsFunc(op.Policies, p.Retained) {
		return false
	}
	edited := func(policy v1alpha1.AssignedPolicy) bool { return p.Edited(op, policy.Name) }
	return slices.ContainsFunc(slices.Concat(p.Spec.Policies, op.Granted.Policies), edited)
}
