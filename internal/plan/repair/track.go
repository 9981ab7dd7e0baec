// Package repair takes a faulty GPU up the ladder of remedies, and decides when the GPU has proved itself.
// Track moves each repair on by what has happened, Consider says what each can do next, and Record notes what has begun.
package repair

import (
	"cmp"
	"maps"
	"slices"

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
	state.Devices, state.Faults = followCards(in, present), maps.Clone(state.Faults)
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
			t.observed = t.absence()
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
		journalled[i].Cleared = fault.Cleared || slices.ContainsFunc(spent, fault.Continues)
	}
	return journalled
}

// followCards keeps each record with its card, since a reboot can give cards other addresses.
func followCards(in model.Input, present map[string]*device.Function) map[string]model.DeviceRecord {
	records, moved := map[string]model.DeviceRecord{}, map[string]model.DeviceRecord{}
	for address, record := range in.State.Devices {
		here := identity(present[address])
		elsewhere := slices.IndexFunc(in.Inventory.Devices, func(dev *device.Function) bool { return identity(dev) == record.ID })
		switch {
		case record.ID == "" || record.ID == here:
			records[address] = record
		case elsewhere >= 0 && in.State.Devices[in.Inventory.Devices[elsewhere].Address].ID != record.ID:
			moved[in.Inventory.Devices[elsewhere].Address] = record
		case here == "":
			records[address] = record
		case record.Repair != nil:
			l := newLadder(in, address, model.DeviceRecord{Repair: record.Repair, Requests: record.Requests})
			l.close(v1alpha1.OutcomeReplaced, "")
			l.History[0].Remedy = "" // The new card has had no relapse.
			records[address] = l.DeviceRecord
		}
	}
	maps.Copy(records, moved)
	return records
}

// identity tells a GPU, which may be nil, from any other, or is empty while nothing shows that could.
func identity(dev *device.Function) string {
	if dev == nil || dev.GPU == nil {
		return ""
	}
	return cmp.Or(dev.Fingerprint(), dev.GPU.Serial)
}

// tracker follows one device.
type tracker struct {
	*ladder
	// dev is nil if the device is gone from the bus.
	dev      *device.Function
	driver   model.Driver
	observed []device.Fault
	// spent are the excused faults of a repair that has just ended.
	spent []device.Fault
}

