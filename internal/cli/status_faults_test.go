package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

func TestStatusSaysOnceWhatToDoAboutADevice(t *testing.T) {
	const gpu, replace = "0000:43:00.0", "Replace the GPU, whose serial number is 7."
	fault := func(node string, code v1alpha1.FaultCode, cause string) nodeFault {
		return nodeFault{node, v1alpha1.DeviceFault{Device: gpu, Code: code, Recovery: v1alpha1.RecoveryReplace, Message: cause + ". " + replace}}
	}
	faults := []nodeFault{
		fault("a", device.FaultRecoveryAction, "it asks for a reset"),
		fault("a", device.FaultXID, "it reported XID 64"),
		fault("a", device.FaultECC, "it counts errors"),
		fault("b", device.FaultRecoveryAction, "it asks for a reset"),
	}
	var got []string
	for _, f := range foldFaults(faults) {
		got = append(got, f.Node+": "+f.Message)
	}
	require.Equal(t, []string{"a: it reported XID 64, and it counts errors. " + replace, "b: it asks for a reset. " + replace}, got)

	stopped := v1alpha1.CurrentRepair{Phase: v1alpha1.RepairStopped, Message: replace}
	repairs := []nodeRepair{{Node: "a", Device: gpu, CurrentRepair: stopped}, {Node: "c", Device: gpu, CurrentRepair: stopped}}
	require.Equal(t, repairs[1:], untoldRepairs(repairs, faults))

	status := fleetStatus{Faults: faults}
	require.NotContains(t, status.shorten("Degraded: On node a: "+faults[1].Message), replace)
	require.Equal(t, "Degraded: Its port has no carrier.", status.shorten("Degraded: Its port has no carrier."))
}
