package nvidia_test

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/agent/holders"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/device/nvidia"
	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/simhost"
)

var quarter = simhost.CUDALimits{MemoryMiB: 20389, ThreadPercent: 25}

// share shares the first GPU among four, and returns what a container then gets.
func (r *rig) share() device.Access {
	r.t.Helper()
	r.ready()
	require.NoError(r.t, r.apply(nvidia.ActionSetComputeMode, "MPS/4"))
	return r.ready().GPUs[gpu0].SharedAccess
}

// startClient starts a container as a runtime does, and CUDA in it.
func (r *rig) startClient(access device.Access) (simhost.MPSClient, error) {
	return r.startClientAs(0, access)
}

func (r *rig) startClientAs(uid int, access device.Access) (simhost.MPSClient, error) {
	env, mounts := map[string]string{}, map[string]string{}
	for _, variable := range access.Edits.Env {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	for _, mount := range access.Edits.Mounts {
		if mounts[mount.ContainerPath] = mount.HostPath; !r.Files().Exists(mount.HostPath) {
			return simhost.MPSClient{}, syscall.ENOENT
		}
	}
	p, err := r.Spawn("app", "")
	require.NoError(r.t, errors.Join(err, p.Open("/dev/nvidia0")))
	p.UID = uid
	if err := p.StartCUDA(env, mounts); err != nil {
		return simhost.MPSClient{}, errors.Join(err, p.Exit())
	}
	clients := r.MPSClients()
	return clients[len(clients)-1], nil
}

func (r *rig) awaitDaemon() device.Access {
	r.t.Helper()
	return r.await(func(found device.Observation) bool { return found.Driver.Ready && len(found.Faults[gpu0]) == 0 }).GPUs[gpu0].SharedAccess
}

func TestMPSRunsFromEachLayoutOfTheDriverAndLeavesNothing(t *testing.T) {
	for name, layout := range map[string]simhost.NVIDIALayout{
		"Ubuntu": simhost.LayoutUbuntu, "container": simhost.LayoutContainer, "GKE": simhost.LayoutGKE, "Talos": simhost.LayoutTalos,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, layout)
			if layout == simhost.LayoutGKE {
				r.goal.HostPaths.DriverInstallDir = "/home/kubernetes/bin/nvidia"
			}
			r.ready()
			require.Empty(t, r.recorded(simhost.OpSandboxRun), "a GPU that is not shared needs no daemon")
			before, err := r.Snapshot()
			require.NoError(t, err)

			client, err := r.startClient(r.share())
			require.NoError(t, err)
			require.Equal(t, quarter, client.CUDALimits)
			require.Equal(t, "MPS/4", r.ready().GPUs[gpu0].Settings["computeMode"])

			require.NoError(t, client.Exit())
			require.NoError(t, r.apply(nvidia.ActionSetComputeMode, "Default"))
			after, err := r.Snapshot()
			require.NoError(t, err)
			require.Empty(t, before.Diff(after))
			state, _ := r.Device(gpu0)
			require.Empty(t, state.Holders)
		})
	}
}

func TestNoProcessGetsPastADaemonThatHasDied(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	access := r.share()
	client, err := r.startClient(access)
	require.NoError(t, errors.Join(err, client.Idle()))
	tryProcess := func() {
		if limits, err := client.Fork(); err == nil && limits != quarter {
			t.Errorf("a process runs with the limits %+v", limits)
		}
	}
	r.Intercept(func(_ simhost.Write, apply func() error) error {
		defer tryProcess()
		return apply()
	})

	// No agent is there to notice.
	require.NoError(t, r.session.Close())
	_, err = r.KillMPS(gpu0, true)
	require.NoError(t, err)
	tryProcess()
	_, err = r.startClient(access)
	require.ErrorIs(t, err, syscall.ENOENT)

	r.restart()
	down := r.ready()
	require.Contains(t, faultOf(down, gpu0, nvidia.FaultMPSDown).Detail, "its MPS daemon is down")
	_, err = r.startClient(down.GPUs[gpu0].SharedAccess)
	require.ErrorIs(t, err, syscall.ENOENT)

	_, err = r.startClient(r.awaitDaemon())
	require.NoError(t, err)
	limits, err := client.Fork()
	require.NoError(t, err, "a container from before the crash reaches the new daemon")
	require.Equal(t, quarter, limits)
}

func TestADaemonThatIgnoresItsLimitsFailsTheStep(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	r.ready()
	r.Intercept(func(w simhost.Write, apply func() error) error {
		if strings.Contains(w.Value, "set_default") {
			return nil
		}
		return apply()
	})
	require.ErrorContains(t, r.apply(nvidia.ActionSetComputeMode, "MPS/4"), "was given the limits 20389M and 25%")
	pid, _ := r.MPSDaemon(gpu0)
	require.Zero(t, pid)
	require.Equal(t, "Default", r.ready().GPUs[gpu0].Settings["computeMode"])
}

func TestACheckOfASharedGPUGetsPastItsIdleServer(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	client, err := r.startClient(r.share())
	require.NoError(t, errors.Join(err, client.Exit()))
	require.NoError(t, r.check(t.Context()))
	require.Eventually(t, func() bool { return len(r.survey().Faults[gpu0]) == 0 }, time.Minute, 10*time.Millisecond)
	require.Equal(t, fakenvml.ModeExclusive, r.NVIDIA().ComputeMode(gpu0))
	_, limits := r.MPSDaemon(gpu0)
	require.Equal(t, quarter, limits)
}

func TestAnIdleServerLetsTheNextDriverContainerStart(t *testing.T) {
	const ready = "/run/nvidia/validations/.driver-ctr-ready"
	r := newRig(t, 1, simhost.LayoutContainer)
	r.goal.Driver = device.DriverInstalled
	r.write(ready, "")
	client, err := r.startClient(r.share())
	require.NoError(t, errors.Join(err, r.Files().Remove(ready)))
	require.False(t, r.survey().Driver.Ready)
	require.Len(t, r.MPSClients(), 1)

	require.NoError(t, client.Exit())
	r.survey()
	r.awaitNoChild()
	require.NoError(t, r.UnloadNVIDIA())
	require.NoError(t, r.LoadNVIDIA(simhost.NVIDIADriver{Version: version, Layout: simhost.LayoutContainer}))
	r.write(ready, "")
	client, err = r.startClient(r.awaitDaemon())
	require.NoError(t, err)
	require.Equal(t, quarter, client.CUDALimits)
}

func TestOnlyRisersOwnMPSServerGivesWayToAStep(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	client, err := r.startClient(r.share())
	require.NoError(t, errors.Join(err, client.Exit()))
	foreign, err := r.Spawn("nvidia-cuda-mps", "")
	require.NoError(t, errors.Join(err, foreign.Open("/dev/nvidia0")))

	found := holders.NewProcessFinder(r.machine, family.Vendors()).Find([]*device.Function{new(inventory.Read(r.machine, gpu0))})[gpu0]
	require.Len(t, found, 2)
	unbind := device.Step{Goal: device.Goal{Setting: device.SettingDriver}}
	for _, step := range []device.Step{unbind, {Action: device.ActionReset}, {Action: device.ActionSwitchDriver}} {
		for _, holder := range found {
			require.Equal(t, strings.Contains(holder.String(), fmt.Sprintf(" %d ", foreign.PID)), holder.Obstructs(step), holder.String())
		}
	}
}
