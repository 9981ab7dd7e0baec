package nvidia_test

import (
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia"
	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/simhost"
)

// editGPUs returns a machine with so many H100, each of them edited.
func editGPUs(count int, edit func(*simhost.Device)) simhost.Hardware {
	hardware := simhost.H100(count)
	for i := range hardware.Devices {
		if hardware.Devices[i].NVIDIAGPU != nil {
			edit(&hardware.Devices[i])
		}
	}
	return hardware
}

// mounts returns the sources of the mounts that every container gets, by their destinations.
func mounts(survey device.Observation) map[string]string {
	sources := map[string]string{}
	for _, mount := range survey.GPUs[simhost.H100Address(0)].Access.Common.Mounts {
		sources[mount.ContainerPath] = mount.HostPath
	}
	return sources
}

func TestAnEarlierImagesStatusDoesNotOutliveIt(t *testing.T) {
	const status = "/run/nvidia/validations/.driver-daemons-status"
	r := newRig(t, 1)
	r.write(status, "NotReady\n")
	require.NoError(t, r.apply(device.ActionSwitchDriver, "older"))
	require.False(t, r.Files().Exists(status))
}

// leaveDriverBehind removes Riser's driver while a daemon has it open, and returns that daemon.
func (r *rig) leaveDriverBehind() *simhost.Process {
	require.NoError(r.t, r.apply(device.ActionSwitchDriver, "digest"))
	require.NoError(r.t, r.LoadNVIDIA(simhost.NVIDIADriver{Version: version, Layout: simhost.LayoutContainer}))
	daemon, err := r.Spawn("nv-hostengine", "")
	require.NoError(r.t, err)
	require.NoError(r.t, daemon.Open("/dev/nvidia0"))
	require.NoError(r.t, r.apply(device.ActionSwitchDriver, ""))
	require.ErrorIs(r.t, r.UnloadNVIDIA(), syscall.EBUSY)
	return daemon
}

func TestWhatARemovedDriverPodLeavesBehindIsReportedAndCleared(t *testing.T) {
	r := newRig(t, 1)
	found, err := r.Snapshot()
	require.NoError(t, err)
	daemon := r.leaveDriverBehind()
	r.restart()
	driver := r.survey().Driver
	require.False(t, driver.Ready, "nothing is served from a dead container's root")
	require.Contains(t, driver.Message, "busy")

	r.goal.Use = device.UseClean
	require.NoError(t, daemon.Exit())
	r.await(func(device.Observation) bool { return r.NVIDIAVersion() == "" })
	now, err := r.Snapshot()
	require.NoError(t, err)
	delete(found, simhost.H100Address(0)) // It had nouveau.
	delete(now, simhost.H100Address(0))
	require.Empty(t, found.Diff(now))
}

func TestADriverThatAnotherOperatorHasTakenOverIsNotCleared(t *testing.T) {
	r := newRig(t, 1)
	require.NoError(t, r.leaveDriverBehind().Exit())
	require.NoError(t, r.LoadNVIDIA(simhost.NVIDIADriver{Version: "595.91.07", Layout: simhost.LayoutContainer}))
	require.Equal(t, "595.91.07", r.ready().Driver.Version)
}

func TestADaemonsSocketIsMountedOnlyWhileItExists(t *testing.T) {
	const socket = "/run/nvidia-persistenced/socket"
	r := newRig(t, 1, simhost.LayoutContainer)
	require.NotContains(t, mounts(r.ready()), socket)
	daemon, err := r.StartPersistenced(simhost.LayoutContainer, "")
	require.NoError(t, err)
	r.await(func(survey device.Observation) bool { return mounts(survey)[socket] != "" })
	require.NoError(t, daemon.Stop())
	r.await(func(survey device.Observation) bool { return mounts(survey)[socket] == "" })
}

// A spec that names a node which has gone starts no container. The nodes come and go with nvidia_drm.
func TestTheFilesAreListedAnewWhenADRMNodeComes(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutContainer)
	edits := func(survey device.Observation) *specs.ContainerEdits {
		return survey.GPUs[simhost.H100Address(0)].Access.Edits
	}
	before := edits(r.ready())
	require.Same(t, before, edits(r.ready()))
	r.write("/run/nvidia/driver/dev/dri/card1", "")
	r.await(func(survey device.Observation) bool { return edits(survey) != before })
}

