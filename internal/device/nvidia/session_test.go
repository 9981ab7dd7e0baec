package nvidia_test

import (
	"strings"
	"syscall"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
	"tags.cncf.io/container-device-interface/pkg/cdi"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia"
	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/simhost"
)

const containerReady = "/run/nvidia/validations/.driver-ctr-ready"

func TestTheHostIsWrittenToOnlyWhileServing(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	require.NoError(t, r.Files().Symlink("../nvidia0", "/dev/char/195:0"))
	found, err := r.Snapshot()
	require.NoError(t, err)
	requireAsFound := func() {
		t.Helper()
		now, err := r.Snapshot()
		require.NoError(t, err)
		require.Empty(t, found.Diff(now))
		links, _ := r.Files().ReadDir("/dev/char")
		require.Equal(t, []string{"195:0"}, links)
		require.False(t, r.Files().Exists("/dev/nvidia-uvm"))
		require.True(t, r.Files().Exists("/dev/nvidiactl"))
		r.awaitNoChild()
	}

	r.goal.Use = device.UseInspect
	gpu := r.ready().GPUs[simhost.H100Address(1)]
	require.Equal(t, simhost.H100UUID(1), gpu.ID)
	require.Equal(t, "nvswitch", gpu.Fabric)
	require.NotEmpty(t, gpu.NVIDIA.MIGProfiles)
	requireAsFound()

	r.goal.Use = device.UseServe
	r.ready()
	for _, file := range []string{"/dev/nvidia-uvm-tools", "/dev/char/195:1", "/dev/char/195:254", "/dev/char/509:0", readyFile} {
		require.True(t, r.Files().Exists(file), file)
	}

	r.restart()
	r.goal.Use = device.UseClean
	r.ready()
	requireAsFound()

	t.Log("a file that someone else has written is neither replaced nor removed")
	r.write(readyFile, "theirs")
	for _, r.goal.Use = range []device.HostUse{device.UseServe, device.UseClean} {
		r.ready()
		require.Equal(t, "theirs", r.read(readyFile))
	}
}

func TestAnImagesOwnVisibleDevicesAreVoided(t *testing.T) {
	access := newRig(t, 1, simhost.LayoutUbuntu).ready().GPUs[simhost.H100Address(0)].Access
	require.Equal(t, map[string]string{"NVIDIA_VISIBLE_DEVICES": "void"}, access.Env, "where CDI is off")
	spec := &oci.Spec{Process: &oci.Process{Env: []string{"NVIDIA_VISIBLE_DEVICES=all"}}}
	require.NoError(t, (&cdi.ContainerEdits{ContainerEdits: &specs.ContainerEdits{Env: access.Common.Env}}).Apply(spec))
	var last string
	for _, variable := range spec.Process.Env {
		if value, ok := strings.CutPrefix(variable, "NVIDIA_VISIBLE_DEVICES="); ok {
			last = value
		}
	}
	require.Equal(t, "void", last)
}

func TestTheHostIsReadiedForADriverContainer(t *testing.T) {
	r := newRig(t, 2)
	require.NoError(t, r.Rebind(simhost.H100Address(1), "vfio-pci"))
	startPod := func(version string) {
		t.Helper()
		require.NoError(t, r.LoadNVIDIA(simhost.NVIDIADriver{Version: version, Layout: simhost.LayoutContainer}))
	}
	require.Empty(t, r.survey().Driver.Obstacle)
	require.NoError(t, r.apply(device.ActionSwitchDriver, "first"))
	r.goal.Driver = device.DriverInstalled
	startPod(version)
	require.False(t, r.survey().Driver.Ready, "the pod's probe has not passed")
	r.write(containerReady, "")
	before := r.ready().GPUs[simhost.H100Address(0)].Access

	t.Log("a restarted pod has a new root, for which all is made anew")
	startPod(version)
	r.await(func(survey device.Observation) bool {
		return survey.Driver.Ready && survey.GPUs[simhost.H100Address(0)].Access.Common != before.Common
	})
	require.True(t, r.Files().Exists("/dev/char/509:0"))

	t.Log("a pod that stops while the driver is in use leaves it behind")
	user, err := r.Spawn("train", "")
	require.NoError(t, err)
	require.NoError(t, user.Open("/dev/nvidia0"))
	require.NoError(t, r.apply(device.ActionSwitchDriver, ""))
	require.ErrorIs(t, r.UnloadNVIDIA(), syscall.EBUSY)
	require.ErrorContains(t, r.apply(device.ActionSwitchDriver, "second"), "busy")
	require.NoError(t, user.Exit())
	require.NoError(t, r.apply(device.ActionSwitchDriver, "second"))
	require.Empty(t, r.NVIDIAVersion())
	for _, file := range []string{"/run/nvidia/driver/usr", "/run/nvidia/nvidia-driver.pid", containerReady, readyFile} {
		require.False(t, r.Files().Exists(file), file)
	}
	passedThrough, _ := r.Device(simhost.H100Address(1))
	require.Equal(t, "vfio-pci", passedThrough.Driver)

	t.Log("after a reboot, nouveau is in the way again")
	require.NoError(t, r.Reboot())
	r.restart()
	r.goal.Driver = device.DriverInstalling
	require.False(t, r.survey().Driver.Ready)
	startPod("595.91.07")
}

