package preview

import (
	"cmp"
	"context"
	"runtime"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/util/workqueue"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/report"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/operator/assign"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/deviceclass"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/plan"
)

// Snapshot is what a cluster has now.
type Snapshot struct {
	Nodes    []checks.State
	Policies []v1alpha1.DevicePolicy
	// Classes are needed only if a policy has a pool with api: DRA.
	Classes []resourcev1.DeviceClass
	// OnDemandRefusal is as in a plan's input. OnDemandUnknown is true if the user may not ask the cluster for it.
	OnDemandRefusal *v1alpha1.Problem
	OnDemandUnknown bool
}

// Cluster previews the nodes that the edit's policies select or let go, and any other whose spec
// changes with the edit. An edit that would be held is planned as it goes on once it is approved.
func Cluster(snapshot Snapshot, edit Edit) Report {
	present, policies := Edit{}.result(snapshot.Policies), edit.result(snapshot.Policies)
	snapshot.addFindings(present)
	snapshot.addFindings(policies)
	var held []string
	for _, policy := range policies {
		if edit.concerns(policy.Name) && slices.ContainsFunc(snapshot.Nodes, policy.Holds) {
			held = append(held, policy.Name)
			approve(policy)
		}
	}

	nodes := make([]*Node, len(snapshot.Nodes))
	inParallel(len(nodes), func(i int) {
		state := snapshot.Nodes[i]
		was, spec := specFor(state, present), specFor(state, policies)
		selecting := slices.DeleteFunc(slices.Clone(policies), func(p fleet.Policy) bool { return p.Deleting() || !p.Selects(state) })
		concerned := slices.ContainsFunc(selecting, func(p fleet.Policy) bool { return edit.concerns(p.Name) }) ||
			slices.ContainsFunc(spec.Released, func(p v1alpha1.ReleasedPolicy) bool { return edit.concerns(p.Name) })
		if !concerned && equality.Semantic.DeepEqual(was.Policies, spec.Policies) {
			return
		}
		node := planReported(state, was, spec, policies, snapshot.OnDemandRefusal)
		node.Partial = node.Partial || snapshot.OnDemandUnknown && spec.SlicesOnDemand()
		node.checkSelecting(state, spec, selecting, edit)
		for _, name := range held {
			if _, assigned := fleet.Assigned(state.Spec(), name); assigned {
				node.hold(name)
			}
		}
		nodes[i] = node
	})
	preview := Report{Nodes: slices.DeleteFunc(nodes, func(n *Node) bool { return n == nil })}
	slices.SortFunc(preview.Nodes, func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
	preview.findEmptyPools(edit.Apply)
	return preview
}

// inParallel uses every processor for the numbers below n. Like nodes cannot share a plan, which names their own devices and pods.
func inParallel(n int, do func(int)) {
	workqueue.ParallelizeUntil(context.Background(), runtime.GOMAXPROCS(0), n, do)
}

// addFindings notes on each policy what the operator finds out about it from the rest of the cluster.
func (s Snapshot) addFindings(policies fleet.Policies) {
	for i, policy := range policies {
		policies[i].Refusal = deviceclass.Clash(policy, policies, s.Classes)
		policies[i].SelectsNone = !slices.ContainsFunc(s.Nodes, func(state checks.State) bool { return policy.Matches(state.Node) })
	}
}

// specFor returns the spec that the operator would give a node.
func specFor(state checks.State, policies fleet.Policies) v1alpha1.DeviceNodeSpec {
	spec, assigned := state.Spec(), assign.Spec(state, policies)
	spec.Policies, spec.Released, spec.Slot = assigned.Policies, assigned.Released, nil
	return spec
}

// checkSelecting reports why the operator would keep from the node a policy that selects it.
func (n *Node) checkSelecting(state checks.State, spec v1alpha1.DeviceNodeSpec, selecting fleet.Policies, edit Edit) {
	state.DeviceNode = &v1alpha1.DeviceNode{Spec: &spec}
	n.selectedBy = selecting.Names()
	for _, policy := range selecting {
		assigned, _ := fleet.Assigned(spec, policy.Name)
		switch limit := assign.OverLimit(state, policy); {
		case !edit.concerns(policy.Name):
		case policy.Refusal != nil:
			n.refused = append(n.refused, policy.Name)
			n.addProblem(policy.Refusal.Reason, "%s Until then the nodes do not get this version of policy %s.", policy.Refusal.Message, policy.Name)
		case limit != "" && !equality.Semantic.DeepEqual(assigned, policy.Assignment()):
			n.refused = append(n.refused, policy.Name)
			n.addProblem(v1alpha1.ReasonTooManyPolicies, "Policy %s does not fit. %s", policy.Name, limit)
		}
	}
}

// planReported plans from the agent's latest report.
func planReported(state checks.State, present, spec v1alpha1.DeviceNodeSpec, policies fleet.Policies, onDemandRefusal *v1alpha1.Problem) *Node {
	if !state.Reported() {
		node := newNode(state.Node.Name, spec, &plan.Plan{Partial: true})
		node.policies = policies
		node.addProblem(v1alpha1.ReasonAgentPending, "No agent has reported the node's devices. See `riser status NODE` for what is missing.")
		return node
	}
	in := report.Input(&state.DeviceNode.Status, family.Vendors())
	in.Spec, in.OnDemandRefusal = spec, onDemandRefusal
	node := planNode(state.Node.Name, in, present, policies)
	for _, pool := range node.Pools {
		if why := state.CDIOffByRelease(); why != "" && pool.Count > 0 {
			node.addProblem(v1alpha1.ReasonCDIDisabled, "%s", why)
		}
		if servedByAnother(state, pool.ResourceName) {
			node.addProblem(v1alpha1.ReasonForeignOwner,
				"Another device plugin serves %s. This plan is for once it has been stopped; until then Riser leaves those devices alone.", pool.ResourceName)
		}
	}
	return node
}

// servedByAnother reports whether the agent says so, or the Node has the resource without the agent's doing.
func servedByAnother(state checks.State, resource string) bool {
	status := &state.DeviceNode.Status
	if slices.ContainsFunc(status.Pools, func(p v1alpha1.PoolStatus) bool { return p.ResourceName == resource }) {
		return slices.ContainsFunc(status.Problems, func(p v1alpha1.Problem) bool {
			return p.Reason == v1alpha1.ReasonForeignOwner && p.ResourceName == resource
		})
	}
	allocatable := state.Node.Status.Allocatable[corev1.ResourceName(resource)]
	return !allocatable.IsZero()
}
