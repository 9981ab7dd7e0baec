package preview

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/plan"
)

// Node is the preview of one node.
type Node struct {
	Name string `json:"name"`
	// Partial is true if more may follow that cannot be known yet.
	Partial bool   `json:"partial"`
	Pools   []Pool `json:"pools"`
	Steps   []Step `json:"steps"`
	// Changes are what needs a rollout slot.
	Changes []Change `json:"changes,omitempty"`
	// Evictions are the pods that may be evicted, as namespace/name.
	Evictions []string `json:"evictions"`
	// Awaited are the pods that a change may wait for, and never evicts.
	Awaited []string `json:"awaited,omitempty"`
	// Blocking are the pods that a drain would evict if they were not protected.
	Blocking []Blocker          `json:"blocking,omitempty"`
	Problems []v1alpha1.Problem `json:"problems"`
	// Warnings keep no node from being Ready.
	Warnings []string `json:"warnings,omitempty"`
	// Pending says which drivers a partial plan waits for.
	Pending []v1alpha1.Problem `json:"pending,omitempty"`

	// Notes say where the node does otherwise than a policy asks, and is Ready all the same.
	Notes []string `json:"notes,omitempty"`

	// Plan is what the planner made.
	Plan *plan.Plan `json:"-"`
	// Overrides are the plan's, but for the default policy's, which is there to take what others leave.
	Overrides []v1alpha1.Override `json:"-"`

	input plan.Input
	// policies are all of the cluster's, and selectedBy names the policies that select the node.
	policies   fleet.Policies
	selectedBy []string
	// held are the policies whose edit the operator keeps from the node until it is approved.
	held []string
	// refused are the policies that the operator keeps from the node until they are corrected.
	refused []string
	// hasEarlierWork is true if a change, or the clean-up after a policy, is ahead of the node even without the edit.
	hasEarlierWork bool
	pods           []*corev1.Pod
}

// Step is one change to a node.
type Step struct {
	Action     device.Action `json:"action"`
	Device     string        `json:"device"`
	Disruptive bool          `json:"disruptive"`
}

// planNode previews a node that has the present spec, and is to get the input's.
func planNode(name string, in plan.Input, present v1alpha1.DeviceNodeSpec, policies fleet.Policies) *Node {
	in.Spec.AllowedRepairs = attempts(in.State)
	present.AllowedRepairs = in.Spec.AllowedRepairs
	baseline := in
	baseline.Spec = present
	baseline.Spec.Drivers, in.Spec.Drivers = prepared(baseline), prepared(in)
	node := newNode(name, in.Spec, plan.Make(in))
	node.input, node.policies, node.Notes = in, policies, keptDrivers(in)
	unedited := plan.Make(baseline)
	node.hasEarlierWork = unedited.Change != nil || len(present.Released) > 0
	node.comparePools(unedited)
	node.listChanges()
	return node
}

func newNode(name string, spec v1alpha1.DeviceNodeSpec, p *plan.Plan) *Node {
	node := &Node{
		Name: name, Partial: p.Partial, Warnings: p.Warnings, Plan: p, Overrides: WithoutDefault(p.Overrides, spec),
		Pools: []Pool{}, Evictions: []string{}, Problems: append([]v1alpha1.Problem{}, p.Problems...),
	}
	for _, policy := range spec.Policies {
		node.selectedBy = append(node.selectedBy, policy.Name)
	}
	for _, pending := range p.Pending {
		if pending.Reason == v1alpha1.ReasonDriverPending {
			node.Partial, node.Pending = true, append(node.Pending, pending)
		}
	}
	node.listSteps()
	return node
}

func (n *Node) listSteps() {
	n.Steps = []Step{}
	for _, step := range n.Plan.Steps {
		n.Steps = append(n.Steps, Step{Action: step.Action, Device: step.Device(), Disruptive: step.Disruptive})
	}
}

// WithoutDefault leaves out what the chart's default policy has lost to others, as that is no news.
func WithoutDefault(overrides []v1alpha1.Override, spec v1alpha1.DeviceNodeSpec) []v1alpha1.Override {
	return slices.DeleteFunc(slices.Clone(overrides), func(override v1alpha1.Override) bool {
		loser, _ := fleet.Assigned(spec, override.Policy)
		return loser.Default
	})
}

// prepared returns what the operator will say of each driver once the wanted driver's image is ready.
// Until then the planner would show no step for that driver.
func prepared(in plan.Input) []v1alpha1.DriverInstallation {
	var installations []v1alpha1.DriverInstallation
	for _, driver := range in.Inventory.Drivers {
		installation := v1alpha1.DriverInstallation{Vendor: driver.Vendor, Installed: driver.Allowed, Ready: true}
		if policy := in.Spec.DriverPolicy(driver.Vendor); policy != nil && !driver.KeepsOwn() {
			installation.Prepared, _ = policy.Drivers.Config(driver.Vendor)
		}
		installations = append(installations, installation)
	}
	return installations
}

// attempts returns the repairs that are ahead of a node. A preview takes them to be allowed, and so names the pods that they could evict.
func attempts(state plan.State) (names []string) {
	for _, record := range state.Devices {
		if record.Repair != nil {
			names = append(names, record.Repair.Attempt.Name)
		}
	}
	return names
}

// keptDrivers names each driver of the host's own that stays in place of a policy's.
func keptDrivers(in plan.Input) (notes []string) {
	for _, driver := range in.Inventory.Drivers {
		policy := in.Spec.DriverPolicy(driver.Vendor)
		if policy == nil || !driver.KeepsOwn() {
			continue
		}
		if digest, _ := policy.Drivers.Config(driver.Vendor); digest != "" {
			own := strings.TrimSpace(fmt.Sprint(driver.Vendor, " driver ", driver.Version))
			notes = append(notes, fmt.Sprintf("The host keeps its own %s, so policy %s installs none.", own, policy.Name))
		}
	}
	return notes
}

// Affected reports whether anything on the node would be other than it is.
func (n *Node) Affected() bool {
	return len(n.Steps)+len(n.Changes) > 0 || slices.ContainsFunc(n.Pools, func(pool Pool) bool { return pool.Before != pool.Count })
}
