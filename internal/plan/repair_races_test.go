package plan_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan"
)

// These tests have something else happen in the middle of a repair or a check.

func TestAProcessThatOpensAGPUDoesNotCancelItsDriversCheck(t *testing.T) {
	for name, stays := range map[string]bool{"it ends": false, "it stays": true} {
		t.Run(name, func(t *testing.T) {
			p := newPatient(t, v1alpha1.Repair{}, "")
			p.installDriver("7.0").openOnHost(instinct0)
			waiting := p.settle()
			require.Equal(t, 1, healthy(waiting))
			requirePhase(t, waiting, v1alpha1.ChangeApplying)
			require.NotContains(t, p.done, checkFirst)

			if stays {
				after := p.later(time.Minute).settle()
				require.Contains(t, requireOutcome(t, after, v1alpha1.OutcomeUnchecked).Message, "process 7")
				require.Equal(t, 2, healthy(after))
			} else {
				p.release(instinct0)
				requireOutcome(t, p.settle(), v1alpha1.OutcomePassed)
			}
		})
	}
}

func TestAGPUThatCannotBeReadUnderANewDriverStopsTheRollout(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	p.installDriver("7.0").plan()
	p.in.Inventory.Devices[slices.IndexFunc(p.in.Inventory.Devices, isAt(instinct0))].ReadError = "a read does not return"
	p.remember(plan.Make(p.in))
	requireProblem(t, plan.Make(p.in), v1alpha1.ReasonDriverFailed, "a read does not return")
}

func TestNoGPUIsOfferedToItsTestWhileAResetTakesItIn(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	p.group, p.in.Spec.Policies[0].Health = true, &v1alpha1.Health{Test: &v1alpha1.HealthTest{Image: "diag"}}
	p.grant(p.fail(instinct0, needsReset).heal())
	require.Contains(t, offered(p.heal()), v1alpha1.TestResource(instinct0))

	p.in.Spec.AllowedRepairs = []string{p.fail(instinct1, needsReset).settle().Repairs[1].Current.Attempt}
	resetting := p.plan()
	require.Equal(t, device.ActionReset, resetting.Batches[0][0].Action)
	require.Empty(t, offered(resetting))
	require.Contains(t, offered(p.heal()), v1alpha1.TestResource(instinct0))
}

func TestACheckThatWaitsKeepsNoSlotFromOthers(t *testing.T) {
	afterReset := func(t *testing.T) *patient {
		p := newPatient(t, v1alpha1.Repair{}, "")
		p.group = true
		p.grant(p.fail(instinct0, needsReset).heal())
		p.step()
		require.Equal(t, []string{resetFirst}, p.done)
		return p
	}
	t.Run("a process has the GPU open", func(t *testing.T) {
		waiting := afterReset(t).openOnHost(instinct0).plan()
		requireRepair(t, waiting, v1alpha1.RepairWaiting, "process 7")
		require.Nil(t, waiting.Change)
	})
	t.Run("the driver is down, and its replacement needs the slot", func(t *testing.T) {
		p := afterReset(t)
		p.driverDown = true
		requirePhase(t, p.step(), v1alpha1.ChangeApplying)
		next, digest := p.withDriver("7.0")
		p.want(next).in.Spec.Drivers = []v1alpha1.DriverInstallation{{Vendor: v1alpha1.VendorAMD, Prepared: digest}}
		require.Equal(t, v1alpha1.ChangeForDriver, p.step().Change.Reason)
	})
}

func TestACheckThatLosesItsDriverCondemnsNothing(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	p.allow(instinct0).step()
	p.checkErr = errors.New("it is not on amdgpu")
	p.step()
	p.driverDown, p.checkErr = true, nil
	requireRepair(t, p.step(), v1alpha1.RepairWaiting, "driver")
	p.driverDown = false
	requireOutcome(t, p.later(time.Minute).heal(), v1alpha1.OutcomeRepaired)
}

func TestACountThatOneScanMissesIsStillExcused(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	counted := device.Fault{Code: device.FaultRAS, Count: 1, Recovery: v1alpha1.RecoveryReset}
	p.in.Spec.AllowedRepairs = []string{p.fail(instinct0, counted).settle().Repairs[0].Current.Attempt}
	p.step()
	p.step()
	p.later(time.Second).fail(instinct0, counted).in.Attempts = map[string]plan.Attempt{}
	requireOutcome(t, p.heal(), v1alpha1.OutcomeRepaired)
	require.Equal(t, 2, healthy(p.heal()))
}

