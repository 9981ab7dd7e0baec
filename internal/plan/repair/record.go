package repair

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// Record returns the records for the journal, with what the schedule begins, and the same for the status.
func Record(repairs *model.Repairs, s *model.Schedule) (records map[string]model.DeviceRecord, status []v1alpha1.DeviceRepairs) {
	records = maps.Clone(repairs.Records)
	for _, job := range repairs.Jobs {
		record, r := records[job.Address], job.Repair
		r.Attempt.Allowed = r.Attempt.Allowed || !r.Checking() && slices.Contains(s.Repairs, job)
		for _, step := range slices.Concat(s.Batches...) {
			if serves(step, job) {
				r.Attempt.Step = step.Key()
			}
		}
		record.Repair = &r
		records[job.Address] = record
	}
	for _, address := range slices.Sorted(maps.Keys(records)) {
		record, policies := records[address], sets.New[string]()
		for _, pool := range record.Pools {
			policies.Insert(pool.Policy)
		}
		shown := v1alpha1.DeviceRepairs{Device: address, Serial: record.Serial, Policies: sets.List(policies), History: record.History}
		if job := repairs.Job(address); job != nil {
			shown.Current = describe(job, slices.Contains(s.Repairs, job))
		}
		if shown.Current != nil || len(shown.History) > 0 {
			status = append(status, shown)
		}
	}
	return records, status
}

// serves reports whether a step's outcome is that of a job's attempt. One reset serves all the GPUs of a group that need it.
func serves(step device.Step, job *model.RepairJob) bool {
	if step.Action == device.ActionReset {
		needsReset := !job.Checking() && job.Remedy == v1alpha1.RecoveryReset
		return needsReset && slices.ContainsFunc(step.Affects, func(f *device.Function) bool { return f.Address == job.Address })
	}
	return step.Action == device.ActionCheck && step.Value == job.Attempt.Name
}

func describe(job *model.RepairJob, underWay bool) *v1alpha1.CurrentRepair {
	current := &v1alpha1.CurrentRepair{Attempt: job.Attempt.Name, Cause: job.Cause, Since: metav1.NewTime(job.Since), Phase: job.Phase, Message: job.Message}
	if !job.Checking() {
		current.Remedy = job.Remedy
	}
	switch {
	case !job.Due():
	case !underWay:
		current.Phase, current.Message = v1alpha1.RepairWaiting, "Riser is waiting for the node's turn under rollout.maxUnavailable, and will then "+job.Step.String()
	case job.Attempt.Stage == model.StageTest:
		current.Phase, current.Message = v1alpha1.RepairTesting, "Riser is waiting for the pod of health.test"
	case job.Checking() && len(job.Holders) > 0:
		current.Phase, current.Message = v1alpha1.RepairWaiting, "Riser is waiting for "+model.Describe(job.Holders)+" to release it, and will then check it"
	case job.Checking():
		current.Phase, current.Message = v1alpha1.RepairChecking, "Riser is checking it"
	default:
		current.Phase, current.Message = v1alpha1.RepairResetting, "Riser is about to "+job.Step.String()
		if job.Reboots() {
			current.Phase = v1alpha1.RepairRebooting
		}
		if len(job.Holders) > 0 {
			current.Message = "Riser is waiting for " + model.Describe(job.Holders) + " to let go, to " + job.Step.String()
		}
	}
	current.Message += "."
	return current
}
