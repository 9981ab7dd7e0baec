package agent

import (
	"fmt"
	"log/slog"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/link"
	"riser.io/riser/internal/host"
)

// report hands a status to the link, if there is a DeviceNode to write it to.
func (a *agent) report(node *v1alpha1.DeviceNode, status v1alpha1.DeviceNodeStatus, interim bool) {
	for _, problem := range status.Problems {
		// Steps log themselves.
		if !slices.ContainsFunc(a.logged, problem.Same) && (!interim || !problem.Reason.Progressing()) {
			slog.Info("Not ready", "reason", problem.Reason, "message", problem.Message)
		}
	}
	a.logged = status.Problems
	if node == nil {
		return
	}
	status.Agent.PodUID = a.PodUID
	if node.Spec != nil {
		status.ObservedGeneration = node.Generation
	}
	a.link.Report(link.Report{UID: node.UID, Status: status, Interim: interim})
}

// reportFailure says why a pass could not be made. The rest of the status stays as it is, so that
// the operator releases neither a slot nor a policy on the word of an agent that cannot know.
func (a *agent) reportFailure(node *v1alpha1.DeviceNode, reason v1alpha1.Reason, err error) {
	var status v1alpha1.DeviceNodeStatus
	if node != nil {
		status = *node.Status.DeepCopy()
		if node.Spec != nil {
			for _, released := range node.Spec.Released {
				status.Policies = append(status.Policies, released.Name)
			}
		}
	}
	slices.Sort(status.Policies)
	status.Policies = slices.Compact(status.Policies)
	if status.Change != nil && status.Change.Phase != v1alpha1.ChangeWaiting {
		status.Change.Phase = v1alpha1.ChangeFailed // Nobody is evicted on an old list of holders.
	}
	status.Agent.BootID, _ = host.BootID(a.machine)
	status.Problems = []v1alpha1.Problem{{Reason: reason, Message: fmt.Sprintf("The agent changes nothing: %v.", err)}}
	a.report(node, status, false)
}
