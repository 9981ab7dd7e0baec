package nvidia_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/simhost"
)

func faulty(count int) func(device.Observation) bool {
	return func(survey device.Observation) bool { return survey.Driver.Ready && len(survey.Faults) == count }
}

func TestFaultsLastUntilTheGPURecovers(t *testing.T) {
	sick, well := simhost.H100Address(0), simhost.H100Address(1)
	for message, injure := range map[string]func(*fakenvml.Driver){
		"XID 109":                  func(d *fakenvml.Driver) { d.InjectXID(sick, 109) },
		"uncorrectable ECC errors": func(d *fakenvml.Driver) { d.InjectECC(sick, 2) },
		"it is lost":               func(d *fakenvml.Driver) { d.Lose(sick) },
	} {
		t.Run(message, func(t *testing.T) {
			r := newRig(t, 2, simhost.LayoutUbuntu)
			r.ready()
			r.NVIDIA().InjectXID(well, 31)
			injure(r.NVIDIA())
			fault := r.await(func(survey device.Observation) bool {
				return strings.Contains(fmt.Sprint(survey.Faults[sick]), message) && len(survey.Faults[sick]) == 1+strings.Count(message, "XID")
			}).Faults[sick]

			r.restart()
			require.Equal(t, map[string][]device.Fault{sick: fault}, r.ready().Faults)
			r.NVIDIA().Recover(sick)
			r.await(faulty(0))
		})
	}
}

func TestAContainedMemoryErrorIsNoFault(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	contained, other := simhost.H100Address(0), simhost.H100Address(1)
	r.ready()
	r.NVIDIA().InjectECC(contained, 1)
	r.NVIDIA().InjectXID(contained, 94)
	r.NVIDIA().InjectXID(other, 79) // XIDs arrive in order, so this one shows that the first has.
	r.await(func(survey device.Observation) bool {
		return len(survey.Faults) == 1 && strings.Contains(fmt.Sprint(survey.Faults[other]), "XID 79")
	})
	r.restart()
	require.NotContains(t, r.ready().Faults, contained)
	r.NVIDIA().InjectECC(contained, 1)
	r.await(faulty(2))
}

func TestAContainedMemoryErrorIsRememberedOverAFailedScan(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	r.ready()
	r.NVIDIA().InjectECC(gpu0, 1)
	r.NVIDIA().InjectXID(gpu0, 94)
	r.NVIDIA().InjectXID(gpu1, 79) // XIDs arrive in order, so this one shows that the first has.
	require.Eventually(t, func() bool {
		return len(r.session.Observe(t.Context(), r.functions(), r.goal, nil).Faults[gpu1]) > 0
	}, time.Minute, 10*time.Millisecond)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	r.session.EnsureHost(cancelled, r.functions(), r.goal)
	require.NotContains(t, r.ready().Faults, gpu0)
}

func TestAnXIDThatNobodyHeardIsFoundLater(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	r.NVIDIA().InjectXID(simhost.H100Address(0), 119)
	require.Contains(t, fmt.Sprint(r.ready().Faults[simhost.H100Address(0)]), "recovery action Reset")
}

func TestAnXIDThatAsksForNothingLastsUntilTheDriverIsReloaded(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutContainer)
	r.goal.Health.IgnoredXIDs = []int32{}
	r.ready()
	r.NVIDIA().InjectXID(simhost.H100Address(0), 31)
	r.await(faulty(1))
	r.restart()
	require.Len(t, r.ready().Faults, 1)

	r.goal.Driver = device.DriverRemoving
	require.Len(t, r.survey().Faults, 1)
	r.awaitNoChild()
	require.NoError(t, r.UnloadNVIDIA())
	require.Empty(t, r.survey().Faults)
}

func TestTheNoticeOfARecoveryActionDoesNotHideItsCause(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	sick, other := simhost.H100Address(0), simhost.H100Address(1)
	r.ready()
	r.NVIDIA().InjectXID(sick, 119)
	r.NVIDIA().InjectXID(sick, 154)
	r.NVIDIA().InjectXID(other, 79)
	last := r.await(func(survey device.Observation) bool {
		return strings.Contains(fmt.Sprint(survey.Faults[other]), "XID 79")
	})
	require.Contains(t, fmt.Sprint(last.Faults[sick]), "XID 119")
}

func TestAMemoryErrorThatIsCountedBeforeItsXIDIsExcusedAtOnce(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	r.NVIDIA().InjectECC(simhost.H100Address(0), 1)
	require.Len(t, r.ready().Faults, 1)
	r.NVIDIA().InjectXID(simhost.H100Address(0), 94)
	r.await(faulty(0))
}

func TestAGPUThatFabricManagerHasNotRegisteredCostsOnlyItself(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	late := simhost.H100Address(0)
	r.NVIDIA().SetFabric(fakenvml.FabricInProgress, late)
	survey := r.ready()
	require.Len(t, survey.GPUs, 1)
	require.NotContains(t, survey.GPUs, late)
	require.Empty(t, survey.Faults)
	require.Contains(t, survey.Driver.Message, late)

	r.NVIDIA().SetFabric(fakenvml.FabricReady)
	require.Empty(t, r.await(func(survey device.Observation) bool { return len(survey.GPUs) == 2 }).Driver.Message)
}

func TestAGPUThatWasLostBeforeTheAgentStartedCostsOnlyItself(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	r.NVIDIA().Lose(simhost.H100Address(0))
	survey := r.ready()
	require.Len(t, survey.Faults, 1)
	require.NotNil(t, survey.GPUs[simhost.H100Address(1)].Access.Edits)
}

func TestAnXIDHidesNoOtherFault(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	sick := simhost.H100Address(0)
	r.ready()
	r.NVIDIA().SetFabric(fakenvml.FabricFailed, sick)
	r.NVIDIA().InjectXID(sick, 79)
	r.NVIDIA().InjectECC(sick, 2)
	faults := r.await(func(survey device.Observation) bool {
		return len(survey.Faults[sick]) == 4 && survey.Faults[sick][0].Acknowledged
	}).Faults[sick]
	require.Equal(t, []device.Fault{
		{Code: device.FaultXID, Number: 79, DriverVersion: version, Since: faults[0].Since, Acknowledged: true, Recovery: v1alpha1.RecoveryReboot},
		{Code: device.FaultECC, Count: 2, Recovery: v1alpha1.RecoveryReboot},
		{Code: device.FaultFabric, Detail: faults[2].Detail, Recovery: v1alpha1.RecoveryNone},
		{Code: device.FaultRecoveryAction, Action: "Reboot", Recovery: v1alpha1.RecoveryReboot},
	}, faults)
	require.NotZero(t, faults[0].Since)
}

func TestAnXIDOfAGPUThatWasNeverReadCostsNoOtherGPU(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	lost, other := simhost.H100Address(0), simhost.H100Address(1)
	r.NVIDIA().Lose(lost)
	r.ready()
	r.NVIDIA().InjectXID(lost, 79)
	r.NVIDIA().InjectXID(other, 48) // Only the child that has heard the first XID can hear this one.
	r.await(func(survey device.Observation) bool {
		require.True(t, survey.Driver.Ready, survey.Driver.Message)
		return strings.Contains(fmt.Sprint(survey.Faults[other]), "XID 48")
	})
}