// absence returns the fault of a GPU that the last plan missed.
func (t *tracker) absence() []device.Fault {
	for _, fault := range t.in.State.Faults[t.address] {
		if fault.Code == device.FaultOffBus {
			return []device.Fault{fault.Fault}
		}
	}
	return nil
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

func (t *tracker) advance() {
	named := func(name string) bool { return cmp.Or(t.dev, &device.Function{Address: t.address}).OrPartIsNamed(name) }
	if slices.ContainsFunc(t.in.Spec.Cleared, named) {
		if len(t.Faults()) > 0 {
			t.close(v1alpha1.OutcomeCleared, "")
		}
		return
	}
	faults := only(t.observed, device.Fault.NeedsRepair)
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

// readable reports whether the faults that the device shows are fresh from its driver.
func (t *tracker) readable() bool {
	return t.dev == nil || t.driver.Ready && !t.dev.Stale && t.dev.ReadError == ""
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
	if condemned || !rebooted && !newDriver {
		return
	}
	if rebooted && r.Remedy == v1alpha1.RecoveryReboot {
		r.Taken = v1alpha1.RecoveryReboot
	}
	t.check(isEvent) // The driver's counts have begun anew.
}

func isEvent(fault device.Fault) bool { return fault.Number > 0 }

// outcome returns how the attempt's step has ended, if it has.
func (t *tracker) outcome() (result model.Attempt, ended bool) {
	key := t.Repair.Attempt.Step
	result = t.in.Attempts[key]
	return result, result.Failure != "" || result.Done && !t.stepping()
}

func (t *tracker) stepping() bool {
	return slices.ContainsFunc(t.in.Running, func(step device.Step) bool { return step.Key() == t.Repair.Attempt.Step })
}

func (t *tracker) followRemedy(faults []device.Fault) {
	r := t.Repair
	switch result, ended := t.outcome(); {
	case !ended && t.stepping():
	case !ended:
		t.awaitRemedy(faults)
	case result.CannotStart, result.NeedsReboot && len(r.Faults) == 0:
		t.stall(result.Failure)
	case result.NeedsReboot:
		r.Remedy = stronger(r.Remedy, v1alpha1.RecoveryReboot)
		t.begin(model.StageRemedy)
	case result.Failure != "":
		r.Taken = stronger(r.Taken, v1alpha1.RecoveryReset)
		t.failCheck("its reset failed: " + result.Failure)
	default:
		r.Taken = stronger(r.Taken, v1alpha1.RecoveryReset)
		countsStay := t.dev != nil && t.in.Inventory.Vendors.TraitsOf(t.dev).CountsOutlastReset
		t.check(func(fault device.Fault) bool { return isEvent(fault) || countsStay && fault.Historic() })
	}
}

// awaitRemedy adds the faults that come before the remedy, and goes straight to the check if all of them
// have gone by themselves. An event is never seen to go, and nor is a failed check.
func (t *tracker) awaitRemedy(faults []device.Fault) {
	r, remedy := t.Repair, t.Repair.Remedy
	if len(r.Faults) == 0 && len(faults) > 0 {
		t.fail(faults...)
		return
	}
	if t.add(faults...); r.Remedy != remedy {
		t.begin(model.StageRemedy)
	}
	lasting := func(fault device.Fault) bool { return isEvent(fault) || fault.Code == device.FaultCheckFailed }
	visible := t.dev != nil && t.dev.GPU != nil && t.readable()
	gone := visible && len(faults) == 0 && len(r.Faults) > 0 && !slices.ContainsFunc(r.Faults, lasting)
	if gone && r.Remedy != v1alpha1.RecoveryReplace && !r.Attempt.Allowed {
		t.check(isEvent)
	}
}

func (t *tracker) followCheck(faults []device.Fault) {
	r := t.Repair
	result, ended := t.outcome()
	if r.Attempt.Stage == model.StageTest {
		result, ended = t.testOutcome()
	}
	faults = only(faults, func(fault device.Fault) bool { return !slices.ContainsFunc(r.Attempt.Excused, fault.Continues) })
	switch passing := only(t.observed, isPassing); {
	case result.CannotStart:
		t.stall(result.Failure)
	case result.Failure != "":
		t.failCheck(result.Failure)
	case !t.readable() || t.stepping():
	case len(faults) > 0:
		t.fail(faults...)
	case len(passing) > 0 && len(r.Faults) == 0:
		t.close(v1alpha1.OutcomeUnchecked, passing[0].String())
	case !ended || len(passing) > 0:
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

// isPassing reports whether a fault keeps a device from working, and ends by itself.
func isPassing(fault device.Fault) bool {
	return !fault.NeedsRepair() && !fault.Degraded && fault.Code != device.FaultQuarantined
}

// testOutcome is outcome for the admin's pod. A test that no policy asks for any more has passed.
func (t *tracker) testOutcome() (result model.Attempt, ended bool) {
	for _, test := range t.in.Spec.TestResults {
		if test.Attempt != t.Repair.Attempt.Name {
			continue
		}
		if test.Outcome != v1alpha1.TestPassed {
			result.Failure, result.CannotStart = "health.test: "+cmp.Or(test.Message, string(test.Outcome)), test.Outcome == v1alpha1.TestNotStarted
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
	switch remedying := !r.Checking() && r.Attempt.Allowed; {
	case t.stepping() && !r.Checking(), remedying:
	case request.Action == v1alpha1.RequestCheck:
		t.check(device.Fault.Historic)
	default:
		if mayReboot := upTo(t.in, t.Pools) == v1alpha1.RecoveryReboot; r.Remedy != v1alpha1.RecoveryReboot || !mayReboot {
			r.Remedy = v1alpha1.RecoveryReset
		}
		t.begin(model.StageRemedy)
		r.Attempt.Allowed, r.Stalls = true, 0
	}
}
