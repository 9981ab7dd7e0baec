package plan_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

var (
	resetFirst, checkFirst = "reset " + instinct0, "check " + instinct0
	halves                 = "partition: {compute: DPX}"
)

func TestAFreeGPUIsResetDividedCheckedAndOfferedWithoutASlot(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, halves)
	before := offered(p.settle())
	p.hold(before["x"][2], "x", "neighbour")

	pending := p.fail(instinct0, needsReset).settle()
	requireRepair(t, pending, v1alpha1.RepairPending, "operator")
	require.Equal(t, 2, healthy(pending))
	require.Empty(t, p.done, "nothing starts that the operator has not allowed")

	repaired := p.heal()
	past := requireOutcome(t, repaired, v1alpha1.OutcomeRepaired)
	require.Equal(t, []v1alpha1.FaultCode{"Stuck"}, past.Codes)
	require.Equal(t, v1alpha1.RecoveryReset, past.Remedy)
	require.Equal(t, []string{resetFirst, checkFirst}, p.done)
	require.Equal(t, before, offered(repaired))
	require.Equal(t, 4, healthy(repaired))
}

func TestARepairSlipsInNoChangeThatWaitsForASlot(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, halves)
	waiting := p.want(policy("p", gpus("x", "partition: {compute: CPX}"))).settle()
	repaired := p.fail(instinct0, needsReset).heal()
	require.Equal(t, "DPX/NPS1", p.Partition(instinct0))
	require.Equal(t, 4, healthy(repaired))
	require.Equal(t, waiting.Change.Hash, repaired.Change.Hash)
}

func TestADivisionThatRiserFoundComesBackAfterAReset(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	require.NoError(t, p.SetComputePartition(instinct0, "DPX"))
	before := offered(p.settle())
	require.Len(t, before["x"], 3)
	require.Equal(t, before, offered(p.fail(instinct0, needsReset).heal()))
	require.Empty(t, p.in.State.Originals)
}

func TestUnderWaitALongJobCostsNoSlotAndNoHealthyUnit(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	p.group = true
	p.hold(instinct1, "x", "neighbour")
	waiting := p.fail(instinct0, needsReset).heal()
	requireRepair(t, waiting, v1alpha1.RepairWaiting, "default/neighbour")
	require.Nil(t, waiting.Change)
	require.Equal(t, 1, healthy(waiting))

	p.release(instinct1)
	asking := p.heal()
	requirePhase(t, asking, v1alpha1.ChangeWaiting)
	require.Equal(t, v1alpha1.ChangeForRepair, asking.Change.Reason)
	require.Equal(t, 1, healthy(asking))

	t.Log("a pod that comes before the slot does gets the slot given back")
	p.grant(asking).hold(instinct1, "x", "late")
	require.Nil(t, p.heal().Change)
	require.Empty(t, p.done)

	p.release(instinct1)
	p.in.Spec.Slot = nil
	p.grant(p.heal())
	requireOutcome(t, p.heal(), v1alpha1.OutcomeRepaired)
	require.Equal(t, 2, healthy(p.heal()))
}

func TestOneResetServesAllFaultyGPUsOfAGroup(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	p.group = true
	repaired := p.fail(instinct0, needsReset).fail(instinct1, needsReset).heal()
	require.Nil(t, p.in.Spec.Slot)
	require.Equal(t, 2, healthy(repaired))
	require.ElementsMatch(t, []string{resetFirst, checkFirst, "check " + instinct1}, p.done)
}

func TestEvictNeedsASlotAndNamesOnlyTheFaultyGPUsHolder(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{Drain: v1alpha1.DrainEvict}, "")
	p.hold(instinct0, "x", "victim")
	p.hold(instinct1, "x", "neighbour")
	p.grant(p.fail(instinct0, needsReset).heal())
	draining := p.heal()
	requirePhase(t, draining, v1alpha1.ChangeDraining)
	require.Equal(t, v1alpha1.DrainEvict, draining.Change.Drain)
	require.Equal(t, []v1alpha1.Holder{{Device: instinct0, Namespace: "default", Pod: "victim"}}, draining.Change.Holders)
	require.Empty(t, p.done)

	p.release(instinct0)
	requireOutcome(t, p.heal(), v1alpha1.OutcomeRepaired)
}

