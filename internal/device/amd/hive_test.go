package amd_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/amd"
	"riser.io/riser/internal/lab/simhost"
)

// refuse makes a GPU fail one kind of write, until remove is called.
func (b *bench) refuse(op simhost.Op, address string) (remove func()) {
	return b.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == op && w.Device == address {
			return syscall.EIO
		}
		return apply()
	})
}

func TestARevertedMemoryModeDoesNotComeWithTheNextReload(t *testing.T) {
	b := start(t, mi300x(2))
	found := b.snapshot()
	remove := b.refuse(simhost.OpUnbind, gpu0)
	require.Error(t, b.set(gpu0, amd.SettingMemory, "NPS4"))
	remove()
	b.restart()
	require.EqualValues(t, "memoryPartition", b.survey().GPUs[gpu1].Pending)

	require.NoError(t, b.set(gpu1, amd.SettingMemory, "NPS1"))
	require.Empty(t, b.survey().GPUs[gpu1].Pending)
	require.Empty(t, found.Diff(b.snapshot()))
	require.NoError(t, errors.Join(b.UnloadAMDGPU(), b.LoadAMDGPU("6.12.12")))
	require.Equal(t, "SPX/NPS1", b.Partition(gpu0))
}

func TestAMemoryModeIsRefusedWhileAGPUThatMayBeInTheHiveIsOffTheDriver(t *testing.T) {
	for _, driver := range []string{"vfio-pci", ""} {
		t.Run("driver "+driver, func(t *testing.T) {
			b := start(t, simhost.AMDServer(append(simhost.MI300X(2), simhost.MI210(3)[2])...))
			require.NoError(t, errors.Join(b.Rebind(gpu1, driver), b.Rebind(gpu2, driver)))
			b.survey()
			divide := func(modes string) string {
				return summary(amd.Vendor{}.Divide(b.gpus, map[string][]device.DivisionRequest{gpu0: {ask(0, modes)}}, asBooted)[gpu0])
			}
			require.Contains(t, divide("CPX/NPS4"), gpu1+" may be in its XGMI hive")
			require.Equal(t, "CPX/NPS1 by 0", divide("CPX/NPS1"))
			require.ErrorContains(t, b.set(gpu0, amd.SettingMemory, "NPS4"), gpu1+" may be in its XGMI hive")
			require.Empty(t, b.Writes())

			require.NoError(t, b.Rebind(gpu1, "amdgpu"))
			b.survey()
			require.Equal(t, "CPX/NPS4 by 0", divide("CPX/NPS4"), "a GPU of another model is in no hive of this one's")
			require.NoError(t, b.set(gpu0, amd.SettingMemory, "NPS4"))
		})
	}
}

func TestNoGPUIsServedThatALateBindWouldReset(t *testing.T) {
	t.Parallel()
	gpus := simhost.MI300X(3)
	gpus[2].AMDGPU.Hive++
	b := start(t, simhost.AMDServer(gpus...))
	b.survey()
	remove := b.refuse(simhost.OpBind, gpu1)
	require.Error(t, b.set(gpu0, amd.SettingMemory, "NPS4"))

	found := b.survey()
	require.NotContains(t, found.GPUs, gpu0)
	require.Contains(t, found.GPUs, gpu2)
	require.Empty(t, found.Faults)
	require.Contains(t, found.Driver.Message, gpu0+": not served until the rest of its XGMI hive is bound")
	remove()
	b.surveyUntil(3)
}

func TestAPartitionKeepsItsIDWhenTheGPUsAreProbedInAnotherOrder(t *testing.T) {
	b := start(t, mi300x(2))
	found := b.snapshot()
	ids := func(mode string) map[string][]string {
		b.partitionAll(mode)
		ids := map[string][]string{}
		for address, gpu := range b.survey().GPUs {
			for _, slice := range gpu.Slices {
				ids[address] = append(ids[address], slice.ID)
			}
		}
		return ids
	}
	before := ids("DPX")
	require.Equal(t, map[string][]string{gpu0: b.Parts(gpu0), gpu1: b.Parts(gpu1)}, before, "the first IDs are those of AMD's plugin")

	require.NoError(t, errors.Join(b.Reboot(), b.Rebind(gpu0, ""), b.Rebind(gpu1, ""), b.Rebind(gpu1, "amdgpu"), b.Rebind(gpu0, "amdgpu")))
	b.restart()
	b.survey()
	require.Equal(t, before, ids("DPX"))
	require.NotEqual(t, before[gpu0], b.Parts(gpu0))

	distinct := map[string]bool{}
	for _, ofGPU := range ids("CPX") {
		for _, id := range ofGPU {
			distinct[id] = true
		}
	}
	require.Len(t, distinct, 16)

	b.goal.Use = device.UseClean
	ids("SPX")
	require.Empty(t, found.Diff(b.snapshot()))
}
