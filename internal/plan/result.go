package plan

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
	"riser.io/riser/internal/plan/progress"
)

type (
	// Input is all that a plan depends on.
	Input = model.Input
	// Usage says who else uses or serves the devices.
	Usage = model.Usage
	// Holder is something that uses a device.
	Holder = model.Holder
	// Attempt is the outcome of an earlier try at a step.
	Attempt = model.Attempt
	// State is what one plan hands to the next, through the journal.
	State = model.State
	// Original is a function as Riser found it.
	Original = model.Original
	// Saved is a value to put back.
	Saved = model.Saved
	// Offer is a unit that the kubelet has been told of.
	Offer = model.Offer
	// Fault is a device's fault as the journal holds it.
	Fault = model.Fault
	// Quarantine is a name under which an admin took a device out of service.
	Quarantine = model.Quarantine
	// DeviceRecord is what the journal holds of one device's repairs.
	DeviceRecord = model.DeviceRecord
	// Operation is work that needs a slot.
	Operation = model.Operation
	// Pool is one resource name on one node.
	Pool = model.Pool
)

// Plan is where a node is going, and what it can do about that now.
type Plan struct {
	// Partial is true if more may follow that cannot be known until some step is done.
	Partial bool
	// Steps lead from the hardware as it is to what the spec asks for.
	Steps []device.Step
	// Pools has an entry for each resource name in the spec, in order, then any that are left over.
	Pools []Pool
	// Problems need an admin.
	Problems  []v1alpha1.Problem
	Overrides []v1alpha1.Override
	// Warnings say what probably does not work as the admin means it to. The node can be Ready with them.
	Warnings []string
	// Faults say which units are unhealthy.
	Faults []v1alpha1.DeviceFault
	// Repairs say how each device's repair stands, and what its history is.
	Repairs []v1alpha1.DeviceRepairs
	// Labels are what the Node should carry.
	Labels map[string]string

	// Active are the steps that the node is working on, whether or not they can start yet.
	Active []device.Step
	// Batches are those of them to start now. A batch runs in order, and beside the other batches.
	Batches [][]device.Step
	// NewVFIOUnits are the VFIO units that are about to be offered, unless a process has them open.
	NewVFIOUnits []*device.Function
	// Pending says what is under way or waited for.
	Pending []v1alpha1.Problem
	// Poll is true if the plan waits for something that raises no event, such as a pod's end.
	Poll bool
	// Change is the operation that is under way, or else the first that is asked for. Queued are the others.
	Change *v1alpha1.Change
	Queued []v1alpha1.Change
	// Policies are those that the node acts on, or has yet to clean up after.
	Policies []string
	// State must be journalled before anything else in the plan is acted on.
	State State
}

// results are what the stages have returned.
type results struct {
	node            *model.Node
	wanted          *model.Wanted
	decision        model.Decision
	work            *model.Schedule
	offering        *model.Offering
	repairs         *model.Repairs
	shownRepairs    []v1alpha1.DeviceRepairs
	current, queued []progress.Reported
	// state lacks the divisions and the operations.
	state State
	found model.Findings
}

// plan puts the results together. assigned are the policies of the latest spec.
func (r *results) plan(assigned []v1alpha1.AssignedPolicy) *Plan {
	p := &Plan{
		Partial: r.found.Partial, Poll: r.found.Poll || len(r.queued) > 0, Overrides: r.wanted.Overrides, Batches: r.work.Batches,
		Pools: r.offering.Pools, Faults: r.offering.Faults, Labels: r.offering.Labels, NewVFIOUnits: r.offering.NewVFIOUnits, State: r.state,
		Repairs: r.shownRepairs,
	}
	p.State.Divisions = map[string]device.Division{}
	for _, c := range r.work.Cards {
		p.Steps, p.Active = append(p.Steps, c.Steps...), append(p.Active, c.Active...)
		for _, address := range c.Keys {
			if division, divided := c.Path.Divisions[address]; divided {
				p.State.Divisions[address] = division
			}
		}
	}
	if step := r.work.Reboot.Step; step != nil {
		p.Steps = append(p.Steps, *step)
	}
	for _, job := range r.repairs.Jobs {
		if job.Step != nil {
			p.Active = append(p.Active, *job.Step)
		}
		if job.Step != nil && !job.Checking() {
			p.Steps = append(p.Steps, *job.Step)
		}
	}
	for i, reported := range slices.Concat(r.current, r.queued) {
		if i == 0 {
			p.Change, reported.Change.Replaces, reported.Operation.RebootedFrom = &reported.Change, "", r.work.Reboot.From
		} else if i <= v1alpha1.MaxQueuedChanges {
			p.Queued = append(p.Queued, reported.Change)
		}
		p.State.Operations = append(p.State.Operations, reported.Operation)
	}
	p.Problems, p.Pending = r.problems()
	p.Warnings = slices.Compact(slices.Sorted(slices.Values(r.found.Warnings)))
	p.Policies = r.policies(p.State, assigned)
	return p
}

// problems returns each problem once. Those that need an admin come with causes before their effects.
func (r *results) problems() (problems, pending []v1alpha1.Problem) {
	var all []v1alpha1.Problem
	places := map[string]int{}
	for _, p := range r.found.Problems {
		i, seen := places[p.Message]
		if !seen {
			places[p.Message], all = len(all), append(all, p)
			continue
		}
		if p.ResourceName != all[i].ResourceName {
			p.ResourceName = ""
		}
		concernsAll := len(p.Policies) == 0 || len(all[i].Policies) == 0
		if all[i] = model.About(p, all[i].Policies...); concernsAll {
			all[i].Policies = nil
		}
	}
	for _, p := range all {
		if p.Reason.Progressing() {
			pending = append(pending, p)
		} else {
			problems = append(problems, p)
		}
	}
	slices.SortStableFunc(problems, func(a, b v1alpha1.Problem) int { return cmp.Compare(depth(a.Reason), depth(b.Reason)) })
	return problems, pending
}

func depth(reason v1alpha1.Reason) int {
	switch reason {
	case v1alpha1.ReasonForeignOwner, v1alpha1.ReasonUnknownHolder:
		return 0
	case v1alpha1.ReasonRebootFailed, v1alpha1.ReasonDriverFailed, v1alpha1.ReasonPartitionFailed,
		v1alpha1.ReasonVFCreationFailed, v1alpha1.ReasonVFIOBindFailed, v1alpha1.ReasonConfigurationFailed:
		return 1
	case v1alpha1.ReasonInsufficientDevices:
		return 3
	default:
		return 2
	}
}

// policies returns those that are assigned, and those that the next state still names.
func (r *results) policies(next State, assigned []v1alpha1.AssignedPolicy) []string {
	names := sets.New[string]()
	for _, policy := range slices.Concat(assigned, r.node.Spec.Policies) {
		names.Insert(policy.Name)
	}
	for _, original := range next.Originals {
		for _, saved := range original.Settings {
			names.Insert(saved.Policy)
		}
	}
	for _, owner := range next.Drivers {
		names.Insert(owner)
	}
	for _, offer := range next.Offers {
		names.Insert(offer.Assignment.Policy)
	}
	for _, op := range next.Operations {
		names.Insert(slices.DeleteFunc(slices.Clone(op.Policies), r.node.Policies.Retained)...)
	}
	return sets.List(names)
}
