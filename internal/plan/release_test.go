package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan"
)

func TestClearingDoesNothingForALostGPU(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "").fail(instinct0, needsReboot)
	lose := func(f *device.Function) { f.GPU = nil }
	p.faultsAt(1, instinct0, lose)
	requireRepair(t, plan.Make(p.in), v1alpha1.RepairStopped, "It needs a reboot")

	for _, cleared := range [][]string{{instinct0}, nil} {
		p.in.Spec.Cleared = cleared
		p.faultsAt(2, instinct0, lose)
		after := plan.Make(p.in)
		requireRepair(t, after, v1alpha1.RepairStopped, "It needs a reboot")
		require.Empty(t, after.Repairs[0].History)
		require.Contains(t, after.Faults[0].Message, "It needs a reboot")
		require.False(t, after.State.Faults[instinct0][0].Cleared)
	}
}

func TestClearingTakesBackARequestThatHasNotBegun(t *testing.T) {
	for name, test := range map[string]struct {
		action v1alpha1.RequestAction
		held   string
	}{
		"a check that waits for a pod":              {v1alpha1.RequestCheck, instinct0},
		"a repair that waits for a neighbour's pod": {v1alpha1.RequestRepair, instinct1},
		"a repair that waits for a slot":            {v1alpha1.RequestRepair, ""},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPatient(t, v1alpha1.Repair{}, "")
			if p.group = true; test.held != "" {
				p.hold(test.held, "x", "job")
			}
			requireRepair(t, p.request(test.action, instinct0).settle(), v1alpha1.RepairWaiting, "")
			p.in.Spec.Cleared = []string{instinct0}
			requireOutcome(t, p.settle(), v1alpha1.OutcomeCleared)

			p.in.Spec.Cleared = nil
			p.release(test.held)
			require.Equal(t, 2, healthy(p.settle()))
			require.Empty(t, p.done)
		})
	}
}

func TestClearingLeavesARequestThatHasBegun(t *testing.T) {
	for name, plansAfterReset := range map[string]int{"its reset has started": 0, "its check is yet to start": 1} {
		t.Run(name, func(t *testing.T) {
			p := newPatient(t, v1alpha1.Repair{}, "")
			p.grant(p.request(v1alpha1.RequestRepair, instinct0).settle())
			p.step()
			require.Equal(t, []string{resetFirst}, p.done)
			p.openOnHost(instinct0)
			for range plansAfterReset {
				p.step()
			}
			p.in.Spec.Cleared = []string{instinct0}
			require.NotNil(t, p.step().Repairs[0].Current)

			p.in.Spec.Cleared = nil
			p.release(instinct0)
			requireOutcome(t, p.settle(), v1alpha1.OutcomeRepaired)
		})
	}
}

func TestARequestedRepairSuggestsNoRebootForAFaultThatNoneCanEnd(t *testing.T) {
	p := newPatient(t, v1alpha1.Repair{}, "")
	p.stubborn = true
	p.fail(instinct0, device.Fault{Code: "Worn", Detail: "it is worn", Recovery: v1alpha1.RecoveryReplace}).heal()
	stopped := requireRepair(t, p.request(v1alpha1.RequestRepair, instinct0).heal(), v1alpha1.RepairStopped, "")
	require.Equal(t, []string{resetFirst}, p.done)
	require.Equal(t, "Replace the GPU, whose serial number is SN-"+instinct0+".", stopped.Message)
}
