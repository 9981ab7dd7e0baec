package openshift

import (
	"cmp"

	"sigs.k8s.io/controller-runtime/pkg/source"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// NodeChanges yields the nodes for which Spec may have changed.
func (c *Controller) NodeChanges() source.Source { return &c.nodes }

// Spec returns what belongs in spec.openShift of a node that is to have these policies.
func (c *Controller) Spec(s checks.State, assigned []v1alpha1.AssignedPolicy, policies fleet.Policies) *v1alpha1.OpenShiftSpec {
	if !IsNode(s.Node) {
		return nil
	}
	spec := &v1alpha1.OpenShiftSpec{}
	if !s.Reported() {
		return spec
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
		if pool != "" && c.pools == nil && s.Spec().OpenShift != nil {
			return s.Spec().OpenShift // The operator has only just started.
		}
		if wanted && n.concerns(&s.DeviceNode.Status) {
			spec.Pending = cmp.Or(spec.Pending, c.pending(s, n, pool))
		}
	}
	return spec
}

// pending says what a node waits for, until a need is met.
func (c *Controller) pending(s checks.State, n need, name string) *v1alpha1.Problem {
	lacks, config := n.lacks(&s.DeviceNode.Status), n.configName(name)
	pool, read := c.pools[name]
	member := pool != nil && selects(pool.Spec.NodeSelector, s.Node.Labels)
	switch {
	case name == "" && lacks:
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired,
			"The node needs %s. Set the policy's spec.machineConfigPool, which reboots that pool's nodes, or apply a MachineConfig of your own.", n.what)
	case name == "", member && pool.applied(config), pool != nil && !member && !lacks:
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
	case member && (pool.Spec.Paused || pool.Status.DegradedMachineCount > 0):
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired,
			"The MachineConfigPool %s is paused or degraded, and has yet to apply %s. See `oc describe machineconfigpool %[1]s`.", name, config)
	default:
		return fleet.Problemf(v1alpha1.ReasonMachineConfigPending,
			"The MachineConfigPool %s is applying %s, and reboots its nodes within its own maxUnavailable.", name, config)
	}
}