func TestAHostsOwnDriverIsNeverReplaced(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	require.True(t, r.ready().Driver.Preinstalled)
	require.ErrorContains(t, r.apply(device.ActionSwitchDriver, "digest"), "driver of its own")
	r.goal.Driver = device.DriverInstalled // The host got its own after Riser's.
	require.Contains(t, r.ready().Driver.Obstacle, "driver of its own")
	require.Equal(t, version, r.NVIDIAVersion())
}

func TestAHostsOwnModulesAreLoadedOnlyToServe(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	require.NoError(t, r.UnloadNVIDIA())
	r.goal.Use = device.UseInspect
	require.Contains(t, r.survey().Driver.Message, "not loaded")
	r.goal.Use = device.UseServe
	r.ready()
	require.Len(t, r.ready().GPUs, 1)
}

func TestMIGLayoutsAreSetAndReadBack(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	address := simhost.H100Address(0)
	require.NoError(t, r.NVIDIA().Divide(address, fakenvml.Instance{Profile: "3g.40gb", Start: 0}, fakenvml.Instance{Profile: "1g.10gb", Start: 6}))
	first := r.ready().GPUs[address].Slices[0].ID
	require.NoError(t, r.apply(nvidia.ActionSetMIG, "1g.10gb,3g.40gb"))
	require.Equal(t, first, r.ready().GPUs[address].Slices[0].ID, "slices that are as asked stay, wherever they lie")

	for value, count := range map[string]int{"1g.10gb,1g.10gb,2g.20gb,3g.40gb": 4, "3g.40gb,4g.40gb": 2, "on": 0, "off": 0} {
		require.NoError(t, r.apply(nvidia.ActionSetMIG, value))
		survey := r.ready()
		gpu := survey.GPUs[address]
		require.Empty(t, survey.Faults)
		require.Equal(t, value, gpu.Settings["mig"])
		require.Equal(t, value != "off", gpu.Divided)
		require.Len(t, gpu.Slices, count)
		for _, slice := range gpu.Slices {
			require.Len(t, slice.Files, 2)
			require.Len(t, slice.Access.Edits.DeviceNodes, 3)
			number, err := r.machine.DeviceNumber(slice.Files[0])
			require.NoError(t, err)
			require.True(t, r.Files().Exists("/dev/char/"+number.String()))
		}
	}
	require.ErrorContains(t, r.apply(nvidia.ActionSetMIG, "4g.40gb,4g.40gb"), "no room")
	require.NoError(t, r.apply(nvidia.ActionSetMIG, "off"))
	r.NVIDIA().RequireReset(address)
	require.ErrorContains(t, r.apply(nvidia.ActionSetMIG, "7g.80gb"), "Reboot the node")
}

func TestTheDriverStaysClosedWhileAReleasedGPUIsBound(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	r.ready()
	resume := r.session.Release(simhost.H100Address(0))
	require.True(t, r.ready().Stale)
	require.Len(t, r.ready().GPUs, 2)
	r.awaitNoChild()
	require.NoError(t, r.Rebind(simhost.H100Address(0), "vfio-pci"))
	resume()
	survey := r.await(func(survey device.Observation) bool { return len(survey.GPUs) == 1 })
	require.Empty(t, survey.Faults)
}

