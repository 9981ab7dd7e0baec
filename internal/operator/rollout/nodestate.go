package rollout

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/assign"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// version is one generation of a policy. Nodes are counted per version, so a count that lags
// behind an edit is too low, and errs towards fewer slots.
type version struct {
	name       string
	uid        types.UID
	generation int64
}

func versionOf(p fleet.Policy) version { return version{p.Name, p.UID, p.Generation} }

// rank orders the nodes that wait for a slot.
type rank int

const (
	// rankDisrupted is for a node that already counts against a budget.
	rankDisrupted rank = iota
	// rankIdle is for a node whose change has no holder to wait for.
	rankIdle
	rankCordoned
	rankBusy
)

// nodeState is what a node's objects say about its part in rollouts.
type nodeState struct {
	uid        types.UID
	selectedBy []version
	// live is true if a report can be expected, and reported if it covers the policies as they are now.
	live, reported bool
	// evidence names the policies for which the node looks disrupted, whatever it was granted.
	evidence []string
	// begun is true if the node is in the middle of a change.
	begun bool
	// wants are the slots that the node asks for and may be given, in order of preference.
	wants []want
	// troubles are the node's, if it asks for a slot.
	troubles []string
}

// want is a node's request for a slot.
type want struct {
	slot   v1alpha1.Slot
	rank   rank
	repair bool
}

func nodeStateOf(s checks.State, policies fleet.Policies) nodeState {
	st := nodeState{uid: s.Node.UID, live: s.Live(), reported: reportsOn(s, policies)}
	for _, policy := range policies {
		if policy.Selects(s) {
			st.selectedBy = append(st.selectedBy, versionOf(policy))
		}
	}

	spec, change := s.Spec(), s.Change()
	if spec.Slot != nil {
		st.evidence = slices.Clone(spec.Slot.Policies)
	} else if s.Tainted(v1alpha1.TaintChanging) {
		st.evidence = possiblePolicies(s, policies)
	}
	if change != nil && change.Phase != v1alpha1.ChangeWaiting {
		st.evidence = append(st.evidence, fleet.Unretained(spec, change.Policies)...)
	}

	st.begun = change != nil && !change.Intact
	if st.reported {
		st.wants = wantsOf(s)
	}
	if len(st.wants) > 0 {
		st.troubles = troubleKeys(s)
	}
	return st
}

// reportsOn reports whether the node's report covers the policies as they are now.
func reportsOn(s checks.State, policies fleet.Policies) bool {
	return s.Current() && assign.UpToDate(s, policies)
}

func wantsOf(s checks.State) []want {
	changes := s.DeviceNode.Status.Changes()
	if first := s.Change(); first != nil && !first.Intact {
		// The node has to finish what it has begun, unless another change takes that over.
		successors := slices.DeleteFunc(changes, func(c v1alpha1.Change) bool { return c.Replaces != first.Hash })
		changes = slices.Concat(successors, []v1alpha1.Change{*first})
	}
	var wants []want
	for _, change := range changes {
		if s.AwaitsApproval(&change) || fleet.Retained(s.Spec(), change.Policies) {
			continue
		}
		w := want{v1alpha1.Slot{Change: change.Hash, Policies: union(change.Policies), Approved: s.Approved(change.Hash)}, rankBusy, isRepair(change)}
		switch {
		case len(change.Holders) == 0:
			w.rank = rankIdle
		case s.Node.Spec.Unschedulable:
			w.rank = rankCordoned
		}
		wants = append(wants, w)
	}
	return wants
}

// possiblePolicies returns the policies for which a node may have been tainted, when its slot is lost.
func possiblePolicies(s checks.State, policies fleet.Policies) []string {
	involved := slices.DeleteFunc(slices.Clone(policies), func(p fleet.Policy) bool {
		_, released := fleet.Released(s.Spec(), p.Name)
		return !released && !p.Selects(s)
	})
	return fleet.Unretained(s.Spec(), involved.Names())
}

// finished reports whether the node has no more use for a slot, which may be nil, and its devices are schedulable again.
func finished(s checks.State, g *grant) bool {
	return s.Current() && s.Advertised() && !hasUseFor(s, g)
}

// hasUseFor goes by the node's last report. A change that has yet to begin queues anew, so that no node
// holds one slot and waits for another.
func hasUseFor(s checks.State, g *grant) bool {
	return slices.ContainsFunc(s.DeviceNode.Status.Changes(), func(change v1alpha1.Change) bool {
		if g == nil || g.Change != change.Hash {
			waitsItsTurn := g != nil && !g.Repair && isRepair(change)
			return !change.Intact && !waitsItsTurn
		}
		return g.Approved || !s.AwaitsApproval(&change) || !change.Intact
	})
}

// union returns the sorted names that are in any of the lists. The result is never nil.
func union(lists ...[]string) []string { return sets.List(sets.New(slices.Concat(lists...)...)) }
