package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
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
	if length == 0 || g.Repair {
		return nil, ""
	}
	since, failure := now.Truncate(time.Second).Local(), newTrouble(s, g)
	if recovered, started := g.SoakFailure != "" && failure == "", soakStart(s, g); !recovered {
		since = cmp.Or(started, since)
	} else if !since.After(started) {
		since = started.Add(time.Second) // An approval names the start, and must not hold for the next one.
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

// troubles returns the node's faults that cost units by device, those that need or had a repair by device and
// time, and by reason those of its problems that need an admin and concern one of the policies.
// Without policies, it has all such problems.
func troubles(s checks.State, policies []string) map[string]string {
	found := repairedFaults(s)
	for _, fault := range s.DeviceNode.Status.Faults {
		if fault.CostsUnits() {
			found[fault.Device] = checks.Fault(fault)
		}
	}
	for _, device := range s.DeviceNode.Status.Repairs {
		if current := device.Current; current != nil && current.Cause == v1alpha1.CauseFault {
			found[faultKey(device.Device, current.Since)] = device.Device + " has a fault that needs repair."
		}
	}
	for _, problem := range s.DeviceNode.Status.Problems {
		concerns := policies == nil || slices.ContainsFunc(policies, problem.Concerns)
		if concerns && !problem.Reason.Progressing() {
			found[string(problem.Reason)] = checks.Sentence(problem.Message)
		}
	}
	return found
}

// repairedFaults returns the faults that a repair has ended. A repair says nothing for the change, which may have caused them.
func repairedFaults(s checks.State) map[string]string {
	found := map[string]string{}
	for _, device := range s.DeviceNode.Status.Repairs {
		for _, past := range device.History {
			if past.Cause == v1alpha1.CauseFault && past.Outcome == v1alpha1.OutcomeRepaired {
				found[faultKey(device.Device, past.Since)] = strings.TrimSpace(device.Device + " had a fault, and has been repaired. " + past.Message)
			}
		}
	}
	return found
}

func faultKey(device string, since metav1.Time) string { return fmt.Sprint(device, "@", since.Unix()) }

// accepted returns the troubles that are not to stop a soak which has failed. An approval accepts all that the node
// has. A corrected policy that needs no change on the node accepts the faults that have been repaired.
func accepted(s checks.State, g *grant, reported bool, policies fleet.Policies) []string {
	if g.Soak != nil && slices.Contains(checks.Listed(s.DeviceNode, v1alpha1.AnnotationApprove), checks.SoakApproval(&g.Slot)) {
		return union(g.Troubles, troubleKeys(s))
	}
	status := &s.DeviceNode.Status
	corrected := reported && g.Failed != nil && !maps.Equal(g.Failed, digests(g.Policies, policies))
	if changeAhead := len(status.Problems) > 0 || len(slices.DeleteFunc(status.Changes(), isRepair)) > 0; corrected && !changeAhead {
		return union(g.Troubles, slices.Collect(maps.Keys(repairedFaults(s))))
	}
	return g.Troubles
}

func troubleKeys(s checks.State) []string { return slices.Sorted(maps.Keys(troubles(s, nil))) }

// newTrouble words the first trouble that the node did not have when it was granted its slot, if there is one.
func newTrouble(s checks.State, g *grant) string {
	now := troubles(s, g.Policies)
	for _, key := range slices.Sorted(maps.Keys(now)) {
		if !slices.Contains(g.Troubles, key) {
			return checks.Clip("The rollout stops here, because of a new fault after the change. " +
				"Correct the policy, clear the fault, or run `riser approve " + s.Node.Name + "` to go on. " + now[key])
		}
	}
	return ""
}
