package nvidia_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia"
	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/simhost"
)

var gpu0, gpu1 = simhost.H100Address(0), simhost.H100Address(1)

func (r *rig) reset(count int) error { return r.session.Reset(r.t.Context(), r.functions()[:count]) }

// check checks the first GPU, as a new scan finds it.
func (r *rig) check(ctx context.Context) error {
	f := r.functions()[0]
	f.SetGPU(r.ready().GPUs[f.Address])
	return r.session.Check(ctx, f)
}

func (r *rig) recorded(op simhost.Op) []simhost.Write {
	return slices.DeleteFunc(r.Writes(), func(w simhost.Write) bool { return w.Op != op })
}

func faultOf(found device.Observation, address string, code v1alpha1.FaultCode) device.Fault {
	for _, fault := range found.Faults[address] {
		if fault.Code == code {
			return fault
		}
	}
	return device.Fault{}
}

func (r *rig) awaitFault(address string, code v1alpha1.FaultCode) device.Fault {
	r.t.Helper()
	return faultOf(r.await(func(found device.Observation) bool { return faultOf(found, address, code).Code != "" }), address, code)
}

func requireFailed(t *testing.T, err error, message string) {
	t.Helper()
	require.ErrorContains(t, err, message)
	require.NotErrorIs(t, err, device.ErrCannotStart)
	require.NotErrorIs(t, err, device.ErrNeedsReboot)
}

// bridged returns a machine whose first two GPUs are joined by NVLinks.
func bridged(beforeAmpere bool) simhost.Hardware {
	hardware := simhost.H100(3)
	for _, d := range hardware.Devices {
		if gpu := d.NVIDIAGPU; gpu != nil {
			gpu.NVSwitch, gpu.BeforeAmpere, gpu.Peers = false, beforeAmpere, map[string][]string{gpu0: {gpu1}, gpu1: {gpu0}}[d.Address]
		}
	}
	return hardware
}

func TestAFaultIsFoundAndEndsOnlyWithItsCure(t *testing.T) {
	for _, tc := range []struct {
		kind     simhost.FaultKind
		code     v1alpha1.FaultCode
		recovery v1alpha1.Recovery
	}{
		{simhost.FaultXID, device.FaultXID, v1alpha1.RecoveryReset},
		{simhost.FaultECC, device.FaultECC, v1alpha1.RecoveryReset},
		{simhost.FaultRemapPending, nvidia.FaultRemapPending, v1alpha1.RecoveryReset},
		{simhost.FaultRemapFailed, nvidia.FaultRemapFailed, v1alpha1.RecoveryReplace},
		{simhost.FaultNVLink, nvidia.FaultNVLinkDown, v1alpha1.RecoveryReset},
		{simhost.FaultThrottle, nvidia.FaultSlowdown, v1alpha1.RecoveryNone},
	} {
		t.Run(string(tc.kind), func(t *testing.T) {
			r := newRig(t, 2, simhost.LayoutUbuntu)
			works := func() bool {
				r.journalled = nil
				return r.check(t.Context()) == nil && len(r.ready().Faults) == 0
			}
			require.True(t, works())
			for _, until := range []simhost.Cure{simhost.UntilReset, simhost.UntilReboot} {
				require.NoError(t, r.Break(gpu0, simhost.Fault{Kind: tc.kind, XID: 119, Until: until}))
				fault := r.awaitFault(gpu0, tc.code)
				require.Equal(t, tc.recovery, fault.Recovery)
				require.Equal(t, tc.kind == simhost.FaultThrottle, fault.Degraded)
				require.NotContains(t, r.ready().Faults, gpu1)
				require.NoError(t, r.reset(1))
				require.Equal(t, until == simhost.UntilReset, works(), until)
			}
			r.restart()
			require.NoError(t, r.Reboot())
			require.True(t, works())
		})
	}
}

func TestALostGPUNeedsARebootAndNotAReload(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	r.ready()
	require.NoError(t, r.Break(gpu0, simhost.Fault{Kind: simhost.FaultLost}))
	require.Equal(t, v1alpha1.RecoveryReboot, r.awaitFault(gpu0, device.FaultLost).Recovery)
	require.ErrorIs(t, r.reset(1), device.ErrNeedsReboot)
	r.restart()
	require.NoError(t, r.UnloadNVIDIA())
	r.survey()
	require.NotZero(t, faultOf(r.ready(), gpu0, device.FaultLost))
	r.restart()
	require.NoError(t, r.Reboot())
	r.journalled = nil
	require.Empty(t, r.ready().Faults)
}

