package repair

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

const (
	// window is how long a fault counts as new.
	window = 10 * time.Minute
	// minLimit is the least that repair.maxFaulty comes to.
	minLimit = 3
	// maxClockLead is how far in the future an approval may lie. A later one would turn the breaker off.
	maxClockLead = time.Minute
)

// breaker is one policy's count of faulty nodes. Every time in it is by the operator's clock.
type breaker struct {
	// faulty has, by node, when its latest fault was first seen.
	faulty map[string]time.Time
	// serving are the nodes on which the chart's default policy has a unit. That policy also selects the nodes
	// without GPUs, and a percentage of those would never be reached.
	serving sets.Set[string]
	// halted is when the breaker tripped, or zero.
	halted time.Time
	// blocks is true while the breaker has tripped, or cannot tell yet whether it must.
	blocks bool
}

func newBreaker() *breaker {
	return &breaker{faulty: map[string]time.Time{}, serving: sets.New[string]()}
}

// add counts a node's fault, if that is new.
func (b *breaker) add(p fleet.Policy, node string, seen, now time.Time) {
	if counts(seen, approvedUpTo(p.DevicePolicy, now), now) && seen.After(b.faulty[node]) {
		b.faulty[node] = seen
	}
}

// judge trips the breaker or resets it, and reports whether that changed anything.
func (b *breaker) judge(p fleet.Policy, now time.Time) (changed bool) {
	was, approved := *b, approvedUpTo(p.DevicePolicy, now)
	if stored := HaltedSince(p.DevicePolicy); stored.After(b.halted) {
		b.halted = stored
	}
	if b.blocks = b.halted.After(approved); !b.blocks {
		maps.DeleteFunc(b.faulty, func(_ string, seen time.Time) bool { return !counts(seen, approved, now) })
		limit, known := b.limit(p)
		b.halted, b.blocks = time.Time{}, len(b.faulty) > limit
		if b.blocks && known {
			// A condition keeps whole seconds, and the last approval must not pass for one of this halt.
			if b.halted = now.Truncate(time.Second); !b.halted.After(approved) {
				b.halted = approved.Truncate(time.Second).Add(time.Second)
			}
		}
	}
	return b.blocks != was.blocks || !b.halted.Equal(was.halted)
}

// limit returns how many nodes may be faulty. Until the policy's nodes are counted, only the least limit is certain.
func (b *breaker) limit(p fleet.Policy) (limit int, known bool) {
	maxFaulty, nodes := p.Spec.Repair.WithDefaults().MaxFaulty, int(p.Status.Nodes)
	if p.IsDefault() {
		nodes = len(b.serving)
	} else if maxFaulty.Type == intstr.String && p.Status.ObservedGeneration != p.Generation {
		return minLimit, false
	}
	limit, _ = intstr.GetScaledValueFromIntOrPercent(maxFaulty, nodes, false) // The API server has validated it.
	return max(limit, minLimit), true
}

// counts reports whether a fault is new at a time, and was not approved.
func counts(seen, approved, at time.Time) bool {
	return seen.After(approved) && at.Sub(seen) <= window
}

// HaltedSince returns when a policy's repairs were halted, as its status has it, or zero if they are not.
func HaltedSince(policy *v1alpha1.DevicePolicy) time.Time {
	if halted := meta.FindStatusCondition(policy.Status.Conditions, v1alpha1.ConditionRepairsHalted); halted != nil {
		return halted.LastTransitionTime.Time
	}
	return time.Time{}
}

// approvedUpTo returns the time up to which an admin has seen the faults, or zero. A time in whole seconds covers that second.
func approvedUpTo(policy *v1alpha1.DevicePolicy, now time.Time) time.Time {
	approved, err := time.Parse(time.RFC3339, policy.Annotations[v1alpha1.AnnotationApproveRepairs])
	switch {
	case err != nil, approved.Sub(now) > maxClockLead:
		return time.Time{}
	case approved.Nanosecond() == 0:
		return approved.Add(time.Second - 1)
	default:
		return approved
	}
}

// Approval returns the value of v1alpha1.AnnotationApproveRepairs that ends a policy's halt, and covers these faults
// and no later one. The value comes from the operator's own times, so the admin's clock plays no part.
func Approval(policy *v1alpha1.DevicePolicy, faults []Fault) string {
	latest := HaltedSince(policy)
	for _, fault := range faults {
		if fault.Seen.After(latest) {
			latest = fault.Seen
		}
	}
	// The fraction keeps the time from covering a whole second.
	return latest.Add(time.Microsecond).UTC().Format(time.RFC3339Nano)
}
