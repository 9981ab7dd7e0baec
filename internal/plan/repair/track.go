// Package repair takes a faulty GPU up the ladder of remedies, and decides when the GPU has proved itself.
// Track moves each repair on by what has happened, Consider says what each can do next, and Record notes what has begun.
package repair

import (
	"cmp"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// Track returns the state with each repair opened, moved on or ended. observed gives the faults that a device shows now.
func Track(in model.Input, drivers map[v1alpha1.Vendor]model.Driver, observed func(*device.Function) []device.Fault) model.State {
	state, present := in.State, map[string]*device.Function{}
	for _, dev := range in.Inventory.Devices {
		present[dev.Address] = dev
	}
	records, vacated := followCards(in, present)
	state.Devices, state.Faults = records, maps.Clone(state.Faults)
	for _, address := range vacated {
		delete(state.Faults, address) // The card that was missed there has been found.
	}
	awaitsDriver := slices.ContainsFunc(in.Inventory.Devices, func(dev *device.Function) bool {
		return dev.IsWholeGPU() && !dev.OnVFIO() && in.Inventory.Vendors.Of(dev) != nil && !drivers[in.Inventory.Vendors.NameOf(dev)].Ready
	})
	for address := range in.State.Faults {
		if _, known := state.Devices[address]; !known && present[address] != nil {
			state.Devices[address] = model.DeviceRecord{} // A link's fault may end, and go into the history.
		}
	}
	for address, record := range state.Devices {
		t := tracker{ladder: newLadder(in, address, record), dev: present[address]}
		if t.dev != nil {
			t.driver, t.observed = drivers[in.Inventory.Vendors.NameOf(t.dev)], observed(t.dev)
			t.rememberEndedLinkFaults()
		} else {
			t.observed, t.mayHaveMoved = t.absence(), awaitsDriver && record.ID != ""
		}
		t.advance()
		state.Devices[address] = t.DeviceRecord
		if len(t.spent) > 0 && len(state.Faults[address]) > 0 {
			state.Faults[address] = cleared(state.Faults[address], t.spent)
		}
	}
	return state
}

// cleared marks the faults that a driver may go on reporting, though the GPU has passed its check since.
func cleared(journalled []model.Fault, spent []device.Fault) []model.Fault {
	journalled = slices.Clone(journalled)
	for i, fault := range journalled {
		journalled[i].Cleared = fault.Cleared || isExcused(fault.Fault, spent)
	}
	return journalled
}

// isExcused reports whether a fault is one of those from before a check. A count is known by its value
// alone, because a scan that misses the count gives it a new time.
func isExcused(fault device.Fault, excused []device.Fault) bool {
	if !isEvent(fault) {
		fault.Since = time.Time{}
	}
	return slices.ContainsFunc(excused, fault.Continues)
}

// tracker follows one device.
type tracker struct {
	*ladder
	// dev is nil if the device is gone from the bus.
	dev      *device.Function
	driver   model.Driver
	observed []device.Fault
	// mayHaveMoved is true if the device is gone, and may be one that no driver has identified yet.
	mayHaveMoved bool
	// spent are the excused faults of a repair that has just ended.
	spent []device.Fault
}

// absence returns the fault of a GPU that the last plan missed, or that has just left the bus while it was on offer.
func (t *tracker) absence() []device.Fault {
	for _, fault := range t.in.State.Faults[t.address] {
		if fault.Code == device.FaultOffBus {
			return []device.Fault{fault.Fault}
		}
	}
	for _, offer := range t.in.State.Offers {
		if t.dev == nil && offer.Ref.Device() == t.address && offer.OfGPUIn(t.in.Inventory.BootID) {
			return []device.Fault{{Code: device.FaultOffBus, Since: t.in.Now, Recovery: v1alpha1.RecoveryReboot}}
		}
	}
	return nil
}

// inFlux reports whether Riser is changing the GPU or its driver. The driver may then take the GPU for lost.
func (t *tracker) inFlux() bool {
	return t.dev != nil && (t.driver.State == model.DriverSwitching || slices.ContainsFunc(t.in.Running, func(step device.Step) bool {
		return !step.ForRepair() && step.Action != device.ActionReboot && step.TouchesDevice(t.address)
	}))
}

func (t *tracker) rememberEndedLinkFaults() {
	for _, fault := range t.in.State.Faults[t.address] {
		ended := !slices.ContainsFunc(t.dev.LinkFaults, func(now device.Fault) bool { return now.Code == fault.Code })
		if fault.Unsteady() && ended {
			t.remember(v1alpha1.PastRepair{
				Cause: v1alpha1.CauseFault, Since: metav1.NewTime(fault.Since), Codes: []v1alpha1.FaultCode{fault.Code}, Outcome: v1alpha1.OutcomeEnded,
			})
		}
	}
}

// advance takes in all that has happened to the device since the last plan, and then the admin's requests.
func (t *tracker) advance() {
	named := func(name string) bool { return cmp.Or(t.dev, &device.Function{Address: t.address}).OrPartIsNamed(name) }
	if slices.ContainsFunc(t.in.Spec.Cleared, named) && !model.IsLost(t.dev) && !t.requestBegun() {
		if len(t.Faults()) > 0 {
			t.close(v1alpha1.OutcomeCleared, "")
		} else if t.onlyRequested() {
			t.close(v1alpha1.OutcomeCleared, "the request was taken back")
		}
		return
	}
	inFlux := t.inFlux()
	faults := only(t.observed, func(fault device.Fault) bool { return fault.NeedsRepair() && (fault.Historic() || !inFlux) })
	// A GPU that has left the bus needs its check even if it is back already.
	if first := slices.Concat(faults, t.absence()); t.Repair == nil && len(first) > 0 && len(t.Pools) > 0 {
		t.open("", model.StageRemedy)
		t.fail(first...)
	}
	if t.Repair != nil {
		t.followRestart()
	}
	if t.Repair != nil && !t.Repair.Checking() {
		t.followRemedy(faults)
	}
	if t.Repair.Checking() {
		t.followCheck(faults)
	}
	for _, request := range t.in.Spec.Requests {
		if named(request.Device) && t.Requests[request.Action] != request.ID && len(t.Pools) > 0 {
			t.takeOn(request)
		}
	}
}

// onlyRequested reports whether the device has no fault, and is to be repaired or checked because an admin has asked.
func (t *tracker) onlyRequested() bool {
	return t.Repair != nil && t.Repair.Cause == v1alpha1.CauseRequest && len(t.Repair.Faults) == 0
}

// requestBegun reports whether such a request has gone too far to be taken back. A GPU that has been reset needs its check.
func (t *tracker) requestBegun() bool {
	if !t.onlyRequested() {
		return false
	}
	r := t.Repair
	return r.Attempt.Step != "" || r.Taken != "" || r.Attempt.Stage == model.StageTest
}

// readable reports whether the faults that the device shows are fresh from its driver.
func (t *tracker) readable() bool {
	if t.dev == nil {
		return !t.mayHaveMoved
	}
	return t.driver.Ready && !t.dev.Stale && t.dev.ReadError == "" && !t.inFlux()
}

// followRestart checks the GPU after a reboot or under another driver, whoever has brought that about.
func (t *tracker) followRestart() {
	r := t.Repair
	rebooted := r.Attempt.BootID != t.in.Inventory.BootID
	newDriver := t.Driver != "" && t.driver.Ready && t.Driver != t.driver.Identity()
	condemned := r.Remedy == v1alpha1.RecoveryReplace && !r.Checking()
	if newDriver {
		t.Driver = t.driver.Identity()
	}
	if restarted := rebooted || newDriver; condemned || !restarted {
		return
	}
	if rebooted && r.Remedy == v1alpha1.RecoveryReboot {
		r.Taken = v1alpha1.RecoveryReboot
	}
	t.beginCheck(isEvent) // The driver's counts have begun anew.
}

func isEvent(fault device.Fault) bool { return fault.Number > 0 }

// outcome returns how the attempt's step has ended, if it has.
func (t *tracker) outcome() (result model.Attempt, ended bool) {
	result = t.in.Attempts[t.Repair.Attempt.Step]
	succeeded := result.Done && !t.stepRuns()
	return result, succeeded || result.Failure != ""
}

// stepRuns reports whether the attempt's step is running.
func (t *tracker) stepRuns() bool { return isRunning(t.in, t.Repair.Attempt.Step) }

func isRunning(in model.Input, key string) bool {
	return slices.ContainsFunc(in.Running, func(step device.Step) bool { return step.Key() == key })
}

// followRemedy acts on how a reset has ended. faults are those that the device shows and that need repair.
func (t *tracker) followRemedy(faults []device.Fault) {
	r := t.Repair
	switch result, ended := t.outcome(); {
	case !ended && t.stepRuns():
	case !ended:
		t.awaitRemedy(faults)
	case result.CannotStart, result.NeedsReboot && len(r.Faults) == 0:
		t.stall(result.Failure)
	case result.NeedsReboot:
		r.Remedy = v1alpha1.StrongerRecovery(v1alpha1.RecoveryReboot, r.Remedy)
		t.begin(model.StageRemedy)
	case result.Failure != "":
		r.Taken = v1alpha1.StrongerRecovery(v1alpha1.RecoveryReset, r.Taken)
		t.failCheck("its reset failed: " + result.Failure)
	default:
		r.Taken = v1alpha1.StrongerRecovery(v1alpha1.RecoveryReset, r.Taken)
		if t.dev != nil && t.in.Inventory.Vendors.TraitsOf(t.dev).CountsOutlastReset {
			t.beginCheck(device.Fault.Historic)
		} else {
			t.beginCheck(isEvent)
		}
	}
}

// awaitRemedy adds the faults that come before the remedy, and goes straight to the check if all of them
// have gone by themselves. A failed check is never seen to go.
func (t *tracker) awaitRemedy(faults []device.Fault) {
	r, remedy := t.Repair, t.Repair.Remedy
	if len(r.Faults) == 0 && len(faults) > 0 {
		t.fail(faults...)
		return
	}
	t.add(faults...)
	if r.Remedy != remedy {
		t.begin(model.StageRemedy)
	}
	failedCheck := slices.ContainsFunc(r.Faults, func(fault device.Fault) bool { return fault.Code == device.FaultCheckFailed })
	visible := t.dev != nil && t.dev.GPU != nil && t.readable()
	gone := visible && len(faults) == 0 && len(r.Faults) > 0 && !failedCheck
	if gone && r.Remedy != v1alpha1.RecoveryReplace && !r.Attempt.Allowed {
		t.beginCheck(isEvent)
	}
}

// followCheck passes a GPU once its check or test has succeeded and a fresh observation shows no fault.
func (t *tracker) followCheck(faults []device.Fault) {
	r := t.Repair
	result, ended := t.outcome()
	if r.Attempt.Stage == model.StageTest {
		result, ended = t.testOutcome()
	}
	faults = only(faults, func(fault device.Fault) bool { return !isExcused(fault, r.Attempt.Excused) })
	// A driver that goes away fails any check. Only a new driver's own check holds that against it.
	lostDriver := t.dev != nil && !t.driver.Ready && t.dev.ReadError == "" && r.Cause != v1alpha1.CauseDriver
	switch passing := only(t.observed, model.IsPassing); {
	case result.CannotStart, result.Failure != "" && lostDriver:
		t.stall(result.Failure)
	case result.Failure != "":
		t.failCheck(result.Failure)
	case !t.readable() || t.stepRuns():
	case len(faults) > 0:
		t.fail(faults...)
	case len(passing) > 0 && len(r.Faults) == 0:
		t.close(v1alpha1.OutcomeUnchecked, passing[0].String())
	case !ended || len(passing) > 0 || t.dev == nil:
	case r.Attempt.Stage == model.StageCheck && t.in.Spec.Health().Test != nil:
		excused := r.Attempt.Excused
		t.begin(model.StageTest)
		r.Attempt.Excused = excused
	case len(r.Faults) == 0 && r.Taken == "":
		t.close(v1alpha1.OutcomePassed, "")
	default:
		t.spent = r.Attempt.Excused
		t.close(v1alpha1.OutcomeRepaired, "")
	}
}

// testOutcome is outcome for the admin's pod. A test that no policy asks for any more has passed.
func (t *tracker) testOutcome() (result model.Attempt, ended bool) {
	for _, test := range t.in.Spec.TestResults {
		if test.Attempt != t.Repair.Attempt.Name {
			continue
		}
		if test.Outcome != v1alpha1.TestPassed {
			result.Failure = v1alpha1.TestQuote + cmp.Or(test.Message, string(test.Outcome))
			result.CannotStart = test.Outcome == v1alpha1.TestNotStarted
		}
		return result, true
	}
	return result, t.in.Spec.Health().Test == nil
}

// takeOn acts on an admin's request. Work that has begun serves for it.
func (t *tracker) takeOn(request v1alpha1.DeviceRequest) {
	requests := map[v1alpha1.RequestAction]string{}
	maps.Copy(requests, t.Requests)
	requests[request.Action], t.Requests = request.ID, requests
	if t.Repair == nil {
		t.open(v1alpha1.CauseRequest, model.StageCheck)
	}
	r := t.Repair
	mayReboot := upTo(t.in, t.Pools) == v1alpha1.RecoveryReboot
	possible := t.dev != nil
	if r.Remedy == v1alpha1.RecoveryReboot {
		possible = mayReboot
	}
	begun := t.stepRuns() || r.Attempt.Allowed && possible
	switch {
	case begun && !r.Checking():
	case request.Action == v1alpha1.RequestCheck:
		t.beginCheck(device.Fault.Historic)
	default:
		if t.dev == nil {
			r.Remedy = v1alpha1.RecoveryReboot
		} else if r.Remedy != v1alpha1.RecoveryReboot || !mayReboot {
			r.Remedy = v1alpha1.RecoveryReset
		}
		t.begin(model.StageRemedy)
		r.Attempt.Allowed = true
	}
}
