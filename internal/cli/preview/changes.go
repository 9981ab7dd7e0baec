package preview

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/plan"
)

// Change is a part of a node's plan that needs one rollout slot.
type Change struct {
	// Policies are the policies whose budget the slot counts against.
	Policies []string `json:"policies"`
	Summary  string   `json:"summary"`
	// NeedsApproval is true under drain: Manual, and for an edit that is held.
	NeedsApproval bool `json:"needsApproval,omitempty"`
	// PausedBy are the policies that have maxUnavailable: 0.
	PausedBy []string `json:"pausedBy,omitempty"`
	// WindowsOf are the policies that grant a slot only inside their rollout.windows.
	WindowsOf []string `json:"windowsOf,omitempty"`
}

func changesOf(p *plan.Plan) []v1alpha1.Change {
	status := v1alpha1.DeviceNodeStatus{Change: p.Change, QueuedChanges: p.Queued}
	return status.Changes()
}

func (n *Node) listChanges() {
	n.Changes = nil
	for _, asked := range changesOf(n.Plan) {
		change := Change{Policies: asked.Policies, Summary: asked.Summary, NeedsApproval: asked.NeedsApproval()}
		for _, name := range asked.Policies {
			change.NeedsApproval = change.NeedsApproval || slices.Contains(n.held, name)
			policy, exists := n.policies.Named(name)
			if exists && policy.Paused() {
				change.PausedBy = append(change.PausedBy, name)
			}
			if exists && len(policy.Spec.Rollout.Windows) > 0 {
				change.WindowsOf = append(change.WindowsOf, name)
			}
		}
		n.Changes = append(n.Changes, change)
		if asked.Held != "" && !n.approved(asked.Policies) {
			n.addProblem(v1alpha1.ReasonEditHeld, "%s %s", asked.Held, heldAdvice)
		}
	}
}

const heldAdvice = "Riser holds such an edit, and the plan shows what follows if you approve it. Correct it, or apply it and run `riser approve`."

// approved reports whether an admin has approved each of the policies as it is to be.
func (n *Node) approved(names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool {
		policy, exists := n.policies.Named(name)
		return !exists || !policy.Approved()
	})
}

// hold notes that the node's plan is for an edit which the operator holds back until an admin approves.
func (n *Node) hold(policy string) {
	n.addProblem(v1alpha1.ReasonEditHeld, "The edit leaves policy %s selecting no node. %s", policy, heldAdvice)
	n.held = append(n.held, policy)
	n.listChanges()
}