func TestAGPUWhoseFirmwareHasStoppedNeedsOnlyAReset(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	r.ready()
	r.NVIDIA().Stall(gpu0)
	require.Equal(t, v1alpha1.RecoveryReset, r.awaitFault(gpu0, device.FaultRecoveryAction).Recovery)
	require.Contains(t, r.ready().GPUs, gpu0)
	r.restart()
	require.Equal(t, v1alpha1.RecoveryReset, faultOf(r.ready(), gpu0, device.FaultLost).Recovery)
	require.NoError(t, r.reset(1))
	require.Empty(t, r.ready().Faults)
}

func TestXIDsAreClassedByTheCatalogue(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	r.ready()
	for _, xid := range []int{8, 14, 45, 63, 69, 92, 105, 121, 139, 145} {
		r.NVIDIA().InjectXID(gpu0, xid)
	}
	for _, tc := range []struct {
		xid      int
		recovery v1alpha1.Recovery
	}{{109, v1alpha1.RecoveryReset}, {999, v1alpha1.RecoveryReset}, {151, v1alpha1.RecoveryReboot}, {54, v1alpha1.RecoveryReplace}} {
		r.NVIDIA().InjectXID(gpu1, tc.xid)
		found := r.await(func(found device.Observation) bool { return faultOf(found, gpu1, device.FaultXID).Number == tc.xid })
		require.Equal(t, tc.recovery, faultOf(found, gpu1, device.FaultXID).Recovery, tc.xid)
		require.NotContains(t, found.Faults, gpu0)
	}
}

func TestAnIgnoredXIDLeavesTheRecoveryActionOn(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	r.goal.Health.IgnoredXIDs = []int32{109}
	r.ready()
	r.NVIDIA().InjectXID(gpu0, 109)
	r.awaitFault(gpu0, device.FaultRecoveryAction)
	require.Len(t, r.ready().Faults[gpu0], 1)
}

func TestAnXIDDoesNotWaitForTheLibrary(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	r.ready()
	// The child's wait for events is under way once it has passed one on and a survey has followed.
	r.NVIDIA().InjectECC(gpu0, 1)
	r.awaitFault(gpu0, device.FaultECC)
	r.NVIDIA().SetHung(true)
	r.NVIDIA().InjectXID(gpu0, 119)
	r.awaitFault(gpu0, device.FaultXID)
	require.Equal(t, 1, r.NVIDIA().Sessions(), "the hung child has not been given up yet")
}

func TestSignsOfWearAndOfATroubledFabric(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	require.Equal(t, fakenvml.Serial(simhost.H100UUID(0)), r.ready().GPUs[gpu0].Serial)
	r.NVIDIA().InjectLinkErrors(gpu0, 3)
	r.NVIDIA().SetFabric(fakenvml.FabricLimited, gpu0)
	r.NVIDIA().SetFabric(fakenvml.FabricUnhealthy, gpu1)
	r.NVIDIA().Break(gpu1, fakenvml.Defect{Kind: fakenvml.DefectSRAM})
	require.NoError(t, r.check(t.Context()))
	found := r.ready()
	require.True(t, faultOf(found, gpu0, nvidia.FaultNVLinkErrors).Degraded)
	require.True(t, faultOf(found, gpu0, nvidia.FaultFabricHealth).Degraded)
	unhealthy := faultOf(found, gpu1, nvidia.FaultFabricHealth)
	require.Equal(t, []any{v1alpha1.RecoveryNone, false}, []any{unhealthy.Recovery, unhealthy.Degraded})
	require.Equal(t, v1alpha1.RecoveryReplace, faultOf(found, gpu1, nvidia.FaultWornOut).Recovery)
}

func TestAFailedRemapIsRememberedUnderMIG(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	require.NoError(t, r.Break(gpu0, simhost.Fault{Kind: simhost.FaultRemapFailed}))
	r.ready()
	require.NoError(t, r.apply(nvidia.ActionSetMIG, "7g.80gb"))
	require.NotZero(t, faultOf(r.ready(), gpu0, nvidia.FaultRemapFailed))
}