func TestUnderManualARepairTakesNothingHealthyWithoutApproval(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{Drain: v1alpha1.DrainEvict}, "")
	p.group, p.in.Spec.Policies[0].Drain = true, v1alpha1.DrainManual
	asking := p.fail(instinct0, needsReset).heal()
	require.True(t, asking.Change.NeedsApproval())
	p.grant(asking)
	require.Equal(t, 1, healthy(p.heal()))
	require.Empty(t, p.done)
	p.approve(asking)
	requireOutcome(t, p.heal(), v1alpha1.OutcomeRepaired)
}

func TestTheLadderStopsWhereThePolicySays(t *testing.T) {
	for name, test := range map[string]struct {
		upTo     v1alpha1.Recovery
		fault    device.Fault
		resetErr error
		remedy   v1alpha1.Recovery
		message  string
		done     []string
	}{
		"no remedy is allowed":     {v1alpha1.RecoveryNone, needsReset, nil, v1alpha1.RecoveryReset, "riser repair", nil},
		"a reboot is not allowed":  {"", needsReboot, nil, v1alpha1.RecoveryReboot, "upTo: Reboot", nil},
		"a reset is not supported": {"", needsReset, device.ErrNeedsReboot, v1alpha1.RecoveryReboot, "upTo: Reboot", []string{resetFirst}},
		"a reset does not help":    {"", needsReset, nil, v1alpha1.RecoveryReplace, "SN-" + instinct0, []string{resetFirst}},
		"a reset fails":            {"", needsReset, errors.New("no"), v1alpha1.RecoveryReplace, "SN-" + instinct0, []string{resetFirst}},
		"nothing can help": {
			v1alpha1.RecoveryReboot, device.Fault{Code: "Worn", Detail: "it is worn", Recovery: v1alpha1.RecoveryReplace}, nil, v1alpha1.RecoveryReplace, "SN-" + instinct0, nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPatient(t, v1alpha1.Repair{UpTo: test.upTo}, "")
			p.stubborn, p.resetErr = true, test.resetErr
			stopped := p.fail(instinct0, test.fault).heal()
			require.Equal(t, test.remedy, requireRepair(t, stopped, v1alpha1.RepairStopped, test.message).Remedy)
			require.Equal(t, test.remedy, stopped.Faults[0].Recovery)
			require.Equal(t, test.remedy == v1alpha1.RecoveryReplace, stopped.Faults[0].Serial != "")
			require.Equal(t, test.done, p.done)
			require.Nil(t, stopped.Change)
			require.Equal(t, 1, healthy(stopped))
			require.False(t, p.settle().Poll, "a repair that has stopped costs nothing")
		})
	}
}

func TestARebootFollowsAResetThatDidNotHelpAndAFullDrain(t *testing.T) {
	for _, cures := range []bool{true, false} {
		t.Run(fmt.Sprint("the reboot cures it: ", cures), func(t *testing.T) {
			p := newPatient(t, v1alpha1.Repair{UpTo: v1alpha1.RecoveryReboot}, "")
			p.stubborn = true
			boot := p.BootID()
			p.grant(p.fail(instinct0, needsReset).heal())
			draining := p.heal()
			requirePhase(t, draining, v1alpha1.ChangeDraining)
			require.True(t, draining.Change.Reboot)
			require.Empty(t, offered(draining))
			require.Equal(t, boot, p.BootID())

			if p.in.Spec.Slot.Drained = true; cures {
				delete(p.faults, instinct0)
			}
			after := p.heal()
			require.NotEqual(t, boot, p.BootID())
			if cures {
				require.Equal(t, v1alpha1.RecoveryReboot, requireOutcome(t, after, v1alpha1.OutcomeRepaired).Remedy)
				require.Equal(t, 2, healthy(after))
				return
			}
			requireRepair(t, after, v1alpha1.RepairStopped, "A reboot has not helped")
			require.Nil(t, after.Change, "the slot is freed")
			require.Equal(t, 1, healthy(after))
		})
	}
}

func TestAThirdFaultInADayCondemnsAGPU(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	for _, pause := range []time.Duration{0, 13 * time.Hour, 13 * time.Hour} {
		requireOutcome(t, p.later(pause).fail(instinct0, needsReset).heal(), v1alpha1.OutcomeRepaired)
	}
	requireRepair(t, p.later(time.Hour).fail(instinct0, needsReset).heal(), v1alpha1.RepairStopped, "third time")

	t.Log("it stays out over a reboot that ends its fault, until an admin says otherwise")
	delete(p.faults, instinct0)
	require.NoError(t, p.Reboot())
	require.Equal(t, 1, healthy(p.heal()))
	p.in.Spec.Cleared = []string{instinct0}
	requireOutcome(t, p.heal(), v1alpha1.OutcomeCleared)
}

