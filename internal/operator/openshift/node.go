package openshift

import (
	"cmp"
	"context"

	"sigs.k8s.io/controller-runtime/pkg/source"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// NodeChanges yields the nodes for which the outcome of Report may have changed.
func (c *Controller) NodeChanges() source.Source { return &c.nodes }

// Report writes the condition MachineConfigMissing of a node with these policies, and returns its DeviceNode afterwards.
func (c *Controller) Report(ctx context.Context, s checks.State, assigned []v1alpha1.AssignedPolicy, policies fleet.Policies) (*v1alpha1.DeviceNode, error) {
	return c.env.SetNodeCondition(ctx, s.DeviceNode, v1alpha1.ConditionMachineConfigMissing, c.missing(s, assigned, policies))
}

// missing says what a node with these policies needs of a MachineConfig, and does not have yet.
func (c *Controller) missing(s checks.State, assigned []v1alpha1.AssignedPolicy, policies fleet.Policies) (problem *v1alpha1.Problem) {
	if !checks.OnOpenShift(s.Node) || !s.Reported() {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range needs() {
		var wanted bool
		var pool string
		for _, assignment := range assigned {
			if policy, exists := policies.Named(assignment.Name); exists && n.wantedBy(assignment) {
				wanted, pool = true, cmp.Or(pool, policy.Spec.MachineConfigPool)
			}
		}
		if pool != "" && c.pools == nil {
			return s.Condition(v1alpha1.ConditionMachineConfigMissing) // The operator has only just started.
		}
		if wanted && n.concerns(&s.DeviceNode.Status) {
			problem = cmp.Or(problem, c.pending(s, n, pool))
		}
	}
	return problem
}

// pending says what a node waits for, until a need is met.
func (c *Controller) pending(s checks.State, n need, name string) *v1alpha1.Problem {
	lacks, config := n.lacks(&s.DeviceNode.Status), n.configName(name)
	pool, read := c.pools[name]
	member := pool != nil && selects(pool.Spec.NodeSelector, s.Node.Labels)
	applied := member && pool.applied(config)
	switch {
	case name == "" && lacks:
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired,
			"The node needs %s. Set the policy's spec.machineConfigPool, which reboots that pool's nodes, or apply a MachineConfig of your own.", n.what)
	case name == "", applied, pool != nil && !member && !lacks:
		return nil
	case read && pool == nil:
		return noSuchPool(name)
	case pool != nil && !member:
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired,
			"The node needs %s, but is not in the MachineConfigPool %s. Add it to that pool, or name its own in spec.machineConfigPool.", n.what, name)
	case member && !selects(pool.Spec.MachineConfigSelector, n.machineConfig(pool).GetLabels()):
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired,
			"The MachineConfigPool %s does not select the MachineConfig %s. Add the role %[1]s to its machineConfigSelector.", name, config)
	case c.unwritten.Has(config):
		return fleet.Problemf(v1alpha1.ReasonMachineConfigPending,
			"Riser has yet to create the MachineConfig %s, which reboots its pool. If this lasts, the policy's status says why.", config)
	case member && pool.stalled():
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired,
			"The MachineConfigPool %s is paused or degraded, and has yet to apply %s. See `oc describe machineconfigpool %[1]s`.", name, config)
	default:
		return fleet.Problemf(v1alpha1.ReasonMachineConfigPending,
			"The MachineConfigPool %s is applying %s, and reboots its nodes within its own maxUnavailable.", name, config)
	}
}