func TestALinkThatWasNeverUpIsMissedBesideItsLike(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	require.NoError(t, r.Break(gpu0, simhost.Fault{Kind: simhost.FaultNVLink}))
	require.Equal(t, v1alpha1.RecoveryReset, faultOf(r.ready(), gpu0, nvidia.FaultNVLinkDown).Recovery)
}

func TestALinkToAGPUUnderMIGIsNoFault(t *testing.T) {
	r := rigOn(t, bridged(false), 3)
	require.Empty(t, r.ready().GPUs[gpu0].ResetGroup)
	require.NoError(t, r.apply(nvidia.ActionSetMIG, "7g.80gb"))
	require.Empty(t, r.ready().Faults)
}

func TestOlderGPUsAreResetWithThoseLinkedToThem(t *testing.T) {
	r := rigOn(t, bridged(true), 3)
	gpus := r.ready().GPUs
	require.NotEmpty(t, gpus[gpu0].ResetGroup)
	require.Equal(t, gpus[gpu0].ResetGroup, gpus[gpu1].ResetGroup)
	require.Empty(t, gpus[simhost.H100Address(2)].ResetGroup)
	require.ErrorIs(t, r.reset(1), device.ErrNeedsReboot)
	require.NoError(t, r.reset(2))
}

func TestAResetNeedsTheGPUClosedAndRestoresPersistence(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	daemon, err := r.StartPersistenced(simhost.LayoutUbuntu, "")
	require.NoError(t, err)
	defer func() { require.NoError(t, daemon.Stop()) }()
	requirePersistent := func() {
		t.Helper()
		state, _ := r.Device(gpu0)
		require.Contains(t, state.Holders, daemon.Process)
		require.True(t, r.NVIDIA().Persistent(gpu0))
	}
	r.NVIDIA().SetPersistent(gpu0, true)
	require.NoError(t, r.NVIDIA().Divide(gpu0, fakenvml.Instance{Profile: "7g.80gb"}))
	r.ready()
	var jobs [2]*simhost.Process
	for i, file := range []string{"/dev/nvidia0", "/dev/nvidia1"} {
		jobs[i], err = r.Spawn("train", "")
		require.NoError(t, errors.Join(err, jobs[i].Open(file)))
	}
	require.ErrorIs(t, r.reset(1), device.ErrCannotStart)
	require.Equal(t, jobs[:1], r.recorded(simhost.OpNVIDIAReset)[0].Disturbed)
	requirePersistent()

	require.NoError(t, jobs[0].Exit())
	require.NoError(t, r.reset(1))
	requirePersistent()
	require.Equal(t, "off", r.ready().GPUs[gpu0].Settings["mig"])

	t.Log("an agent that is killed during the reset leaves persistence to the next")
	killed := r.session
	mend := r.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpNVIDIAReset {
			return errors.Join(killed.Close(), errors.New("the agent has gone"))
		}
		return apply()
	})
	require.Error(t, r.reset(1))
	mend()
	require.False(t, r.NVIDIA().Persistent(gpu0))
	r.restart()
	r.ready()
	requirePersistent()
}

func TestTheOtherGPUsAreServedAndWatchedDuringAReset(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	r.NVIDIA().InjectXID(gpu1, 62) // The log's earlier records are not read.
	r.NVIDIA().Recover(gpu1)
	r.ready()
	began, proceed, result := make(chan struct{}), make(chan struct{}), make(chan error)
	r.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpNVIDIAReset {
			close(began)
			<-proceed
		}
		return apply()
	})
	go func() { result <- r.reset(1) }()
	<-began
	during := r.ready()
	require.NotNil(t, during.GPUs[gpu1].Access.Edits)
	require.Empty(t, during.Faults)
	r.NVIDIA().InjectXID(gpu1, 109)
	require.Equal(t, 109, r.awaitFault(gpu1, device.FaultXID).Number)
	close(proceed)
	require.NoError(t, <-result)
	require.True(t, r.NVIDIA().Holds(gpu1), "a child watches again before the log is closed")
	require.Equal(t, 109, faultOf(r.ready(), gpu1, device.FaultXID).Number)
}

func TestAResetSaysHowFarItCame(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	r.ready()
	mend := r.Intercept(func(simhost.Write, func() error) error { return errors.New("the GPU did not come back") })
	requireFailed(t, r.reset(1), "status 255: The following GPUs could not be reset: GPU "+gpu0+": Unknown Error")
	mend()
	require.NoError(t, r.LoadNVIDIADRM())
	require.ErrorIs(t, r.reset(1), device.ErrNeedsReboot)
	require.NoError(t, r.Files().Remove("/usr/bin/nvidia-smi"))
	require.ErrorIs(t, r.reset(1), device.ErrCannotStart)
}