func TestAFaultOutlastsARebootAndItsPolicyUntilACheckPasses(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{UpTo: v1alpha1.RecoveryNone}, "")
	policies := p.in.Spec.Policies
	p.fail(instinct0, device.Fault{Code: device.FaultXID, Number: 79, Since: noon, Recovery: v1alpha1.RecoveryReboot}).heal()
	p.want().finish()
	require.Equal(t, 1, healthy(p.want(policies...).settle()))
	require.Empty(t, p.done)

	delete(p.faults, instinct0)
	p.checkErr = fmt.Errorf("%w: a library is missing", device.ErrCannotStart)
	require.NoError(t, p.Reboot())
	unchecked := p.heal()
	requireRepair(t, unchecked, v1alpha1.RepairWaiting, "a library is missing")
	require.Equal(t, 1, healthy(unchecked))

	p.checkErr = nil
	require.Equal(t, 1, healthy(p.heal()), "the next try waits for its time")
	requireOutcome(t, p.later(time.Minute).heal(), v1alpha1.OutcomeRepaired)
}

func TestACountThatOutlastsAResetIsNoFaultUntilItRises(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	p.stubborn = true
	counted := device.Fault{Code: device.FaultRAS, Count: 1, Recovery: v1alpha1.RecoveryReset}
	requireOutcome(t, p.fail(instinct0, counted).heal(), v1alpha1.OutcomeRepaired)
	require.Equal(t, 2, healthy(p.heal()))
	counted.Count++
	requireRepair(t, p.fail(instinct0, counted).settle(), v1alpha1.RepairPending, "")
}

func TestARepairGoesOnAfterAKillAtAnyStep(t *testing.T) {
	for steps := range 3 {
		t.Run(fmt.Sprint("after step ", steps), func(t *testing.T) {
			p := newPatient(t, v1alpha1.Repair{}, halves)
			before := offered(p.settle())
			p.in.Spec.AllowedRepairs = []string{requireRepair(t, p.fail(instinct0, needsReset).settle(), v1alpha1.RepairPending, "").Attempt}
			for range steps + 1 {
				next := p.plan()
				p.remember(next)
				require.Equal(t, 2, healthy(next))
				p.run(next.Batches[0])
			}
			p.in.Spec.AllowedRepairs = nil // A repair that has begun is past the breaker.
			repaired := p.settle()
			requireOutcome(t, repaired, v1alpha1.OutcomeRepaired)
			require.Equal(t, checkFirst, p.done[len(p.done)-1])
			require.Equal(t, before, offered(repaired))
		})
	}
}

func TestRequests(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{UpTo: v1alpha1.RecoveryNone}, "")
	p.hold(instinct0, "x", "job")
	waiting := p.request(v1alpha1.RequestCheck, instinct0).settle()
	requireRepair(t, waiting, v1alpha1.RepairWaiting, "default/job")
	require.Equal(t, 2, healthy(waiting))
	p.release(instinct0)
	requireOutcome(t, p.settle(), v1alpha1.OutcomePassed)
	p.settle()
	require.Equal(t, []string{checkFirst}, p.done, "a request is acted on once, and never on a held GPU")

	t.Log("the repair of a healthy GPU takes a slot")
	p.grant(p.request(v1alpha1.RequestRepair, instinct0).settle())
	requireOutcome(t, p.settle(), v1alpha1.OutcomeRepaired)

	t.Log("a failed check is a fault, which a requested repair mends whatever upTo says")
	p.checkErr, p.in.Spec.Slot = errors.New("word 7 is wrong"), nil
	require.Contains(t, p.request(v1alpha1.RequestCheck, instinct0).heal().Faults[0].Message, "word 7 is wrong")
	p.checkErr = nil
	requireOutcome(t, p.request(v1alpha1.RequestRepair, instinct0).settle(), v1alpha1.OutcomeRepaired)

	require.Contains(t, p.request(v1alpha1.RequestCheck, "0000:ff:00.0").settle().Warnings[0], "0000:ff:00.0")
}

