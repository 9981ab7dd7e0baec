package preview

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
	"riser.io/riser/internal/plan"
)

// Blocker is a pod that stops a drain until it ends, or an admin acts.
type Blocker struct {
	// Pod is its namespace and name.
	Pod     string `json:"pod"`
	Message string `json:"message"`
}

// Instances are KubeVirt's running VMs. The map is nil if they cannot be read.
type Instances map[types.NamespacedName]*virtv1.VirtualMachineInstance

// AffectsPods reports whether any node's plan depends on which pods it has.
func (r Report) AffectsPods() bool { return slices.ContainsFunc(r.Nodes, (*Node).affectsPods) }

func (n *Node) affectsPods() bool {
	return len(n.Steps)+len(n.Changes) > 0 || slices.ContainsFunc(slices.Collect(maps.Values(n.input.State.Offers)), n.cannotSee)
}

// cannotSee reports whether a unit is on a divided GPU whose driver is away. Whether the policies still want
// that GPU divided in the same way cannot be told until the driver is back.
func (n *Node) cannotSee(offer plan.Offer) bool {
	_, divided := n.Plan.State.Divisions[offer.Ref.Device()]
	return n.Partial && divided && offer.Suspended && offer.Vendor != ""
}

// changesFor returns the plan's changes, and those that the policy of a pod's unit may come to make alone. That
// is so for a unit that cannot be seen, and for a shared change if the node's earlier work is granted first.
func (n *Node) changesFor(pod *corev1.Pod) []v1alpha1.Change {
	planned, holder := changesOf(n.Plan), v1alpha1.Holder{Namespace: pod.Namespace, Pod: pod.Name}
	changes := slices.Clone(planned)
	if i := slices.IndexFunc(n.Plan.Steps, reboots); i >= 0 && !slices.ContainsFunc(planned, func(change v1alpha1.Change) bool { return change.Reboot }) {
		// A repair asks for its reboot only once the holders have finished.
		waited := v1alpha1.Change{Policies: []string{n.Plan.Steps[i].Policy}, Drain: v1alpha1.DrainWait, Reboot: true}
		if slices.ContainsFunc(slices.Collect(maps.Values(n.input.State.Offers)), func(offer plan.Offer) bool { return mayHold(pod, offer.Assignment) }) {
			waited.Holders = []v1alpha1.Holder{holder}
		}
		changes = append(changes, waited)
	}
	for _, offer := range n.input.State.Offers {
		policy, _ := fleet.Assigned(n.input.Spec, offer.Assignment.Policy)
		maySplit := n.hasEarlierWork && slices.ContainsFunc(planned, func(change v1alpha1.Change) bool {
			return slices.Contains(change.Policies, policy.Name) &&
				slices.ContainsFunc(change.Holders, func(h v1alpha1.Holder) bool { return h.String() == holder.String() && !h.WaitOnly })
		})
		if mayChange := maySplit || n.cannotSee(offer); mayChange && mayHold(pod, offer.Assignment) {
			changes = append(changes, v1alpha1.Change{Policies: []string{policy.Name}, Drain: policy.Drain, Holders: []v1alpha1.Holder{holder}})
		}
	}
	return changes
}

// AddPod reports whether a pod may stand in the way of its node's plan, and if so keeps the pod for JudgePods.
func (r Report) AddPod(pod *corev1.Pod) bool {
	i, found := slices.BinarySearchFunc(r.Nodes, pod.Spec.NodeName, func(n *Node, name string) int { return cmp.Compare(n.Name, name) })
	if !found || checks.PodEnded(pod) || !r.Nodes[i].affectsPods() {
		return false
	}
	node := r.Nodes[i]
	drains := slices.ContainsFunc(node.Plan.Steps, reboots)
	holds := slices.ContainsFunc(slices.Collect(maps.Values(node.input.State.Offers)), func(offer plan.Offer) bool { return mayHold(pod, offer.Assignment) })
	if drains || holds {
		node.pods = append(node.pods, pod.DeepCopy())
	}
	return drains || holds
}

func reboots(step device.Step) bool { return step.Action == device.ActionReboot }

