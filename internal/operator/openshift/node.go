package openshift

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// Missing says what a node with these policies needs of a MachineConfig, and does not have yet.
func (c *Cache) Missing(s checks.State, assigned []v1alpha1.AssignedPolicy, policies fleet.Policies) (problem *v1alpha1.Problem) {
	if !checks.OnOpenShift(s.Node) || !s.Reported() {
		return nil
	}
	cluster := c.latest.Load()
	for _, n := range needs() {
		var wanted bool
		var pool string
		for _, assignment := range assigned {
			if policy, exists := policies.Named(assignment.Name); exists && n.wantedBy(assignment) {
				wanted, pool = true, cmp.Or(pool, policy.Spec.MachineConfigPool)
			}
		}
		if cluster == nil && wanted {
			return s.Condition(v1alpha1.ConditionMachineConfigMissing) // The operator has only just started.
		}
		if wanted && n.concerns(&s.DeviceNode.Status) {
			problem = cmp.Or(problem, cluster.pending(s, n, pool))
		}
	}
	return problem
}

// RebootFor returns those of a node's policies for whose MachineConfigs it has yet to reboot.
func (c *Cache) RebootFor(s checks.State, assigned []v1alpha1.AssignedPolicy, policies fleet.Policies) (names []string) {
	cluster := c.latest.Load()
	for _, assignment := range assigned {
		policy, exists := policies.Named(assignment.Name)
		if !exists || policy.Spec.MachineConfigPool == "" {
			continue
		}
		if slices.ContainsFunc(needs(), func(n need) bool { return n.wantedBy(assignment) && cluster.rebootAhead(s, n, policy) }) {
			names = append(names, policy.Name)
		}
	}
	return names
}

// rebootAhead reports whether a node that may have the hardware is still to get the MachineConfig of a policy's need.
func (c *snapshot) rebootAhead(s checks.State, n need, policy fleet.Policy) bool {
	name := policy.Spec.MachineConfigPool
	switch {
	case s.Reported() && !n.concerns(&s.DeviceNode.Status):
		return false
	case c == nil:
		// The operator has only just started, so what it last said stands, unless the policy has changed since.
		spec := s.Spec()
		had, _ := fleet.Assigned(spec, policy.Name)
		return spec.AwaitsReboot(policy.Name) || !equality.Semantic.DeepEqual(had, policy.Assignment())
	case c.pools[name] == nil:
		return true // The pool may have been created together with the policy.
	default:
		own := poolOf(s.Node, c.pools)
		return n.reaches(own, c.pools[name]) && !own.applied(s.Node, n.configName(name))
	}
}

// reaches reports whether the nodes of one pool get the need's MachineConfig for the named one, which a
// custom pool does for worker. Either may be nil.
func (n need) reaches(own, named *machineConfigPool) bool {
	return own != nil && named != nil && selects(own.Spec.MachineConfigSelector, n.machineConfig(named).GetLabels())
}

// pending says what a node waits for, until a need is met.
func (c *snapshot) pending(s checks.State, n need, name string) *v1alpha1.Problem {
	lacks, config := n.lacks(&s.DeviceNode.Status), n.configName(name)
	named, own := c.pools[name], poolOf(s.Node, c.pools)
	reached := n.reaches(own, named)
	applied, outside := reached && own.applied(s.Node, config), named != nil && own != named && !reached
	switch {
	case name == "" && lacks:
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired,
			"The node needs %s. Set the policy's spec.machineConfigPool, which reboots that pool's nodes, or apply a MachineConfig of your own.", n.what)
	case name == "", applied, outside && !lacks:
		return nil
	case named == nil:
		return noSuchPool(name)
	case outside && own == nil:
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired,
			"The node needs %s, but is in no MachineConfigPool, or in two custom ones. Add it to %s, and to no other custom pool.", n.what, name)
	case outside:
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired,
			"The node needs %s, but is not in the MachineConfigPool %s. Add it to that pool, or name its own, %s, in spec.machineConfigPool.", n.what, name, own.Name)
	case !reached:
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired,
			"The MachineConfigPool %s does not select the MachineConfig %s. Add the role %[1]s to its machineConfigSelector.", name, config)
	case !c.configs.Has(config):
		return fleet.Problemf(v1alpha1.ReasonMachineConfigPending,
			"Riser has yet to create the MachineConfig %s, which reboots its pool. If this lasts, the policy's status says why.", config)
	case own.stalled():
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired,
			"The MachineConfigPool %s is paused or degraded, and has yet to apply %s. See `oc describe machineconfigpool %[1]s`.", own.Name, config)
	case skipped(s.Node):
		return fleet.Problemf(v1alpha1.ReasonMachineConfigRequired, "The node is cordoned, so OpenShift does not apply %s to it. Run `oc adm uncordon %s`.", config, s.Node.Name)
	default:
		return fleet.Problemf(v1alpha1.ReasonMachineConfigPending,
			"The MachineConfigPool %s is applying %s, and reboots its nodes within its own maxUnavailable. "+
				"If this lasts, look for a node of that pool that is cordoned or not Ready, since each counts against that.", own.Name, config)
	}
}
