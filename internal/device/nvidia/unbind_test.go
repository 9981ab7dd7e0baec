package nvidia_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/lab/simhost"
)

// prepareUnbind does what the agent does before it unbinds the first GPU, and returns the end of that step.
func (r *rig) prepareUnbind() (resume func(), err error) {
	return r.session.Release(simhost.H100Address(0)), r.prepareReleased(0)
}

func (r *rig) prepareReleased(index int) error {
	gpu := &device.Function{Address: simhost.H100Address(index), Driver: "nvidia"}
	return r.session.(device.Preparer).Prepare(r.t.Context(), device.Step{Function: gpu, Goal: device.Goal{Setting: device.SettingDriver, Value: "vfio-pci"}})
}

func (r *rig) held(index int) bool {
	state, _ := r.Device(simhost.H100Address(index))
	return len(state.Holders) > 0
}

func TestPersistenceIsOffOnlyWhileAGPUIsAway(t *testing.T) {
	for name, layout := range map[string]simhost.NVIDIALayout{"host": simhost.LayoutUbuntu, "container": simhost.LayoutContainer} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2, layout)
			daemon, err := r.StartPersistenced(layout, "")
			require.NoError(t, err)
			defer func() { require.NoError(t, daemon.Stop()) }()
			r.ready()

			resume, err := r.prepareUnbind()
			require.NoError(t, err)
			r.survey()
			require.Equal(t, []bool{false, true}, []bool{r.held(0), r.held(1)})
			require.NoError(t, <-r.startUnbind())
			resume()
			r.restart()
			r.goal.Use = device.UseClean
			r.survey()

			require.NoError(t, r.Rebind(simhost.H100Address(0), "nvidia"))
			r.survey()
			require.True(t, r.held(0))
			require.False(t, r.Files().Exists("/run/riser"))
		})
	}
}

func TestAVGPUManagersGPUIsLockedForItsUnbind(t *testing.T) {
	hardware := simhost.H100(1)
	hardware.NVIDIA.VGPUManager = true
	r := rigOn(t, hardware, 1)
	user, err := r.Spawn("nvidia-smi", "")
	require.NoError(t, err)
	resume, err := r.prepareUnbind()
	require.NoError(t, err)
	require.ErrorIs(t, user.Open("/dev/nvidia0"), syscall.ENODEV)

	t.Log("the lock goes if the unbind does not happen, and is not given while the GPU is open")
	resume()
	r.ready()
	require.NoError(t, user.Open("/dev/nvidia0"))
	resume, err = r.prepareUnbind()
	defer resume()
	require.ErrorContains(t, err, "unbindLock")
}

func TestAnUnbindThatNVIDIADRMWouldHangIsRefused(t *testing.T) {
	for release, hangs := range map[string]bool{"570.172.08": true, "580.95.05": true, "580.105.08": false} {
		t.Run(release, func(t *testing.T) {
			hardware := simhost.H100(1)
			hardware.NVIDIA.Version = release
			r := rigOn(t, hardware, 1)
			require.NoError(t, r.LoadNVIDIADRM())
			resume, err := r.prepareUnbind()
			defer resume()
			if hangs {
				require.ErrorContains(t, err, "nvidia-drm.modeset=0")
				require.NoError(t, r.machine.UnloadModule("nvidia_drm"))
				err = r.prepareReleased(0)
			}
			require.NoError(t, err)
			require.NoError(t, <-r.startUnbind())
		})
	}
}

func TestGPUsThatReturnInAnotherOrderGetEachOthersFiles(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	first, second := simhost.H100Address(0), simhost.H100Address(1)
	r.ready()
	resume := r.session.Release(first, second)
	require.NoError(t, errors.Join(r.Rebind(first, "vfio-pci"), r.Rebind(second, "vfio-pci"), r.Rebind(second, "nvidia"), r.Rebind(first, "nvidia")))
	resume()
	gpus := r.ready().GPUs
	require.Equal(t, "/dev/nvidia1", gpus[first].Access.Edits.DeviceNodes[0].Path)
	require.Equal(t, "/dev/nvidia0", gpus[second].Access.Edits.DeviceNodes[0].Path)
}
