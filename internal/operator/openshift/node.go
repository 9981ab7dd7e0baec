package openshift

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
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

// RebootFor returns those of a node's policies for whose MachineConfigs it has yet to reboot.
func (c *Controller) RebootFor(s checks.State, assigned []v1alpha1.AssignedPolicy, policies fleet.Policies) (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, assignment := range assigned {
		policy, exists := policies.Named(assignment.Name)
		if !exists || policy.Spec.MachineConfigPool == "" {
			continue
		}
		if slices.ContainsFunc(needs(), func(n need) bool { return n.wantedBy(assignment) && c.rebootAhead(s, n, policy) }) {
			names = append(names, policy.Name)
		}
	}
	return names
}

// rebootAhead reports whether a node that may have the hardware is still to get the MachineConfig of a policy's need.
func (c *Controller) rebootAhead(s checks.State, n need, policy fleet.Policy) bool {
	name := policy.Spec.MachineConfigPool
	switch named, read := c.pools[name]; {
	case s.Reported() && !n.concerns(&s.DeviceNode.Status):
		return false
	case c.pools == nil:
		// The operator has only just started, so what it last said stands, unless the policy has changed since.
		spec := s.Spec()
		had, _ := fleet.Assigned(spec, policy.Name)
		return spec.AwaitsReboot(policy.Name) || !equality.Semantic.DeepEqual(had, policy.Assignment())
	case !read:
		return true
	default:
		own := poolOf(s.Node, c.pools)
		return n.reaches(own, named) && !own.applied(s.Node, n.configName(name))
	}
}

// reaches reports whether the nodes of one pool get the need's MachineConfig for the named one, which a
// custom pool does for worker. Either may be nil.
func (n need) reaches(own, named *machineConfigPool) bool {
	return own != nil && named != nil && selects(own.Spec.MachineConfigSelector, n.machineConfig(named).GetLabels())
}

// pending says what a node waits for, until a need is met.
func (c *Controller) pending(s checks.State, n need, name string) *v1alpha1.Problem {
	lacks, config := n.lacks(&s.DeviceNode.Status), n.configName(name)
	named, read := c.pools[name]
	own := poolOf(s.Node, c.pools)
	reached := n.reaches(own, named)
	applied, outside := reached && own.applied(s.Node, config), named != nil && own != named && !reached
	switch {
	case name == "" && lacks:
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired,
			"The node needs %s. Set the policy's spec.machineConfigPool, which reboots that pool's nodes, or apply a MachineConfig of your own.", n.what)
	case name == "", applied, outside && !lacks:
		return nil
	case read && named == nil:
		return noSuchPool(name)
	case outside && own == nil:
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired,
			"The node needs %s, but is in no MachineConfigPool, or in two custom ones. Add it to %s, and to no other custom pool.", n.what, name)
	case outside:
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired,
			"The node needs %s, but is not in the MachineConfigPool %s. Add it to that pool, or name its own, %s, in spec.machineConfigPool.", n.what, name, own.Name)
	case named != nil && !reached:
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired,
			"The MachineConfigPool %s does not select the MachineConfig %s. Add the role %[1]s to its machineConfigSelector.", name, config)
	case c.unwritten.Has(config):
		return fleet.Problemf(v1alpha1.ReasonMachineConfigPending,
			"Riser has yet to create the MachineConfig %s, which reboots its pool. If this lasts, the policy's status says why.", config)
	case reached && own.stalled():
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired,
			"The MachineConfigPool %s is paused or degraded, and has yet to apply %s. See `oc describe machineconfigpool %[1]s`.", own.Name, config)
	case reached && skipped(s.Node):
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired, "The node is cordoned, so OpenShift does not apply %s to it. Run `oc adm uncordon %s`.", config, s.Node.Name)
	default:
		if reached {
			name = own.Name
		}
		return fleet.Problemf(v1alpha1.ReasonMachineConfigPending,
			"The MachineConfigPool %s is applying %s, and reboots its nodes within its own maxUnavailable. "+
				"If this lasts, look for a node of that pool that is cordoned or not Ready, since each counts against that.", name, config)
	}
}
