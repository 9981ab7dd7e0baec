package policy

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

// maxListed bounds status.notReady.
const maxListed = 10

// status computes the policy's whole status. The old one supplies transition times.
func (t *tally) status(old v1alpha1.DevicePolicyStatus, now time.Time) v1alpha1.DevicePolicyStatus {
	status := v1alpha1.DevicePolicyStatus{
		ObservedGeneration: t.policy.Generation,
		Nodes:              int32(t.nodes),
		ReadyNodes:         int32(t.ready),
		ChangingNodes:      int32(t.changing),
		WaitingNodes:       int32(t.waiting),
		LostNodes:          old.LostNodes, // The rollout controller writes these.
	}
	t.notReady.Ascend(func(l notReadyNode) bool {
		e := t.entries[l.node]
		status.NotReady = append(status.NotReady, v1alpha1.NodeSummary{Name: l.node, Reason: e.reason, Message: e.message})
		return len(status.NotReady) < maxListed
	})

	summary := t.judge()
	if len(old.LostNodes) > 0 && !t.policy.Deleting() {
		summary = t.explainLoss(old.LostNodes)
	}
	// That a provider waits for an admin or for a window explains more than the nodes that wait for it.
	if t.providerProblem != nil {
		heldUp := !t.providerProblem.Reason.Progressing() || t.providerProblem.Reason == v1alpha1.ReasonWaitingForSlot
		if explainsMore := heldUp && summary.Reason == v1alpha1.ReasonMachineConfigPending; explainsMore || summary.Reason == v1alpha1.ReasonReady {
			summary = fleet.Summarise(t.providerProblem, "")
		}
	}
	if node, ok := t.degraded.Min(); ok {
		summary.Add(v1alpha1.ConditionDegraded, metav1.ConditionTrue, v1alpha1.ReasonUnhealthyDevices, onNodes(node, t.degraded.Len(), t.entries[node].degraded))
	} else if node, ok := t.driverless.Min(); ok && summary.Ready {
		// A policy that is Ready by spec.minReady, as the chart's default is, must not hide GPUs that nobody can use.
		summary.Add(v1alpha1.ConditionDegraded, metav1.ConditionTrue, v1alpha1.ReasonDriverPending, onNodes(node, t.driverless.Len(), t.entries[node].message))
	}
	if node, ok := t.overridden.Min(); ok {
		summary.Add(v1alpha1.ConditionOverridden, metav1.ConditionTrue, v1alpha1.ReasonLostPrecedence, onNodes(node, t.overridden.Len(), t.entries[node].overridden))
	}
	status.Conditions = summary.Conditions(old.Conditions, t.policy.Generation, now)
	return status
}

// judge decides whether the policy is Ready, and why.
func (t *tally) judge() fleet.Summary {
	worst, lagging := t.notReady.Min()
	progress := fmt.Sprintf("%d of %d nodes are ready.", t.ready, t.nodes)
	empty, onlyDownNodesLag := t.emptyPools(), !lagging || worst.urgency == urgencyDown

	switch {
	case t.policy.Deleting():
		reason, message := t.explainNode(worst)
		return fleet.Summary{Reason: reason, Message: fmt.Sprintf(
			"Deletion waits for %s. It cannot be undone: to keep the devices on offer, apply this policy under another name. "+
				"To stop waiting and leave the hardware as it is, set spec.deletionPolicy to Retain. %s", checks.Count(t.nodes, "node"), message)}
	case t.policy.SelectorErr != nil:
		return fleet.Summary{Reason: v1alpha1.ReasonInvalidSelector, Message: checks.Sentence(t.policy.SelectorErr.Error()) +
			" Until that is corrected, the policy's nodes keep what they have."}
	case t.providerProblem != nil && t.providerProblem.Reason == v1alpha1.ReasonDeviceClassConflict:
		return fleet.Summary{Reason: t.providerProblem.Reason, Message: t.providerProblem.Message + " Until then, the policy's nodes keep what they have."}
	case lagging && worst.urgency == urgencyHeld:
		return fleet.Summary{Reason: v1alpha1.ReasonEditHeld, Message: t.explainHold(worst)}
	case t.nodes == 0 && t.leaving > 0:
		reason, message := t.explainNode(worst)
		return fleet.Summary{Reason: reason, Message: "spec.nodeSelector selects no node. " + message}
	case t.nodes == 0:
		return fleet.Summary{Ready: true, Reason: v1alpha1.ReasonNoMatchingNodes, Message: "spec.nodeSelector selects no node."}
	case len(empty) > 0 && t.ready > 0 && onlyDownNodesLag:
		// Every node that can report has done so, and none has a problem that would explain it.
		return fleet.Summary{Reason: v1alpha1.ReasonNoMatchingDevices, Message: t.explainEmpty(empty)}
	case !lagging && t.nodes < t.minReady():
		return fleet.Summary{Reason: v1alpha1.ReasonTooFewNodes, Message: fmt.Sprintf(
			"%s spec.minReady asks for %d, so add nodes or lower it.", progress, t.minReady())}
	case !lagging:
		return fleet.Summary{Ready: true, Reason: v1alpha1.ReasonReady, Message: progress}
	}

	reason, message := t.explainNode(worst)
	if len(empty) == 0 && t.ready >= t.minReady() {
		return fleet.Summary{Ready: true, Reason: v1alpha1.ReasonReady, Message: progress + " That meets spec.minReady. " + message}
	}
	return fleet.Summary{Reason: reason, Message: progress + " " + message}
}

