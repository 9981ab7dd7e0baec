package plan_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

func requireAtRest(t *testing.T, p *plan.Plan, units int) {
	t.Helper()
	require.Empty(t, slices.Concat(p.Problems, p.Pending))
	require.Empty(t, steps(p))
	require.Nil(t, p.Change)
	require.Len(t, offered(p)["x"], units)
}

func TestAHostKeepsItsOwnDriverAndServes(t *testing.T) {
	n := h100(t)
	wanted, _ := withNVIDIA("595.91.07", v1alpha1.ModuleDatacenter, onGPU(hopper0, "x", "mode: Container"))
	p := n.want(wanted).settle()
	requireAtRest(t, p, 1)
	require.Empty(t, p.State.Drivers)
	require.Equal(t, "580.65.06", n.NVIDIAVersion())
}

func TestVGPUsWaitForTheManagersVFs(t *testing.T) {
	hardware := simhost.H100(1)
	hardware.NVIDIA.VGPUManager, hardware.NVIDIA.VFsLater = true, true
	for i := range hardware.Devices {
		if gpu := &hardware.Devices[i]; gpu.NVIDIAGPU != nil {
			gpu.SRIOV = &simhost.SRIOV{TotalVFs: 6, Offset: 4, Stride: 1, ID: gpu.ID, Driver: "nvidia"}
		}
	}
	n := start(t, hardware)
	p := n.want(vgpus("type: H100-20C")).settle()
	waits := slices.Concat(p.Problems, p.Pending)
	require.NotEmpty(t, waits)
	for _, wait := range waits {
		require.Equal(t, v1alpha1.ReasonDriverPending, wait.Reason, wait.Message)
	}
	require.NoError(t, n.EnableVGPUVFs())
	requireAtRest(t, n.settle(), 4)
}

func TestAGPUIsTakenFromVFIOForAHostsDriverThatCannotLoadWithoutIt(t *testing.T) {
	hardware := simhost.H100(1)
	for _, d := range hardware.Devices {
		if d.NVIDIAGPU != nil {
			d.NVIDIAGPU.NVSwitch = false
		}
	}
	n := start(t, hardware)
	t.Cleanup(func() { require.NoError(t, n.scanner.Close()) })
	require.NoError(t, n.Rebind(hopper0, "vfio-pci"))
	require.NoError(t, n.UnloadNVIDIA())
	n.want(policy("p", onGPU(hopper0, "x", "mode: Container"))).finish()
	requireAtRest(t, n.finish(), 1)
	require.Equal(t, "nvidia", n.state(hopper0).Driver)
}