func TestARenamedPolicyGoesOnWithItsRepairs(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	p.hold(instinct0, "x", "job")
	p.fail(instinct0, needsReset).heal()
	requireRepair(t, p.want(policy("q", gpus("x", ""))).settle(), v1alpha1.RepairWaiting, "default/job")
}

func TestAGPUThatIsOffTheBusNeedsItsCheckUnderARenamedPolicy(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	p.without(instinct0)
	requireRepair(t, p.without(instinct0), v1alpha1.RepairStopped, "reboot")
	p.want(policy("q", gpus("x", "")))
	require.Equal(t, []string{"q"}, p.without(instinct0).Repairs[0].Policies)
	requireOutcome(t, p.heal(), v1alpha1.OutcomeRepaired)
	require.Equal(t, []string{checkFirst}, p.done)
}

func TestAGPUThatIsOffTheBusPassesNoCheck(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	p.allow(instinct0).step()
	p.step()
	require.NotNil(t, p.without(instinct0).Repairs[0].Current)
}

func TestARequestReachesARebootThatIsNoLongerAllowed(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{UpTo: v1alpha1.RecoveryReboot}, "")
	p.grant(p.fail(instinct0, needsReboot).heal())
	p.heal()
	p.in.Spec.Policies[0].Repair = nil
	requireRepair(t, p.heal(), v1alpha1.RepairStopped, "reboot")
	requireOutcome(t, p.request(v1alpha1.RequestRepair, instinct0).heal(), v1alpha1.OutcomeRepaired)
}

func TestARequestedResetThatCannotStartSaysWhy(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{UpTo: v1alpha1.RecoveryNone}, "")
	p.resetErr = errors.Join(device.ErrCannotStart, errors.New("a program is missing"))
	p.fail(instinct0, needsReset).heal()
	requireRepair(t, p.request(v1alpha1.RequestRepair, instinct0).heal(), v1alpha1.RepairStopped, "a program is missing")
}

func TestARequestForAGPUThatHasLeftItsPoolIsAnswered(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	p.want(policy("p", onInstinct0("x", ""))).finish()
	answered := p.request(v1alpha1.RequestCheck, instinct1).settle()
	require.Contains(t, requireOutcome(t, answered, v1alpha1.OutcomeUnchecked).Message, "no pool")
	require.Empty(t, answered.Warnings)
}

func TestARequestedCheckTakesNothingOutWhileTheKubeletDoesNotAnswer(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	p.in.Usage.Unknown = "no answer"
	waiting := p.request(v1alpha1.RequestCheck, instinct0).settle()
	requireRepair(t, waiting, v1alpha1.RepairWaiting, "kubelet")
	require.Equal(t, 2, healthy(waiting))
}

func TestAResetThatStalledOnceLeavesTheRebootItsEvictions(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{UpTo: v1alpha1.RecoveryReboot, Drain: v1alpha1.DrainEvict}, "")
	p.stubborn, p.resetErr = true, device.ErrCannotStart
	p.hold(instinct1, "x", "neighbour")
	p.fail(instinct0, needsReset).heal()
	p.resetErr = nil
	asking := p.later(time.Minute).heal()
	requirePhase(t, asking, v1alpha1.ChangeWaiting)
	require.Equal(t, v1alpha1.DrainEvict, asking.Change.Drain)
}

func TestAGPUThatARebootMovesIsNotTakenForLost(t *testing.T) {
	const formerAddress = "0000:fe:00.0"
	p := newPatient(t, v1alpha1.Repair{}, "")
	p.fail(instinct0, needsReboot).heal()
	delete(p.faults, instinct0)
	records := p.in.State.Devices
	records[formerAddress], records[instinct0] = records[instinct0], plan.DeviceRecord{}
	require.NoError(t, p.Reboot())
	p.driverDown = true
	p.settle()
	p.settle()
	p.driverDown = false
	require.Equal(t, v1alpha1.RecoveryReboot, requireOutcome(t, p.heal(), v1alpha1.OutcomeRepaired).Remedy)
}
