package progress

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// currentRepair is Current for a repair. The operation lasts until the GPU has been checked. It ends early, and so
// frees its slot, if the repair stops, needs another remedy, or has a holder that it may not evict.
func currentRepair(n *model.Node, d model.Decision, repairs *model.Repairs, s *model.Schedule) (current []Reported, found model.Findings) {
	op, job := *d.Operation, repairs.Job(d.Operation.Device)
	if job == nil || job.Stalled {
		return nil, found
	}
	// The driver that a check waits for may come only with a change that needs the slot.
	if job.Checking() && !job.Due() && len(d.Queue) > 0 {
		return nil, found
	}
	change := describeRepair(n, &op, job)
	switch drained := d.Slot != nil && d.Slot.Drained; {
	case job.Checking():
		op.Phase = v1alpha1.ChangeApplying
	case !op.Covers(job) || !job.Due():
		return nil, found
	case !slices.Contains(s.Repairs, job):
		op.Phase = v1alpha1.ChangeWaiting
	case len(job.Holders) > 0, n.Policies.AwaitApproval(&op), job.Reboots() && !drained:
		op.Phase = v1alpha1.ChangeDraining
	case !job.Reboots():
		op.Phase = v1alpha1.ChangeApplying
	case n.Attempts[job.Step.Key()].Failure != "":
		op.Phase = v1alpha1.ChangeFailed
		found.Add(model.Problem(v1alpha1.ReasonRebootFailed, "Failed to %s: %s.", job.Step, n.Attempts[job.Step.Key()].Failure), op.Policies...)
	default:
		op.Phase = v1alpha1.ChangeRebooting
	}
	change.Phase = op.Phase
	return []Reported{{op, change}}, found
}

// describeRepair is describe for a repair, whose job may be nil while the kubelet does not answer.
func describeRepair(n *model.Node, op *model.Operation, job *model.RepairJob) v1alpha1.Change {
	change := v1alpha1.Change{Hash: op.Hash, Reason: op.Reason, Policies: op.Policies, Drain: v1alpha1.DrainWait, Summary: "repair " + op.Device}
	if job != nil && job.Step != nil && job.Step.Action != device.ActionCheck {
		change.Drain, change.Reboot, change.Summary = job.Drain, job.Reboots(), job.Step.String()
		change.Holders = job.Holders[:min(len(job.Holders), v1alpha1.MaxHolders)]
	}
	if n.Policies.Drain(op.Policies) == v1alpha1.DrainManual {
		change.Drain = v1alpha1.DrainManual
	}
	return change
}