func TestAQuarantinedGPUIsRepairedOnlyOnRequest(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	p.in.Spec.Quarantined = []string{instinct0}
	requireRepair(t, p.fail(instinct0, needsReset).heal(), v1alpha1.RepairStopped, "quarantined")
	repaired := p.request(v1alpha1.RequestRepair, instinct0).settle()
	require.Nil(t, repaired.Repairs[0].Current)
	require.Equal(t, 1, healthy(repaired))
}

func TestTheAdminsTestHasTheLastWord(t *testing.T) {
	for outcome, phase := range map[v1alpha1.TestOutcome]v1alpha1.RepairPhase{
		v1alpha1.TestPassed: "", v1alpha1.TestFailed: v1alpha1.RepairStopped, v1alpha1.TestNotStarted: v1alpha1.RepairWaiting,
	} {
		t.Run(string(outcome), func(t *testing.T) {
			p := newPatient(t, v1alpha1.Repair{}, halves)
			p.in.Spec.Policies[0].Health = &v1alpha1.Health{Test: &v1alpha1.HealthTest{Image: "diag"}}
			testing := p.fail(instinct0, needsReset).heal()
			attempt := requireRepair(t, testing, v1alpha1.RepairTesting, "").Attempt
			require.Len(t, offered(testing)[v1alpha1.TestResource(instinct0)], 2)
			require.Len(t, offered(testing)["x"], 2)

			p.in.Spec.TestResults = []v1alpha1.TestResult{{Attempt: attempt, Outcome: outcome, Message: "said the pod"}}
			after := p.heal()
			require.NotContains(t, offered(after), v1alpha1.TestResource(instinct0))
			if phase == "" {
				requireOutcome(t, after, v1alpha1.OutcomeRepaired)
				require.Equal(t, 4, healthy(after))
			} else {
				requireRepair(t, after, phase, "")
				require.Equal(t, 2, healthy(after))
			}
		})
	}
}

func TestWhatIsDegradedOrOutsideThePoolsIsOnlyReported(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	p.want(policy("p", onInstinct0("x", ""))).finish()
	p.in.State.Devices = nil // The second GPU has never been in a pool.
	hot := device.Fault{Code: "Hot", Detail: "it is hot", Recovery: v1alpha1.RecoveryNone, Degraded: true}
	now := p.fail(instinct0, hot).fail(instinct1, needsReset).heal()
	require.Equal(t, "it is hot", now.Pools[0].Units[0].Degraded)
	require.Equal(t, 1, healthy(now))
	require.Len(t, now.Faults, 2)
	for _, fault := range now.Faults {
		require.False(t, fault.CostsUnits(), fault)
	}
	require.Empty(t, now.Repairs)
}

func TestANewDriverIsCheckedBeforeItServes(t *testing.T) {
	for name, test := range map[string]struct {
		checkErr error
		healthy  int
	}{
		"it works":               {nil, 2},
		"it fails":               {errors.New("word 7 is wrong"), 0},
		"the check cannot start": {device.ErrCannotStart, 2},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPatient(t, v1alpha1.Repair{}, "")
			p.checkErr = test.checkErr
			p.installDriver("7.0")
			after := p.heal()
			require.ElementsMatch(t, []string{checkFirst, "check " + instinct1}, p.done, "no GPU is reset for a driver's fault")
			require.Equal(t, test.healthy, healthy(after))
			if test.healthy > 0 {
				require.Nil(t, after.Change)
				require.Equal(t, test.checkErr != nil, len(after.Warnings) > 0)
				return
			}
			requirePhase(t, after, v1alpha1.ChangeFailed)
			requireProblem(t, after, v1alpha1.ReasonDriverFailed, "word 7 is wrong")

			p.checkErr = nil
			p.installDriver("6.4")
			requireOutcome(t, p.heal(), v1alpha1.OutcomeRepaired)
			require.Equal(t, 2, healthy(p.heal()))
		})
	}
}

func TestNothingMoreStartsOrCountsOnAGPUWhoseStepIsRunning(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	checking := p.request(v1alpha1.RequestCheck, instinct0).plan()
	p.remember(checking)
	p.in.Running = checking.Batches[0]
	require.Empty(t, p.plan().Batches)
	p.in.Running = nil
	p.settle()

	t.Log("a GPU that seems lost while Riser unbinds it needs no repair")
	unbinding := p.grant(p.want(policy("p", gpus("x", "mode: VFIO"))).settle()).plan()
	p.remember(unbinding)
	p.in.Running = unbinding.Batches[0]
	require.Nil(t, p.fail(instinct0, needsReboot).plan().Repairs[0].Current)
}