func TestAnUnbindWaitsForTheChildUntilTheGPUIsReleased(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	r.ready()
	unbound := r.startUnbind()
	require.True(t, r.NVIDIA().Holds(simhost.H100Address(0)))
	require.Empty(t, unbound)
	defer r.session.Release(simhost.H100Address(0))()
	require.NoError(t, <-unbound)
}

func TestTheOtherGPUsAreWatchedWhileAnUnbindBlocks(t *testing.T) {
	r := newRig(t, 3, simhost.LayoutUbuntu)
	r.ready()
	user, err := r.Spawn("train", "")
	require.NoError(t, err)
	require.NoError(t, user.Open("/dev/nvidia0"))
	defer r.session.Release(simhost.H100Address(0))()
	unbound := r.startUnbind()
	require.Len(t, r.await(func(found device.Observation) bool { return !found.Stale }).GPUs, 2)

	r.NVIDIA().InjectXID(simhost.H100Address(1), 79)
	require.Equal(t, device.FaultXID, r.await(func(found device.Observation) bool {
		return len(found.Faults) == 1 && found.Faults[simhost.H100Address(1)][0].Number == 79
	}).Faults[simhost.H100Address(1)][0].Code)
	require.Empty(t, unbound)
	require.NoError(t, user.Exit())
	require.NoError(t, <-unbound)
}

func TestAChildThatHasOpenedAReleasedGPUIsEnded(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	r.ready()
	defer r.session.Release(simhost.H100Address(0))()
	gpus := r.functions()
	gpus[0].Driver = "" // The link has gone, but the driver does not refuse the GPU yet.
	r.session.EnsureHost(t.Context(), gpus, r.goal)
	require.True(t, r.session.Observe(t.Context(), gpus, r.goal, nil).Stale)
	r.awaitNoChild()
}

func TestAnotherOperatorsDriverPodIsNeitherReplacedNorHeldUp(t *testing.T) {
	r := newRig(t, 1)
	require.NoError(t, r.apply(device.ActionSwitchDriver, "unloads nouveau"))
	require.NoError(t, r.LoadNVIDIA(simhost.NVIDIADriver{Version: version, Layout: simhost.LayoutContainer}))
	r.write(containerReady, "")
	require.Contains(t, r.ready().Driver.Obstacle, "another operator's driver pod")

	require.NoError(t, r.Files().Remove(containerReady))
	require.Empty(t, r.await(func(survey device.Observation) bool { return !survey.Driver.Ready }).Driver.Obstacle)
	r.awaitNoChild()
	require.NoError(t, r.UnloadNVIDIA())
}

func TestBridgedGPUsShareAFabric(t *testing.T) {
	hardware := simhost.H100(5)
	peers := map[string][]string{}
	for _, pair := range [][2]int{{0, 1}, {1, 2}} {
		a, b := simhost.H100Address(pair[0]), simhost.H100Address(pair[1])
		peers[a], peers[b] = append(peers[a], b), append(peers[b], a)
	}
	for _, d := range hardware.Devices {
		if d.NVIDIAGPU != nil {
			d.NVIDIAGPU.NVSwitch, d.NVIDIAGPU.Peers = false, peers[d.Address]
		}
	}
	gpus, first := rigOn(t, hardware, 5).ready().GPUs, "nvlink-"+simhost.H100Address(0)
	for i, want := range []string{first, first, first, "", ""} {
		require.Equal(t, want, gpus[simhost.H100Address(i)].Fabric, i)
	}
}

func TestADriverThatNamesItsProfilesOnlyUnderMIGDividesAGPU(t *testing.T) {
	hardware, address := simhost.H100(1), simhost.H100Address(0)
	hardware.NVIDIA.Version = "535.261.03"
	r := rigOn(t, hardware, 1)
	require.Empty(t, r.ready().GPUs[address].NVIDIA.MIGProfiles)
	require.NoError(t, r.apply(nvidia.ActionSetMIG, "3g.40gb,4g.40gb"))
	require.Len(t, r.ready().GPUs[address].Slices, 2)
	require.NoError(t, r.apply(nvidia.ActionSetMIG, "off"))
	require.NotEmpty(t, r.ready().GPUs[address].NVIDIA.MIGProfiles)
}
