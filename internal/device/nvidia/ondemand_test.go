package nvidia_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/simhost"
)

const slicesRecord = "/var/lib/riser/nvidia-slices.json"

var upperHalf = []device.Place{{Profile: "3g.40gb", Start: 4, Size: 4}}

func (r *rig) slice(places []device.Place) error {
	r.ready()
	return r.session.(device.Slicer).Slice(r.t.Context(), simhost.H100UUID(0), places, places)
}

func (r *rig) requireMIG(enabled bool, instances ...fakenvml.Instance) {
	r.t.Helper()
	on, has := r.NVIDIA().MIG(gpu0)
	require.Equal(r.t, enabled, on)
	require.Equal(r.t, instances, has)
}

func TestASliceInUseStaysRisersUntilItCanBeUndone(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	require.NoError(t, r.slice(upperHalf))
	require.JSONEq(t, fmt.Sprintf(`{"version": 1, "gpus": {%q: {"bootID": %q, "mode": true, "slices": [{"profile": "3g.40gb", "start": 4, "size": 4}]}}}`,
		simhost.H100UUID(0), r.BootID()), r.read(slicesRecord), "this is a stored format")
	gpu := r.ready().GPUs[gpu0]
	require.Equal(t, "off", gpu.Settings["mig"], "the planner sees a whole GPU")
	process, err := r.Spawn("stray", "")
	require.NoError(t, err)
	require.NoError(t, process.Open(gpu.OnDemand.Made[upperHalf[0]].Files[0]))

	r.restart()
	require.ErrorContains(t, r.slice(nil), "undoing the slice 3g.40gb at 4")
	require.NoError(t, process.Exit())
	require.NoError(t, r.slice(nil))
	r.requireMIG(false)
	require.False(t, r.machine.Exists(slicesRecord))
}

func TestASliceThatSomeoneMakesAfterARebootIsNotTakenForRisers(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	require.NoError(t, r.slice(upperHalf))
	require.NoError(t, r.Reboot())
	r.restart()
	theirs := fakenvml.Instance{Profile: "3g.40gb", Start: 4}
	require.NoError(t, r.NVIDIA().Divide(gpu0, theirs))
	require.ErrorContains(t, r.slice(upperHalf), "another slice is in its way")
	require.NoError(t, r.slice(nil))
	r.requireMIG(true, theirs)
}

func TestAmperesMIGModeIsTurnedOffEvenAfterAReboot(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	r.NVIDIA().DeferMIGMode(gpu0)
	require.NoError(t, r.slice(upperHalf))
	require.NoError(t, r.Reboot())
	r.restart()
	r.requireMIG(true)
	require.True(t, r.ready().GPUs[gpu0].OnDemand.Unfinished)
	require.NoError(t, r.slice(nil))
	r.requireMIG(false)
}

func TestACheckBorrowsASliceWhereMIGIsOnWithoutAny(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	require.NoError(t, r.NVIDIA().Divide(gpu0))
	require.NoError(t, r.check(t.Context()))
	require.Len(t, r.recorded(simhost.OpNVIDIACheck), 1)
	r.requireMIG(true)
}
