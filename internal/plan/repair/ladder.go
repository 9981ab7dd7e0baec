package repair

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

const (
	// A device that has been repaired relapseLimit times within relapseWindow must be replaced at its next fault.
	relapseLimit, relapseWindow = 2, 24 * time.Hour
	// The pause after an attempt that could not start doubles from firstPause to lastPause.
	firstPause, lastPause = 5 * time.Second, 10 * time.Minute
	// maxFaults bounds what a storm of errors adds to the journal.
	maxFaults = 8
)

// ladder moves one device's record from stage to stage. It owns its copy of the record.
type ladder struct {
	model.DeviceRecord
	in      model.Input
	address string
}

func newLadder(in model.Input, address string, record model.DeviceRecord) *ladder {
	if record.Repair != nil {
		record.Repair = new(*record.Repair)
	}
	return &ladder{DeviceRecord: record, in: in, address: address}
}

func (l *ladder) open(cause v1alpha1.RepairCause, stage model.RepairStage) {
	l.Repair = &model.Repair{Cause: cause, Since: l.in.Now}
	l.begin(stage)
}

// begin starts a new attempt. Nothing that was allowed, done or granted for the last one counts for it.
func (l *ladder) begin(stage model.RepairStage) {
	l.Attempts++
	l.Repair.Stalls = 0
	sum := sha256.Sum256(fmt.Append(nil, l.address, l.in.Now.Unix(), l.Attempts, l.in.Inventory.BootID))
	l.Repair.Attempt = model.Try{Name: hex.EncodeToString(sum[:6]), Stage: stage, BootID: l.in.Inventory.BootID}
}

// beginCheck begins a check that may still find some of the repair's faults.
func (l *ladder) beginCheck(excused func(device.Fault) bool) {
	l.begin(model.StageCheck)
	l.Repair.Attempt.Excused = only(l.Repair.Faults, excused)
}

// add makes faults count until a check passes, and raises the remedy to what each new one needs.
func (l *ladder) add(faults ...device.Fault) {
	r := l.Repair
	for _, fault := range faults {
		if slices.ContainsFunc(r.Faults, fault.Continues) {
			continue
		}
		kept := only(r.Faults, func(earlier device.Fault) bool { return earlier.Code != fault.Code || earlier.Number != fault.Number })
		r.Faults = slices.Concat(kept[:min(len(kept), maxFaults-1)], []device.Fault{fault})
		r.Remedy = v1alpha1.StrongerRecovery(fault.Recovery, r.Remedy)
	}
}

// fail goes back to the remedy for what has gone wrong, which is one rung above any that has been taken.
func (l *ladder) fail(faults ...device.Fault) {
	r := l.Repair
	if r.Cause != v1alpha1.CauseFault && slices.ContainsFunc(faults, device.Fault.NeedsRepair) {
		r.Cause, r.Since = v1alpha1.CauseFault, l.in.Now
		if l.relapses() >= relapseLimit {
			r.Remedy = v1alpha1.RecoveryReplace
		}
	}
	l.add(faults...)
	for _, fault := range r.Faults {
		r.Remedy = v1alpha1.StrongerRecovery(fault.Recovery, r.Remedy)
	}
	switch {
	case r.Taken == v1alpha1.RecoveryReset && upTo(l.in, l.Pools) == v1alpha1.RecoveryReboot:
		r.Remedy = v1alpha1.StrongerRecovery(v1alpha1.RecoveryReboot, r.Remedy)
	case r.Taken != "":
		r.Remedy = v1alpha1.RecoveryReplace
	}
	l.begin(model.StageRemedy)
}

// failCheck is fail for a check or a test. A GPU that fails under a new driver is not reset, and so never
// condemned, since the driver is the likelier cause.
func (l *ladder) failCheck(why string) {
	fault := device.Fault{Code: device.FaultCheckFailed, Detail: why, Since: l.in.Now, Recovery: v1alpha1.RecoveryReset}
	if l.Repair.Cause == v1alpha1.CauseDriver && l.Repair.Taken == "" {
		fault.Recovery = v1alpha1.RecoveryNone
	}
	l.fail(fault)
}

// stall follows an attempt that could not start. A device without a fault goes back to its pool, and any other gets a later try.
func (l *ladder) stall(why string) {
	r := l.Repair
	if len(r.Faults) == 0 {
		l.close(v1alpha1.OutcomeUnchecked, why)
		return
	}
	last, stalls := r.Attempt, r.Stalls
	l.begin(last.Stage)
	r.Attempt.Excused, r.Attempt.Obstacle = last.Excused, why
	r.Attempt.NotBefore = l.in.Now.Add(min(firstPause<<min(stalls, 10), lastPause))
	r.Stalls = stalls + 1
}

// close ends the repair.
func (l *ladder) close(outcome v1alpha1.RepairOutcome, message string) {
	r := l.Repair
	past := v1alpha1.PastRepair{Cause: r.Cause, Since: metav1.NewTime(r.Since), Remedy: r.Taken, Outcome: outcome, Message: message}
	for _, fault := range r.Faults {
		if !slices.Contains(past.Codes, fault.Code) {
			past.Codes = append(past.Codes, fault.Code)
		}
	}
	if len(r.Faults) > 0 {
		past.Message = r.Faults[0].String()
	}
	l.remember(past)
	l.Repair = nil
}

func (l *ladder) remember(past v1alpha1.PastRepair) {
	past.Until = metav1.NewTime(l.in.Now)
	l.History = slices.Concat(l.History[max(0, len(l.History)+1-v1alpha1.MaxHistory):], []v1alpha1.PastRepair{past})
}

// relapses counts the recent faults that took a remedy.
func (l *ladder) relapses() int {
	return len(only(l.History, func(past v1alpha1.PastRepair) bool {
		return past.Cause == v1alpha1.CauseFault && past.Remedy != "" && l.in.Now.Sub(past.Since.Time) < relapseWindow
	}))
}

// upTo returns the strongest remedy that all of a GPU's policies allow. Once they have all left the node, none is allowed.
func upTo(in model.Input, pools []model.PoolName) v1alpha1.Recovery {
	var allowed []v1alpha1.Recovery
	for _, pool := range pools {
		if policy := (model.Policies{Spec: &in.Spec}).Get(pool.Policy); policy != nil {
			allowed = append(allowed, policy.Repair.WithDefaults().UpTo)
		}
	}
	if len(allowed) == 0 {
		return v1alpha1.RecoveryNone
	}
	return slices.MinFunc(allowed, v1alpha1.CompareRecoveries)
}

// only returns a copy of the items to keep.
func only[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