func TestGKEsPodsGetItsWholeDirectory(t *testing.T) {
	const dir = "/home/kubernetes/bin/nvidia"
	r := newRig(t, 1, simhost.LayoutGKE)
	r.goal.HostPaths.DriverInstallDir = dir
	r.write(dir+"/vulkan/icd.d/nvidia_icd.json", "{}")
	survey := r.ready()
	require.Equal(t, dir, mounts(survey)["/usr/local/nvidia"])
	require.Equal(t, dir+"/vulkan/icd.d", mounts(survey)["/etc/vulkan/icd.d"])
	require.False(t, slices.ContainsFunc(survey.GPUs[simhost.H100Address(0)].Access.Common.Mounts, func(m *specs.Mount) bool {
		return !slices.Contains(m.Options, "ro")
	}))
}

func TestModesetIsLoadedIfTheHostHasIt(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	require.NoError(t, r.UnloadNVIDIA())
	attempts := 0
	mend := r.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Target != "nvidia_modeset" {
			return apply()
		}
		attempts++
		return errors.New("no such module")
	})
	r.ready()
	require.Len(t, r.ready().GPUs, 1)
	mend()
	require.Equal(t, 1, attempts)

	r.restart()
	r.ready()
	require.True(t, r.Files().Exists("/sys/module/nvidia_modeset"))
}

func TestOlderGPUsAreOfferedOnlyWhileFabricManagerRuns(t *testing.T) {
	r := rigOn(t, editGPUs(1, func(d *simhost.Device) { d.NVIDIAGPU.NVSwitch, d.NVIDIAGPU.ListsSwitch = false, true }), 1)
	require.Contains(t, r.survey().Driver.Message, "Fabric Manager")
	manager, err := r.Spawn("nv-fabricmanage", "")
	require.NoError(t, err)
	r.await(func(survey device.Observation) bool { return survey.Driver.Ready })
	require.NoError(t, manager.Exit())
	require.Contains(t, r.await(func(survey device.Observation) bool { return !survey.Driver.Ready }).Driver.Message, "Fabric Manager")
}

func TestRegisteredGPUsOutlastFabricManagerWithAWarning(t *testing.T) {
	survey := rigOn(t, editGPUs(1, func(d *simhost.Device) { d.NVIDIAGPU.ListsSwitch = true }), 1).ready()
	require.Len(t, survey.GPUs, 1)
	require.Contains(t, survey.Driver.Message, "Fabric Manager is not running")
}

func TestAGPUWithMIGOnNeedsNoFabric(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutUbuntu)
	address := simhost.H100Address(0)
	require.NoError(t, r.NVIDIA().Divide(address, fakenvml.Instance{Profile: "7g.80gb"}))
	for _, state := range []fakenvml.FabricState{fakenvml.FabricInProgress, fakenvml.FabricFailed} {
		r.NVIDIA().SetFabric(state)
		r.restart()
		survey := r.ready()
		require.Len(t, survey.GPUs[address].Slices, 1)
		require.Empty(t, survey.Faults)
	}
	require.NoError(t, r.apply(nvidia.ActionSetMIG, "off"))
	require.Contains(t, r.ready().Faults, address)
}

func TestTheSubnetManagersModuleIsLoadedOnlyForRisersPodOnNVLink5(t *testing.T) {
	for name, test := range map[string]struct {
		vpd    string
		driver device.DriverPhase
		loaded bool
	}{
		"NVLink 5":          {"SMDL=SW_MNG", device.DriverInstalling, true},
		"an ordinary NIC":   {"MCX75310AAS", device.DriverInstalling, false},
		"no pod of Riser's": {"SMDL=SW_MNG", device.DriverOwn, false},
	} {
		t.Run(name, func(t *testing.T) {
			hardware := simhost.BareH100(1)
			hardware.Devices[slices.IndexFunc(hardware.Devices, func(d simhost.Device) bool { return d.Address == simhost.H100NICAddress(0) })].VPD = test.vpd
			r := rigOn(t, hardware, 1)
			r.goal.Driver = test.driver
			r.survey()
			require.Equal(t, test.loaded, r.Files().Exists("/sys/module/ib_umad"))
		})
	}
}
