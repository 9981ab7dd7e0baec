package nvidia_test

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/simhost"
)

var sandbox0 = "mps-" + strings.ReplaceAll(gpu0, ":", "-")

func (r *rig) awaitMPSDown() device.Fault {
	r.t.Helper()
	found := r.await(func(found device.Observation) bool { return faultOf(found, gpu0, nvidia.FaultMPSDown).Code != "" })
	return faultOf(found, gpu0, nvidia.FaultMPSDown)
}

// awaitKeeperReplaced kills the keeper, and waits for the next one.
func (r *rig) awaitKeeperReplaced() {
	r.t.Helper()
	killed, err := r.KillMPSKeeper(gpu0)
	require.NoError(r.t, err)
	require.True(r.t, killed)
	require.Eventually(r.t, func() bool { return r.HasMPSKeeper(gpu0) }, time.Minute, 10*time.Millisecond)
}

func TestAHungMPSDaemonIsUnhealthyAndKeepsItsClients(t *testing.T) {
	t.Parallel()
	for name, recovers := range map[string]bool{"it answers again": true, "it is replaced": false} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, simhost.LayoutUbuntu)
			client, err := r.startClient(r.share())
			require.NoError(t, err)
			hung, _ := r.MPSDaemon(gpu0)
			r.HangMPS(gpu0, true)
			r.restart() // A new agent asks at once.
			r.ready()
			require.Contains(t, r.awaitMPSDown().Detail, "does not answer")
			require.Len(t, r.MPSClients(), 1)
			require.Equal(t, fakenvml.ModeExclusive, r.NVIDIA().ComputeMode(gpu0), "a slow daemon can still serve those who wait")

			if recovers {
				r.HangMPS(gpu0, false)
			} else {
				require.NoError(t, client.Idle())
			}
			r.awaitDaemon()
			now, _ := r.MPSDaemon(gpu0)
			require.Equal(t, recovers, now == hung)
			limits, err := client.Fork()
			require.NoError(t, err)
			require.Equal(t, quarter, limits)
		})
	}
}

func TestAnMPSKeeperThatHasDiedIsReplacedUnderItsClients(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	client, err := r.startClient(r.share())
	require.NoError(t, err)
	r.awaitKeeperReplaced()
	require.Len(t, r.MPSClients(), 1)

	require.NoError(t, errors.Join(client.Idle(), r.session.Close()))
	_, err = r.KillMPS(gpu0, true)
	require.NoError(t, err)
	_, err = client.Fork()
	require.ErrorContains(t, err, "CUDA waits")
}

func TestAnMPSDaemonWhoseSocketIsRemovedLetsNoProcessPast(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	client, err := r.startClient(r.share())
	require.NoError(t, err)
	r.awaitKeeperReplaced() // So the watch has seen the socket.
	require.NoError(t, r.Files().Remove(host.SandboxTmp(sandbox0)+"/nvidia-mps/control"))
	r.await(func(found device.Observation) bool {
		return strings.Contains(faultOf(found, gpu0, nvidia.FaultMPSDown).Detail, "still has the GPU open")
	})
	require.Equal(t, fakenvml.ModeProhibited, r.NVIDIA().ComputeMode(gpu0))
	require.NoError(t, client.Idle())
	r.awaitDaemon()
}

func TestMPSServesSeveralUsersWhereTheDriverCan(t *testing.T) {
	t.Parallel()
	for release, can := range map[string]bool{version: true, "535.261.03": false} {
		t.Run(release, func(t *testing.T) {
			hardware := simhost.H100(1)
			hardware.NVIDIA = &simhost.NVIDIADriver{Version: release, Layout: simhost.LayoutUbuntu}
			r := rigOn(t, hardware, 1)
			access := r.share()
			_, err := r.startClientAs(1000, access)
			require.NoError(t, err)
			second, err := r.startClientAs(2000, access)
			if !can {
				require.ErrorContains(t, err, "another user")
				return
			}
			require.NoError(t, err)
			require.Equal(t, quarter, second.CUDALimits)
		})
	}
}

func TestAStuckMPSStartHoldsUpNoScan(t *testing.T) {
	const ready = "/run/nvidia/validations/.driver-ctr-ready"
	r := newRig(t, 1, simhost.LayoutContainer)
	r.goal.Driver = device.DriverInstalled
	r.write(ready, "")
	r.share()
	stuck, freed := make(chan struct{}), make(chan struct{})
	stick := sync.OnceFunc(func() { close(stuck); <-freed })
	r.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpSandboxRun {
			stick()
		}
		return apply()
	})
	_, err := r.KillMPS(gpu0, true)
	require.NoError(t, err)
	r.ready()
	<-stuck

	require.NoError(t, r.Files().Remove(ready))
	require.False(t, r.survey().Driver.Ready)
	r.write(ready, "")
	require.NotEmpty(t, faultOf(r.ready(), gpu0, nvidia.FaultMPSDown).Code)
	close(freed)
	client, err := r.startClient(r.awaitDaemon())
	require.NoError(t, err)
	require.Equal(t, quarter, client.CUDALimits)
}

func TestAnMPSDaemonGoesWithItsCardAndItsLastContainer(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	client, err := r.startClient(r.share())
	require.NoError(t, errors.Join(err, client.Idle(), r.Unplug(gpu0)))
	r.survey()
	require.Empty(t, r.recorded(simhost.OpSandboxRemove))
	require.NoError(t, client.Exit())
	require.Eventually(t, func() bool { return !r.Files().Exists("/run/riser/nvidia-mps-" + gpu0) }, time.Minute, 10*time.Millisecond)
	pids, err := host.SandboxProcesses(r.machine, sandbox0)
	require.NoError(t, err)
	require.Empty(t, pids)
	require.False(t, r.Files().Exists(host.SandboxShm(sandbox0)))
}

func TestOnlyWhatEndedMPSPodsHaveLeftIsCleared(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	client, err := r.startClient(r.share())
	require.NoError(t, errors.Join(err, client.Idle()))
	sharer, able := r.session.(device.Sharer)
	require.True(t, able)
	shm := host.SandboxShm(sandbox0)
	left := func(held bool) []string {
		require.NoError(t, sharer.ClearShared(gpu0, func() (bool, error) { return held, nil }))
		names, err := r.Files().ReadDir(shm)
		require.NoError(t, err)
		return names
	}
	servers := left(true)
	require.Len(t, servers, 1)
	r.write(shm+"/weights/0", "secret")
	r.write(shm+"/cuda.shm.0.ffffff.1", "")
	require.Len(t, left(false), 3, "the kubelet has forgotten a container that still runs")
	require.NoError(t, client.Exit())
	require.Len(t, left(true), 3, "a pod is between two runs of its container")
	require.Equal(t, servers, left(false))
}