// explainLoss says that the rollout has stopped at a node that is gone, and how to go on.
func (t *tally) explainLoss(lost []v1alpha1.LostNode) fleet.Summary {
	var names []string
	for _, node := range lost {
		names = append(names, node.Name)
	}
	return fleet.Summary{Reason: v1alpha1.ReasonRolloutFailed, Message: fmt.Sprintf(
		"The change failed on Node %s, which was then deleted. That node counts against rollout.maxUnavailable until it is back and works. "+
			"Correct the policy or, to take the change to other nodes as it is, run `riser approve --policy %s`.", checks.List(names), t.policy.Name)}
}

// explainHold says why an edit is held, and how to go on.
func (t *tally) explainHold(worst notReadyNode) string {
	e := t.entries[worst.node]
	cause := fmt.Sprintf("Node %s: %s", worst.node, checks.Sentence(e.message))
	if e.deselected {
		cause = "spec.nodeSelector would select none of the policy's nodes, so they keep the policy as it was."
	}
	return "The edit is held. " + cause + " Correct the policy, or run `riser approve --policy " + t.policy.Name + "`."
}

// explainNode gives the policy's reason and message for the node that is worst off.
func (t *tally) explainNode(worst notReadyNode) (v1alpha1.Reason, string) {
	e := t.entries[worst.node]
	message := fmt.Sprintf("Node %s (%s): %s", worst.node, e.reason, checks.Sentence(e.message))
	switch {
	case e.failed && e.reason == v1alpha1.ReasonSoakFailed:
		return v1alpha1.ReasonRolloutFailed, message
	case e.failed:
		return v1alpha1.ReasonRolloutFailed, "The change failed on a node, which counts against rollout.maxUnavailable until the node is repaired or the policy is reverted. " + message
	case worst.urgency == urgencyWaiting && t.waiting > 0 && t.policy.Paused():
		return v1alpha1.ReasonRolloutPaused, message
	default:
		return e.reason, message
	}
}

func (t *tally) minReady() int {
	n, err := intstr.GetScaledValueFromIntOrPercent(intstr.ValueOrDefault(t.policy.Spec.MinReady, intstr.FromString("100%")), t.nodes+t.leaving, true)
	if err != nil {
		return t.nodes
	}
	return n
}

// emptyPools returns the resource names that must have a unit on some node, and have none.
func (t *tally) emptyPools() []string {
	var empty []string
	for i := range t.policy.Spec.Pools {
		pool := &t.policy.Spec.Pools[i]
		if !pool.Optional() && t.claims[pool.ResourceName] == 0 && !slices.Contains(empty, pool.ResourceName) {
			empty = append(empty, pool.ResourceName)
		}
	}
	return empty
}

func (t *tally) explainEmpty(pools []string) string {
	message := "No selected node has a device for " + checks.List(pools) + ". "
	if node, ok := t.overridden.Min(); ok {
		return message + onNodes(node, t.overridden.Len(), t.entries[node].overridden)
	}
	return message + "Compare the pool's match with what `riser inspect --node NODE` shows, or set minPerNode: 0 to make the pool optional."
}

// onNodes quotes one of the n nodes to which something applies.
func onNodes(node string, n int, message string) string {
	if n == 1 {
		return fmt.Sprintf("On node %s: %s", node, message)
	}
	return fmt.Sprintf("On node %s and %d more: %s", node, n-1, message)
}