func TestAResetAndACheckWorkInEveryLayout(t *testing.T) {
	for name, layout := range map[string]simhost.NVIDIALayout{
		"container": simhost.LayoutContainer, "GKE": simhost.LayoutGKE, "Talos": simhost.LayoutTalos, "opt": simhost.LayoutOptBin,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, layout)
			if layout == simhost.LayoutGKE {
				r.goal.HostPaths.DriverInstallDir = "/home/kubernetes/bin/nvidia"
			}
			r.ready()
			require.NoError(t, r.reset(1))
			require.NoError(t, r.check(t.Context()))
		})
	}
}

func TestAPendingMIGModeIsPutInForceByAReset(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	r.NVIDIA().DeferMIGMode(gpu0)
	r.ready()
	for _, value := range []string{"3g.40gb,4g.40gb", "off"} {
		require.NoError(t, r.apply(nvidia.ActionSetMIG, value))
		require.Equal(t, value, r.ready().GPUs[gpu0].Settings["mig"])
	}
	require.Len(t, r.recorded(simhost.OpNVIDIAReset), 2)
}

func TestACheckComparesEveryWordOnEverySlice(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	r.NVIDIA().SetComputingUnder(version, fakenvml.ComputesWrong)
	requireFailed(t, r.check(t.Context()), "it computed 1 of 65536 words wrongly")
	r.NVIDIA().SetComputingUnder(version, fakenvml.ComputesRight)
	require.NoError(t, r.apply(nvidia.ActionSetMIG, "1g.10gb,2g.20gb,3g.40gb"))
	require.NoError(t, r.check(t.Context()))
	require.Len(t, r.recorded(simhost.OpNVIDIACheck), 1+3)
	r.NVIDIA().SetComputing(gpu0, fakenvml.ComputesWrong)
	requireFailed(t, r.check(t.Context()), "on the slice MIG-")
}

func TestACheckThatFailsIsToldFromOneThatCannotStart(t *testing.T) {
	const libraries = "/usr/lib/x86_64-linux-gnu/"
	r := newRig(t, 1, simhost.LayoutUbuntu)
	f := r.functions()[0]
	f.SetGPU(r.ready().GPUs[gpu0])
	requireCannotStart := func(message string) {
		t.Helper()
		err := r.session.Check(t.Context(), f)
		require.ErrorIs(t, err, device.ErrCannotStart)
		require.ErrorContains(t, err, message)
	}
	r.NVIDIA().SetComputing(gpu0, fakenvml.CUDAFails)
	requireFailed(t, r.session.Check(t.Context(), f), "cuInit returned CUDA_ERROR_UNKNOWN (999)")

	r.NVIDIA().SetComputing(gpu0, fakenvml.ComputingHangs)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	requireFailed(t, r.session.Check(ctx, f), "did not finish in time")
	r.NVIDIA().SetComputing(gpu0, fakenvml.ComputesRight)

	r.NVIDIA().SetFabric(fakenvml.FabricInProgress)
	requireCannotStart("Fabric Manager")
	r.NVIDIA().SetFabric(fakenvml.FabricReady)
	require.NoError(t, r.Files().Remove(libraries+"libnvidia-ptxjitcompiler.so."+version))
	requireCannotStart("lacks libnvidia-ptxjitcompiler")
	r.write(libraries+"libcuda.so."+version, "damaged")
	requireCannotStart("file too short")
	require.NoError(t, r.Files().Remove(libraries+"libcuda.so."+version))
	requireCannotStart("has no libcuda")
}

func TestAGPUThatIsNotMeantToComputeFailsNoCheck(t *testing.T) {
	for message, computing := range map[string]fakenvml.Computing{
		"compute mode is Prohibited": fakenvml.ComputingProhibited, "CUDA_ERROR_NOT_SUPPORTED (801)": fakenvml.ComputingUnsupported,
	} {
		t.Run(message, func(t *testing.T) {
			r := newRig(t, 1, simhost.LayoutUbuntu)
			r.NVIDIA().SetComputing(gpu0, computing)
			err := r.check(t.Context())
			require.ErrorIs(t, err, device.ErrCannotStart)
			require.ErrorContains(t, err, message)
		})
	}
}
