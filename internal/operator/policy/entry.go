package policy

import (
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

func (t *tally) entryOf(s checks.State) entry {
	if s.Node == nil {
		return entry{}
	}
	var e entry
	p, whole := t.policy, s
	s = s.For(p.Name)
	slot, change := s.Spec().Slot, s.Change()
	e.changing = slot != nil && slices.Contains(slot.Policies, p.Name)
	if change != nil && slices.Contains(change.Policies, p.Name) {
		e.waiting = !e.changing && change.Phase == v1alpha1.ChangeWaiting
		e.failed = change.Phase == v1alpha1.ChangeFailed && change.Reason != v1alpha1.ChangeForRepair
	}
	if e.changing && s.SoakFailure() != "" {
		e.failed = true
	}

	switch {
	case p.Deleting():
		e.reason, e.message = cleanup(p, s)
		e.selected = e.reason != ""
	case p.Selects(s):
		e.selected, e.deselected = true, p.Holds(s)
		e.reason, e.message, e.unconfirmed = t.readiness(s, whole)
		e.ready = e.reason == ""
		e.addReport(p.Name, s)
		if p.Default() {
			// The default policy is there to serve what the others leave.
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
		return v1alpha1.ReasonAgentPending, "The policy no longer selects the node, and the node's agent has not seen that yet."
	case restores && change != nil && change.Phase != v1alpha1.ChangeDraining:
		verdict := s.Verdict()
		return verdict.Reason, "The policy no longer selects the node. " + verdict.Message
	default:
		return "", ""
	}
}

// awaitsOnlyAReport reports whether the agent's last report is of an earlier spec, and would otherwise make the node Ready.
func awaitsOnlyAReport(s checks.State) bool {
	if !s.Reported() || s.DeviceNode.Status.ObservedGeneration == s.DeviceNode.Generation {
		return false
	}
	assumed := *s.DeviceNode
	assumed.Status.ObservedGeneration = assumed.Generation
	s.DeviceNode = &assumed
	return s.Verdict().OK
}

// overLimit is assign.OverLimit, which encodes all of a node's policies, once for each kind of node.
func (t *tally) overLimit(s checks.State) string {
	const maxKinds = 64
	var key *v1alpha1.AssignedPolicy
	if policies := s.Spec().Policies; len(policies) > 0 {
		key = &policies[0]
	}
	if t.limits == nil || len(t.limits) > maxKinds {
		t.limits = map[*v1alpha1.AssignedPolicy]string{}
	}
	if _, known := t.limits[key]; !known {
		t.limits[key] = assign.OverLimit(s, t.policy)
	}
	return t.limits[key]
}

// readiness says why the node is not Ready with this generation of the policy, if it is not, and whether
// only a confirmation is missing. s is the policy's own part of the whole.
func (t *tally) readiness(s, whole checks.State) (reason v1alpha1.Reason, message string, unconfirmed bool) {
	assignment, assigned := fleet.Assigned(s.Spec(), t.policy.Name)
	if assigned && assignment.HeldSelector != "" && t.policy.Holds(s) {
		return v1alpha1.ReasonEditHeld, "The node keeps the policy as it was before the edit.", false
	}
	reached := equality.Semantic.DeepEqual(assignment, t.policy.Assignment())
	if !reached {
		if why := t.overLimit(s); why != "" {
			return v1alpha1.ReasonTooManyPolicies, why, false
		}
		if s.NodeReady() {
			return v1alpha1.ReasonAgentPending, "The policy has not reached the node yet.", false
		}
	}
	if verdict := s.Verdict(); !verdict.OK {
		return verdict.Reason, verdict.Message, reached && awaitsOnlyAReport(s)
	}
	// Whoever waited for the policy must find its DeviceNodes Ready too, unless another policy is in trouble there.
	stored := meta.FindStatusCondition(s.DeviceNode.Status.Conditions, v1alpha1.ConditionReady)
	confirmed := stored != nil && stored.Status == metav1.ConditionTrue && stored.ObservedGeneration == s.DeviceNode.Generation
	if !confirmed && whole.Verdict().OK {
		return v1alpha1.ReasonAgentPending, "The agent's report is being checked.", true
	}
	return "", "", false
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
