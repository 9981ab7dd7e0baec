package openshift

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/operator/rollout"
)

// reboot is what follows from creating or deleting a MachineConfig. Once that is done the Machine
// Config Operator goes on by itself, so all that Riser has to say it must say before.
type reboot struct {
	// verb begins a message about config, and otherwise ends it with another way out.
	verb, config, otherwise string
	nodes                   []checks.State
}

func (r reboot) problem(reason v1alpha1.Reason, format string, args ...any) *v1alpha1.Problem {
	nodes := "the node " + r.nodes[0].Node.Name
	if len(r.nodes) > 1 {
		nodes = fmt.Sprintf("%d nodes", len(r.nodes))
	}
	return fleet.Problemf(reason, "%s the MachineConfig %s would reboot %s, %s%s", r.verb, r.config, nodes, fmt.Sprintf(format, args...), r.otherwise)
}

// rebootedBy returns the nodes of every pool that selects a MachineConfig.
func (c *controller) rebootedBy(ctx context.Context, config *unstructured.Unstructured, pools map[string]*machineConfigPool) (nodes []checks.State, err error) {
	err = c.env.View.Each(ctx, func(s checks.State) { nodes = append(nodes, s) })
	_, nodes = reach(config, pools, nodes)
	return nodes, err
}

// unwanted says why it is too early, or looks like a mistake, to reboot the nodes for a policy.
func (r reboot) unwanted(policy fleet.Policy) *v1alpha1.Problem {
	if len(r.nodes) == 0 || policy.Approved() {
		return nil
	}
	var unselected []string
	for _, s := range r.nodes {
		if !policy.Selects(s) {
			unselected = append(unselected, s.Node.Name)
		}
	}
	if len(unselected) > 0 {
		mismatch := "does not select " + checks.List(unselected)
		if len(unselected) == len(r.nodes) {
			mismatch = "selects none of them"
		}
		return r.problem(v1alpha1.ReasonApprovalRequired,
			"but the policy %s. Correct spec.machineConfigPool or spec.nodeSelector, or run `riser approve --policy %s`.", mismatch, policy.Name)
	}
	taken := slices.ContainsFunc(r.nodes, func(s checks.State) bool {
		assigned, _ := fleet.Assigned(s.Spec(), policy.Name)
		return s.Current() && equality.Semantic.DeepEqual(assigned, policy.Assignment())
	})
	if !taken || slices.ContainsFunc(r.nodes, func(s checks.State) bool { return holdsEdit(s, policy.Name) }) {
		return r.problem(v1alpha1.ReasonMachineConfigPending, "so it waits until the nodes have accepted this version of the policy.")
	}
	return nil
}

// holdsEdit reports whether a node's agent takes a change of the policy's for a mistake, and nobody has approved it.
func holdsEdit(s checks.State, policy string) bool {
	return s.DeviceNode != nil && slices.ContainsFunc(s.DeviceNode.Status.Changes(), func(change v1alpha1.Change) bool {
		granted := s.Spec().Slot != nil && s.Spec().Slot.Change == change.Hash
		return change.Held != "" && !granted && slices.Contains(change.Policies, policy)
	})
}

// obstacle says what keeps the nodes from being rebooted for some policies, or returns nil. The other
// policies that have devices on those nodes have a say too.
func (c *controller) obstacle(ctx context.Context, r reboot, asking, all fleet.Policies) (*v1alpha1.Problem, error) {
	if len(r.nodes) == 0 {
		return nil, nil
	}
	concerned := slices.Concat(asking, policiesOn(r.nodes, all))
	if i := slices.IndexFunc(concerned, fleet.Policy.Paused); i >= 0 {
		return r.problem(v1alpha1.ReasonRolloutPaused, "and policy %s is paused. Raise its rollout.maxUnavailable.", concerned[i].Name), nil
	}
	if i := slices.IndexFunc(concerned, func(p fleet.Policy) bool { return p.Assignment().Drain == v1alpha1.DrainManual }); i >= 0 {
		approvers := asking
		if len(asking) == 0 {
			approvers = concerned[i : i+1]
		}
		for _, approver := range approvers {
			if !approver.Approved() {
				return r.problem(v1alpha1.ReasonApprovalRequired,
					"and policy %s has drain: Manual. To go on, run `riser approve --policy %s`.", concerned[i].Name, approver.Name), nil
			}
		}
	}
	if closed := rollout.ClosedWindow(concerned, c.env.Clock.Now()); closed != "" {
		return r.problem(v1alpha1.ReasonWaitingForSlot, "and no window is open. %s", closed), nil
	}
	return c.guardedPod(ctx, r, asking, all)
}

// policiesOn returns the policies that have units or a driver on any of the nodes.
func policiesOn(nodes []checks.State, all fleet.Policies) fleet.Policies {
	names := sets.New[string]()
	for _, s := range nodes {
		if s.DeviceNode == nil {
			continue
		}
		for _, pool := range s.DeviceNode.Status.Pools {
			names.Insert(pool.Policies...)
		}
		for _, driver := range s.DeviceNode.Status.Drivers {
			if policy := new(s.Spec()).DriverPolicy(driver.Vendor); policy != nil {
				names.Insert(policy.Name)
			}
		}
	}
	return all.Only(names.UnsortedList()...)
}
