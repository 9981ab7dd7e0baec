package rollout

import (
	"cmp"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// soakOf returns how the soak of a node that has made its change stands, or nil if none is left. The
// soak lasts as long as the most cautious of the slot's policies that are still on the node says now.
func soakOf(s checks.State, g *grant, policies fleet.Policies, now time.Time) (soak *v1alpha1.Soak, failure string) {
	var length time.Duration
	for _, name := range g.Policies {
		_, assigned := fleet.Assigned(s.Spec(), name)
		if policy, exists := policies.Named(name); assigned && exists && policy.Spec.Rollout.Soak != nil {
			length = max(length, policy.Spec.Rollout.Soak.Duration)
		}
	}
	if length == 0 {
		return nil, ""
	}
	since, failure := now.Truncate(time.Second).Local(), newTrouble(s, g)
	if recovered := g.SoakFailure != "" && failure == ""; !recovered {
		since = cmp.Or(soakStart(s, g), since)
	}
	if failure == "" && !now.Before(since.Add(length)) {
		return nil, ""
	}
	return &v1alpha1.Soak{Since: metav1.NewTime(since), Until: metav1.NewTime(since.Add(length))}, failure
}

// soakStart returns when the soak began, or zero if it has not. The spec may have another operator's
// start, or lag behind a restart of the soak, so the later of the two counts.
func soakStart(s checks.State, g *grant) (since time.Time) {
	if g.Soak != nil {
		since = g.Soak.Since.Time
	}
	if stored := s.Spec().Slot; sameSlot(stored, &g.Slot) && stored.Soak != nil && stored.Soak.Since.After(since) {
		since = stored.Soak.Since.Time
	}
	return since
}

// troubles returns the node's faults by device, and by reason those of its problems that need an
// admin and concern one of the policies. Without policies, it has all such problems.
func troubles(s checks.State, policies []string) map[string]string {
	found := map[string]string{}
	for _, fault := range s.DeviceNode.Status.Faults {
		found[fault.Device] = checks.Fault(fault)
	}
	for _, problem := range s.DeviceNode.Status.Problems {
		concerns := policies == nil || slices.ContainsFunc(policies, problem.Concerns)
		if concerns && !problem.Reason.Progressing() {
			found[string(problem.Reason)] = checks.Sentence(problem.Message)
		}
	}
	return found
}

func troubleKeys(s checks.State) []string { return slices.Sorted(maps.Keys(troubles(s, nil))) }

// newTrouble words the first trouble that the node did not have when it was granted its slot, if there is one.
func newTrouble(s checks.State, g *grant) string {
	now := troubles(s, g.Policies)
	for _, key := range slices.Sorted(maps.Keys(now)) {
		if !slices.Contains(g.Troubles, key) {
			return checks.Clip("The rollout stops here, because of a new fault after the change. " +
				"Revert the policy, clear the fault, or remove rollout.soak to go on. " + now[key])
		}
	}
	return ""
}
