package assign

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// UpToDate reports whether the node's spec holds every policy that selects the node, as it is now.
func UpToDate(s checks.State, policies fleet.Policies) bool {
	return s.HasSpec() && !awaitsFinalizer(s, policies) &&
		!slices.ContainsFunc(policies, func(p fleet.Policy) bool { return unaccounted(s, p) }) &&
		equality.Semantic.DeepEqual(s.DeviceNode.Spec.Policies, assigned(s, policies))
}

// unaccounted reports whether the agent acts on a policy that its spec neither holds nor has released.
func unaccounted(s checks.State, p fleet.Policy) bool {
	if !s.Reported() || !slices.Contains(s.DeviceNode.Status.Policies, p.Name) {
		return false
	}
	_, assigned := fleet.Assigned(s.Spec(), p.Name)
	_, released := fleet.Released(s.Spec(), p.Name)
	return !assigned && !released
}

// awaitsFinalizer reports whether a policy selects the node but cannot be assigned yet.
func awaitsFinalizer(s checks.State, policies fleet.Policies) bool {
	return slices.ContainsFunc(policies, func(p fleet.Policy) bool {
		return !p.Assignable() && !p.Deleting() && p.Selects(s)
	})
}

// Spec returns a node's spec.policies and spec.released.
func Spec(s checks.State, policies fleet.Policies) v1alpha1.DeviceNodeSpec {
	wanted := assigned(s, policies)
	return v1alpha1.DeviceNodeSpec{Policies: wanted, Released: Released(s, policies, wanted)}
}

// assigned returns what belongs in spec.policies.
func assigned(s checks.State, policies fleet.Policies) []v1alpha1.AssignedPolicy {
	var candidates []candidate
	for _, policy := range policies {
		if policy.Deleting() || !policy.Selects(s) {
			continue
		}
		c := candidate{wanted: policy.Assignment(), size: policy.Size}
		existing, incumbent := fleet.Assigned(s.Spec(), policy.Name)
		if incumbent {
			c.existing = &existing
		}
		held := policy.Holds(s)
		if held {
			existing.HeldSelector = c.wanted.Selector
		} else if policy.SelectorErr == nil {
			existing.HeldSelector = ""
		}
		unfit := policy.Refusal != nil || !policy.Assignable()
		switch keepsVersion := unfit || held || policy.SelectorErr != nil; {
		case incumbent && keepsVersion:
			c.wanted = withSafestRollout(existing, c.wanted)
			c.size = fleet.SizeOf(c.wanted)
		case unfit:
			continue
		}
		candidates = append(candidates, c)
	}
	wanted := withinLimits(candidates)
	// A version that is kept also keeps its place, so that an edit of its priority waits with the rest.
	slices.SortStableFunc(wanted, func(a, b v1alpha1.AssignedPolicy) int {
		if a.Priority == nil || b.Priority == nil {
			return 0
		}
		return cmp.Or(cmp.Compare(*b.Priority, *a.Priority), cmp.Compare(a.Name, b.Name))
	})
	return wanted
}

// withSafestRollout returns the version of a policy that a node keeps, made as cautious as the latest. An admin who
// asks for more care must get it even while the rest of the edit waits.
func withSafestRollout(kept, latest v1alpha1.AssignedPolicy) v1alpha1.AssignedPolicy {
	if kept.Drain == v1alpha1.DrainEvict || latest.Drain == v1alpha1.DrainManual {
		kept.Drain = latest.Drain
	}
	if latest.Reboot == v1alpha1.RebootNever {
		kept.Reboot = latest.Reboot
	}
	kept.Repair = safestRepair(kept.Repair, latest.Repair)
	return kept
}

// safestRepair returns the settings that a node keeps, made as cautious as the latest. Either may be nil.
func safestRepair(kept, latest *v1alpha1.Repair) *v1alpha1.Repair {
	was, asked := kept.WithDefaults(), latest.WithDefaults()
	safest := was
	if v1alpha1.CompareRecoveries(asked.UpTo, was.UpTo) < 0 {
		safest.UpTo = asked.UpTo
	}
	if asked.Drain == v1alpha1.DrainWait {
		safest.Drain = asked.Drain
	}
	if safest == was {
		return kept
	}
	return &safest
}

// Released returns what belongs in spec.released, given the new spec.policies.
func Released(s checks.State, policies fleet.Policies, wanted []v1alpha1.AssignedPolicy) []v1alpha1.ReleasedPolicy {
	// left maps a name to what was last known of the policy, which may be nothing.
	left := map[string]v1alpha1.ReleasedPolicy{}
	spec := s.Spec()
	observed := s.Reported() && s.DeviceNode.Status.ObservedGeneration == s.DeviceNode.Generation

	if s.Reported() {
		for _, name := range s.DeviceNode.Status.Policies {
			left[name] = v1alpha1.ReleasedPolicy{}
		}
	} else {
		// The DeviceNode may replace one that had the policy, and only the agent can tell.
		for _, policy := range policies {
			if policy.Deleting() && policy.Protected() && policy.Selects(s) {
				left[policy.Name] = v1alpha1.ReleasedPolicy{}
			}
		}
	}
	for _, policy := range spec.Released {
		if _, inUse := left[policy.Name]; inUse || !observed {
			left[policy.Name] = policy
		}
	}
	for _, policy := range spec.Policies {
		left[policy.Name] = policy.Release()
	}
	for _, policy := range wanted {
		delete(left, policy.Name)
	}

	var entries []v1alpha1.ReleasedPolicy
	for _, name := range slices.Sorted(maps.Keys(left)) {
		how := left[name]
		if policy, exists := policies.Named(name); exists {
			editWaits := policy.SelectsNone || policy.Refusal != nil
			newlyHeld := editWaits && unaccounted(s, policy)
			held := how.Held || newlyHeld
			how = policy.Assignment().Release()
			how.Held = held && !policy.Deleting() && !policy.Approved()
		}
		if how.Name != "" {
			entries = append(entries, how)
		}
	}
	return entries
}
