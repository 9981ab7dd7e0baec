package amd_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/amd"
	"riser.io/riser/internal/lab/simhost"
)

// lockingKFD starts a machine with the kernel's own amdgpu, from before KFD could lose a GPU.
func lockingKFD(t *testing.T, gpus int) *bench {
	hardware := simhost.Server(simhost.MI300X(gpus)...)
	hardware.AMDDriver.LocksKFD = true
	b := start(t, hardware)
	b.survey()
	return b
}

// move gives a GPU another driver, as the agent does.
func (b *bench) move(address, driver string) error {
	defer b.session.Release(address)()
	step := b.step(address, device.SettingDriver, driver)
	step.Function = step.Affects[slices.IndexFunc(step.Affects, func(f *device.Function) bool { return f.Address == address })]
	if err := b.session.(device.Preparer).Prepare(b.t.Context(), step); err != nil {
		return err
	}
	return b.Rebind(address, driver)
}

// compute opens /dev/kfd as a job does, and closes it again.
func (b *bench) compute() error {
	job, err := b.Spawn("train", "")
	require.NoError(b.t, err)
	return errors.Join(job.Open("/dev/kfd"), job.Exit())
}

func TestGPUsWorkAfterAMemoryModeOnADriverThatLocksKFD(t *testing.T) {
	b := lockingKFD(t, 2)
	require.NoError(t, b.set(gpu0, amd.SettingMemory, "NPS4"))
	require.NoError(t, b.compute())
}

func TestTheGPUsThatStayAreServedOnlyOnceKFDIsUnlocked(t *testing.T) {
	t.Parallel()
	b := lockingKFD(t, 2)
	require.NoError(t, b.SetComputePartition(gpu1, "DPX"))
	require.NoError(t, b.move(gpu0, "vfio-pci"))
	b.restart()
	b.surveyUntil(1)
	require.NoError(t, b.compute())
	require.Equal(t, "DPX/NPS1", b.Partition(gpu1))
}

func TestGPUsWorkWhenTheyComeBackToADriverThatLocksKFD(t *testing.T) {
	b := lockingKFD(t, 2)
	require.NoError(t, errors.Join(b.move(gpu0, "vfio-pci"), b.move(gpu1, "vfio-pci"), b.move(gpu0, "amdgpu"), b.move(gpu1, "amdgpu")))
	require.NoError(t, b.compute())
	require.Len(t, b.survey().GPUs, 2)
	require.Len(t, slices.DeleteFunc(b.Writes(), func(w simhost.Write) bool { return w.Op != simhost.OpUnload }), 1)
}

func TestALockedKFDThatRiserCannotReloadServesNothingUntilItIsUnloaded(t *testing.T) {
	hardware := mi300x(1)
	hardware.AMDDriver.LocksKFD = true
	b := start(t, hardware)
	require.NoError(t, errors.Join(b.move(gpu0, "vfio-pci"), b.move(gpu0, "amdgpu")))
	require.Empty(t, b.survey().GPUs)
	require.Contains(t, b.survey().Driver.Message, "Reboot the node")

	require.NoError(t, b.UnloadAMDGPU())
	b.survey()
	require.NoError(t, b.LoadAMDGPU("6.12.12"))
	require.Len(t, b.survey().GPUs, 1)
}
