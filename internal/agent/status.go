package agent

import (
	"fmt"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/link"
	"riser.io/riser/internal/agent/report"
	"riser.io/riser/internal/host"
)

// report hands a status to the link, if there is a DeviceNode to write it to.
func (a *agent) report(node *v1alpha1.DeviceNode, status v1alpha1.DeviceNodeStatus, interim bool) {
	logChanges(a.logged, status, interim)
	a.logged = status
	if node == nil {
		return
	}
	status.Agent.PodUID, status.Holders, status.Misaligned = a.PodUID, node.Status.Holders, node.Status.Misaligned
	// An agent that has yet to see both the devices and the kubelet leaves the holders as they are.
	if inv := a.served.Load().inventory; len(inv.Devices) > 0 && a.usage.Holders != nil {
		status.Holders, status.Misaligned = report.Holders(inv, a.usage), a.misalignedPods()
	}
	if node.Spec != nil {
		status.ObservedGeneration = node.Generation
	}
	a.link.Report(link.Report{UID: node.UID, Status: status, Interim: interim})
}

// lastStatus returns what the DeviceNode says now, for a pass that knows no better.
func lastStatus(node *v1alpha1.DeviceNode) v1alpha1.DeviceNodeStatus {
	if node == nil {
		return v1alpha1.DeviceNodeStatus{}
	}
	return *node.Status.DeepCopy()
}

// reportFailure adds to a status why the agent takes no step. The policies and the changes stay as
// they were, so that the operator releases neither a slot nor a policy on the report of an agent that cannot know.
func (a *agent) reportFailure(node *v1alpha1.DeviceNode, status v1alpha1.DeviceNodeStatus, reason v1alpha1.Reason, err error) {
	last := lastStatus(node)
	policies := slices.Concat(status.Policies, last.Policies)
	if node != nil && node.Spec != nil {
		for _, released := range node.Spec.Released {
			policies = append(policies, released.Name)
		}
	}
	slices.Sort(policies)
	status.Policies, status.Change, status.QueuedChanges = slices.Compact(policies), last.Change, last.QueuedChanges
	if status.Change != nil && status.Change.Phase != v1alpha1.ChangeWaiting {
		status.Change.Phase = v1alpha1.ChangeFailed // Nobody is evicted on an old list of holders.
	}
	if bootID, err := host.BootID(a.reader); err == nil {
		status.Agent.BootID = bootID
	}
	status.Problems = []v1alpha1.Problem{{Reason: reason, Message: fmt.Sprintf("The agent changes nothing: %v.", err)}}
	a.report(node, status, false)
}
