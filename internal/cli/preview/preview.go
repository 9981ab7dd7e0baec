// Package preview works out what applying or deleting some policies would do, for riser plan. The package
// does no I/O: it runs the operator's assignment and the agent's planner on a snapshot of each node.
package preview

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/journal"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/openshift"
	"riser.io/riser/internal/plan"
)

// Report is the preview of all nodes. Its JSON is a public contract, in which no list is null.
type Report struct {
	Nodes []*Node `json:"nodes"`
	// MachineConfigs are created or deleted on OpenShift, and so reboot nodes.
	MachineConfigs []openshift.ConfigChange `json:"machineConfigs,omitempty"`
	// MachineConfigsUnknown is true if the user may not list MachineConfigs or their pools.
	MachineConfigsUnknown bool `json:"machineConfigsUnknown,omitempty"`
}

// Machine previews one machine that has these policies and no others, whatever their selectors.
func Machine(name string, inventory *device.Inventory, j journal.Journal, given []v1alpha1.DevicePolicy) Report {
	var present v1alpha1.DeviceNodeSpec
	if j.Spec != nil {
		present = *j.Spec
	}
	policies := compile(given)
	spec := v1alpha1.DeviceNodeSpec{Quarantined: present.Quarantined}
	for _, policy := range policies {
		spec.Policies = append(spec.Policies, policy.Assignment())
	}
	j.Accept(&spec)
	// An agent keeps to a change that has begun. The preview is of where the node is to end up.
	j.State.Operations = []plan.Operation{{RebootedFrom: j.State.RebootedFrom()}}
	in := plan.Input{Inventory: inventory, Spec: *j.Spec, State: j.State}
	report := Report{Nodes: []*Node{planNode(name, in, present, policies)}}
	report.findEmptyPools(given)
	return report
}

// HasProblems reports whether any node has a problem.
func (r Report) HasProblems() bool {
	return slices.ContainsFunc(r.Nodes, func(n *Node) bool { return len(n.Problems) > 0 })
}

// Selects reports whether the policy selects any node.
func (r Report) Selects(policy string) bool {
	return slices.ContainsFunc(r.Nodes, func(n *Node) bool { return slices.Contains(n.selectedBy, policy) })
}

// compile returns the policies in order of precedence.
func compile(objects []v1alpha1.DevicePolicy) fleet.Policies {
	var policies fleet.Policies
	for i := range objects {
		policies = append(policies, fleet.NewPolicy(&objects[i]))
	}
	policies.Sort()
	return policies
}
