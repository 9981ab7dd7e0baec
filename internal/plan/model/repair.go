package model

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// DeviceRecord is what the journal holds of one device's repairs.
type DeviceRecord struct {
	// ID tells the card from another at its address, and finds it again at another address.
	ID     string `json:"id,omitempty"`
	Serial string `json:"serial,omitempty"`
	// Pools are those for containers that have the GPU, or last did.
	Pools []PoolName `json:"pools,omitempty"`
	// Driver is the Identity of the driver under which the GPU was last seen.
	Driver string `json:"driver,omitempty"`
	// Requests has the ID of the last request of each kind that was taken on.
	Requests map[v1alpha1.RequestAction]string `json:"requests,omitempty"`
	// Attempts counts all attempts so far, so that no two have the same name.
	Attempts int                   `json:"attempts,omitempty"`
	Repair   *Repair               `json:"repair,omitempty"`
	History  []v1alpha1.PastRepair `json:"history,omitempty"`
}

// Faults returns the faults that count until the device has passed a check.
func (r DeviceRecord) Faults() []device.Fault {
	if r.Repair == nil {
		return nil
	}
	return r.Repair.Faults
}

// Repair is a repair, or a check by itself, that has not ended.
type Repair struct {
	Cause  v1alpha1.RepairCause `json:"cause"`
	Since  time.Time            `json:"since"`
	Faults []device.Fault       `json:"faults,omitempty"`
	// Remedy is the rung of the ladder that the repair has come to, and Taken the highest that has been tried.
	Remedy v1alpha1.Recovery `json:"remedy,omitempty"`
	Taken  v1alpha1.Recovery `json:"taken,omitempty"`
	// Stalls counts the attempts in a row that could not start.
	Stalls  int `json:"stalls,omitempty"`
	Attempt Try `json:"attempt"`
}

// Try is one attempt at a stage of a repair.
type Try struct {
	Name   string      `json:"name"`
	Stage  RepairStage `json:"stage"`
	BootID string      `json:"bootID"`
	// Allowed is true if an admin has asked for the attempt, or it has begun. The operator then has no more say.
	Allowed bool `json:"allowed,omitempty"`
	// Step is the key of the step whose outcome ends the attempt, once that step has started.
	Step string `json:"step,omitempty"`
	// Excused are the events and counts that a check may still find, since they are from before it.
	Excused []device.Fault `json:"excused,omitempty"`
	// Obstacle says why the attempt before could not start, and NotBefore is when this one may.
	Obstacle  string    `json:"obstacle,omitempty"`
	NotBefore time.Time `json:"notBefore,omitzero"`
}

// RepairStage is a part of a repair.
type RepairStage string

// The stages, in order. A failed check or test leads back to the first.
const (
	StageRemedy RepairStage = "Remedy"
	StageCheck  RepairStage = "Check"
	StageTest   RepairStage = "Test"
)

// Checking reports whether there is a repair, and only its check or test is left.
func (r *Repair) Checking() bool { return r != nil && r.Attempt.Stage != StageRemedy }

// IsPassing reports whether a fault keeps a device from working, and ends by itself.
func IsPassing(fault device.Fault) bool {
	return !fault.NeedsRepair() && !fault.Degraded && fault.Code != device.FaultQuarantined && fault.Code != device.FaultCheckFailed
}

// IsLost reports whether f, which may be nil, is a faulty GPU on the bus that its driver does not show. Clearing
// its faults does not bring such a GPU back.
func IsLost(f *device.Function) bool {
	unseen := f != nil && f.IsWholeGPU() && !f.OnVFIO() && f.GPU == nil
	return unseen && slices.ContainsFunc(f.Faults, func(fault device.Fault) bool { return !fault.Degraded })
}

// Repairs is where each device's repair stands. The repair stage returns it.
type Repairs struct {
	Records map[string]DeviceRecord
	// Jobs has an entry for each record with a repair.
	Jobs []*RepairJob
}

// RepairJob is what one repair can do in this plan.
type RepairJob struct {
	Repair
	Address string
	// Phase and Message say why the job cannot go on. Both are empty if it lacks at most a slot.
	Phase   v1alpha1.RepairPhase
	Message string
	// Step is the remedy or the check, if one is planned. A test has none.
	Step *device.Step
	// Affects are the functions that leave their pools while the job goes on, and Holders those who have one of them.
	Affects []*device.Function
	Holders []v1alpha1.Holder
	// NeedsSlot is true if the job evicts or takes healthy units out. Budgets are the policies that have those units.
	NeedsSlot bool
	Budgets   sets.Set[string]
	Drain     v1alpha1.DrainMode
	// Stalled is true if the job waits for something that its slot will not bring about.
	Stalled bool
}

// Due reports whether the job lacks at most a slot.
func (j *RepairJob) Due() bool { return j.Phase == "" }

// Reboots reports whether the job's next step is a reboot.
func (j *RepairJob) Reboots() bool { return j.Step != nil && j.Step.Action == device.ActionReboot }

// Job returns the job of the device at an address, or nil.
func (r *Repairs) Job(address string) *RepairJob {
	if i := slices.IndexFunc(r.Jobs, func(job *RepairJob) bool { return job.Address == address }); i >= 0 {
		return r.Jobs[i]
	}
	return nil
}

// Covers reports whether the operation is for a job's present attempt, and has all the budgets that it needs.
func (o *Operation) Covers(job *RepairJob) bool {
	return o != nil && o.Attempt == job.Attempt.Name && sets.New(o.Policies...).IsSuperset(job.Budgets)
}

// Lets reports whether a job may take its units out now.
func (d Decision) Lets(job *RepairJob) bool {
	granted := d.Slot != nil && d.Operation.Covers(job)
	return job.Due() && (granted || !job.NeedsSlot)
}
