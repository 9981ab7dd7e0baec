package rollout

import (
	"context"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// reportWait writes a node's condition RolloutWaiting. A change that only waits for its turn, or for the
// holders that its agent names, gets no condition: an ordinary rollout would pay two more writes a node.
func (c *controller) reportWait(ctx context.Context, name string, policies fleet.Policies) error {
	s, err := c.View.State(ctx, name)
	if err != nil || s.Node == nil || s.DeviceNode == nil {
		return err
	}
	wait := c.waitOf(s, policies)
	if wait != nil && s.Change() != nil && wait.Same(*checks.PlainWait(s.Change())) {
		wait = nil
	}
	_, err = c.SetNodeCondition(ctx, s.DeviceNode, v1alpha1.ConditionRolloutWaiting, wait)
	return err
}

// waitOf says what the node's rollout waits for, or returns nil.
func (c *controller) waitOf(s checks.State, policies fleet.Policies) *v1alpha1.Problem {
	g, d, change := c.ledger.slot(s.Node.Name), c.drains.Get(s.Node.Name), s.Change()
	switch {
	case g != nil && g.SoakFailure != "":
		return &v1alpha1.Problem{Reason: v1alpha1.ReasonSoakFailed, Message: g.SoakFailure}
	case change == nil, s.AwaitsApproval(change), d != nil && d.hash != change.Hash:
		return nil
	case change.Phase == v1alpha1.ChangeWaiting && reportsOn(s, policies):
		full, closed := c.ledger.obstacles(s.Node.Name, union(change.Policies), policies)
		return fleet.Problemf(v1alpha1.ReasonWaitingForSlot, "%s", waitingMessage(change.Policies, full, closed, policies))
	case change.Phase == v1alpha1.ChangeDraining && d != nil && d.outcome != nil:
		return d.outcome
	default:
		return s.RolloutWait(change) // Nothing newer is known, as after a restart.
	}
}

// waitingMessage does not say who holds the slots, or each grant would rewrite every waiting node.
func waitingMessage(wanted, full, closed []string, policies fleet.Policies) string {
	paused := slices.DeleteFunc(policies.Only(full...), func(p fleet.Policy) bool { return !p.Paused() }).Names()
	slices.Sort(paused)
	switch {
	case len(paused) > 0:
		return "The rollout of policy " + checks.List(paused) + " is paused. Raise its rollout.maxUnavailable above 0 to go on."
	case len(closed) > 0:
		return closed[0]
	case len(full) > 0 && len(full) < len(wanted):
		return checks.NoRoom(full)
	default:
		return checks.NoRoom(wanted)
	}
}
