package policy

import (
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/assign"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// entry is what one node adds to one policy's status. The zero value adds nothing.
type entry struct {
	selected, ready   bool
	changing, waiting bool
	// deselected is true if the node is selected only because an edit is held.
	deselected bool
	// leaving is true if the policy no longer selects the node, which has yet to give up its units.
	leaving bool
	// failed is true if the policy's change has failed on the node.
	failed bool
	// unconfirmed is true if all is well but that the agent has yet to report on the latest spec.
	unconfirmed bool
	// reason and message say why the policy waits for the node, if it does.
	reason  v1alpha1.Reason
	message string
	// claims are the resource names for which the policy has a unit on the node.
	claims               []string
	degraded, overridden string
}

func (e entry) equal(other entry) bool { return reflect.DeepEqual(e, other) }

func entryOf(p fleet.Policy, s checks.State) entry {
	if s.Node == nil {
		return entry{}
	}
	var e entry
	whole := s
	s = s.For(p.Name)
	slot, change := s.Spec().Slot, s.Change()
	e.changing = slot != nil && slices.Contains(slot.Policies, p.Name)
	if change != nil && slices.Contains(change.Policies, p.Name) {
		e.waiting = !e.changing && change.Phase == v1alpha1.ChangeWaiting
		e.failed = change.Phase == v1alpha1.ChangeFailed
	}
	e.failed = e.failed || (e.changing && slot.Stopped())

	switch {
	case p.Deleting():
		e.reason, e.message = cleanup(p, s)
		e.selected = e.reason != ""
	case p.Selects(s):
		e.selected, e.deselected = true, p.Holds(s)
		e.reason, e.message = readiness(p, s, whole)
		e.ready = e.reason == ""
		e.unconfirmed = !e.ready && awaitsOnlyAReport(p, s)
		e.addReport(p.Name, s)
		if p.Default() {
			// It is there to serve what the others leave.
			e.overridden = ""
		}
	default:
		e.reason, e.message = departure(p, s)
		e.leaving = e.reason != ""
	}
	return e
}

// departure says why a node that the policy no longer selects still offers its units, if it does.
func departure(p fleet.Policy, s checks.State) (v1alpha1.Reason, string) {
	_, assigned := fleet.Assigned(s.Spec(), p.Name)
	released, left := fleet.Released(s.Spec(), p.Name)
	restores := left && released.DeletionPolicy == v1alpha1.DeletionRestore
	switch change := s.Change(); {
	case assigned, restores && s.Live() && !s.Current():
		return v1alpha1.ReasonAgentPending, "The policy no longer selects the node, which has yet to hear of that."
	case restores && change != nil && change.Phase != v1alpha1.ChangeDraining:
		verdict := s.Verdict(checks.Note{})
		return verdict.Reason, "The policy no longer selects the node. " + verdict.Message
	default:
		return "", ""
	}
}

// awaitsOnlyAReport reports whether a node would be Ready for the policy if its agent's last report were of the latest spec.
func awaitsOnlyAReport(p fleet.Policy, s checks.State) bool {
	if assignment, _ := fleet.Assigned(s.Spec(), p.Name); !s.Reported() || !equality.Semantic.DeepEqual(assignment, p.Assignment()) {
		return false
	}
	assumed := *s.DeviceNode
	assumed.Status.ObservedGeneration = assumed.Generation
	s.DeviceNode = &assumed
	return s.Verdict(checks.Note{}).OK
}

// readiness says why the node is not Ready with this generation of the policy, if it is not.
// s is the policy's own part of the whole.
func readiness(p fleet.Policy, s, whole checks.State) (v1alpha1.Reason, string) {
	assignment, assigned := fleet.Assigned(s.Spec(), p.Name)
	if assigned && assignment.HeldSelector != "" && p.Holds(s) {
		return v1alpha1.ReasonEditHeld, "The node keeps the policy as it was before the edit."
	}
	if !equality.Semantic.DeepEqual(assignment, p.Assignment()) {
		if why := assign.OverLimit(s, p); why != "" {
			return v1alpha1.ReasonTooManyPolicies, why
		}
		if s.NodeReady() {
			return v1alpha1.ReasonAgentPending, "The policy has not reached the node yet."
		}
	}
	if verdict := s.Verdict(checks.Note{}); !verdict.OK {
		return verdict.Reason, verdict.Message
	}
	// Whoever waited for the policy must find its DeviceNodes Ready too, unless another policy is in trouble there.
	stored := meta.FindStatusCondition(s.DeviceNode.Status.Conditions, v1alpha1.ConditionReady)
	confirmed := stored != nil && stored.Status == metav1.ConditionTrue && stored.ObservedGeneration == s.DeviceNode.Generation
	if !confirmed && whole.Verdict(checks.Note{}).OK {
		return v1alpha1.ReasonAgentPending, "The agent's report is being checked."
	}
	return "", ""
}

func (e *entry) addReport(policy string, s checks.State) {
	if !s.Reported() {
		return
	}
	claimed := func(pool v1alpha1.PoolStatus) bool { return slices.Contains(pool.Policies, policy) }
	for _, pool := range s.DeviceNode.Status.Pools {
		if claimed(pool) {
			e.claims = append(e.claims, pool.ResourceName)
		}
	}
	e.degraded = s.Unhealthy(claimed)

	var lost []string
	for _, override := range s.DeviceNode.Status.Overrides {
		if override.Policy == policy {
			lost = append(lost, checks.Sentence(override.Message))
		}
	}
	e.overridden = checks.Clip(strings.Join(lost, " "))
}