// mayHold reports whether a pod asks for units of the kind that an assignment describes. The API does not
// say which units a pod has, so the pod counts as the holder of them all.
func mayHold(pod *corev1.Pod, to device.PoolAssignment) bool {
	return checks.MayHold(pod, to.Resource, to.API)
}

// JudgePods plans each node again with its pods as holders, and lists what its changes do to them.
func (r Report) JudgePods(instances Instances) {
	inParallel(len(r.Nodes), func(i int) {
		if node := r.Nodes[i]; len(node.pods) > 0 {
			node.replanWithHolders()
			node.judgePods(instances)
		}
	})
}

// replanWithHolders also finds the slots that only a holder calls for, as when its units are withdrawn already.
func (n *Node) replanWithHolders() {
	in := n.input
	in.Usage.Holders = map[string][]plan.Holder{}
	for address, offer := range in.State.Offers {
		for _, pod := range n.pods {
			if mayHold(pod, offer.Assignment) {
				in.Usage.Holders[address] = append(in.Usage.Holders[address], plan.Holder{
					Holder: v1alpha1.Holder{Namespace: pod.Namespace, Pod: pod.Name}, Resource: offer.Assignment.Resource, API: offer.Assignment.API,
				})
			}
		}
	}
	n.Plan = plan.Make(in)
	n.listSteps()
	n.listChanges()
}

func (n *Node) judgePods(instances Instances) {
	offers := slices.Collect(maps.Values(n.input.State.Offers))
	for _, pod := range n.pods {
		// A pod that has only claims may have them all on another driver, and so hold nothing.
		requestsUnits := slices.ContainsFunc(offers, func(offer plan.Offer) bool { return checks.RequestsResource(pod, offer.Assignment.Resource) })
		name := pod.Namespace + "/" + pod.Name
		var evicted, awaited bool
		var guard *checks.Guard
		for _, change := range n.changesFor(pod) {
			i := slices.IndexFunc(change.Holders, func(h v1alpha1.Holder) bool { return h.Namespace == pod.Namespace && h.Pod == pod.Name })
			holds := i >= 0
			evictsHolder := holds && !change.Holders[i].WaitOnly && change.Drain == v1alpha1.DrainEvict
			// The drain mode is for holders only. A reboot drains the other pods in every mode.
			mayStandBy := !holds || !requestsUnits
			evictsBystander := mayStandBy && change.Reboot && checks.StoppedByReboot(pod)
			switch {
			case evictsHolder, evictsBystander:
				own := guardOf(pod, instances, n.policies.AlsoEvict(change.Policies))
				evicted, guard = evicted || own == nil, cmp.Or(guard, own)
			case holds:
				awaited = true
			}
		}
		switch {
		case evicted:
			n.Evictions = append(n.Evictions, name)
		case guard != nil:
			n.Blocking = append(n.Blocking, Blocker{Pod: name, Message: "Riser does not evict " + guard.Protects + ". " + guard.WayOut})
		case awaited, n.delaysAStep(pod):
			n.Awaited = append(n.Awaited, name)
		}
	}
}

// delaysAStep reports whether a pod may hold a unit that a step affects, even if the step needs no slot.
func (n *Node) delaysAStep(pod *corev1.Pod) bool {
	return slices.ContainsFunc(n.Plan.Steps, func(step device.Step) bool {
		return slices.ContainsFunc(step.Affects, func(f *device.Function) bool {
			offer, offered := n.input.State.Offers[f.Address]
			return offered && mayHold(pod, offer.Assignment)
		})
	})
}

// guardOf applies the operator's rule. A VM of which nothing is known counts as one that may be evicted.
func guardOf(pod *corev1.Pod, instances Instances, alsoEvict []v1alpha1.FragilePods) *checks.Guard {
	if instances == nil {
		alsoEvict = append(slices.Clone(alsoEvict), v1alpha1.VirtualMachines)
	}
	return checks.GuardOf(pod, instances[types.NamespacedName{Namespace: pod.Namespace, Name: checks.VirtualMachine(pod)}], alsoEvict)
}
