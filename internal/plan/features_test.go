package plan_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

const gdrdrv, lastGDSNode, channel0 = "/dev/gdrdrv", "/dev/nvidia-fs15", "/dev/nvidia-caps-imex-channels/channel0"

// withModules returns a node whose own driver has some of the GPUDirect modules installed.
func withModules(t *testing.T, gpus int, modules ...string) *node {
	hardware := simhost.H100(gpus)
	hardware.NVIDIA.Modules = modules
	return start(t, hardware)
}

func direct(pools ...string) v1alpha1.AssignedPolicy {
	p := policy("p", pools...)
	p.Drivers = &v1alpha1.Drivers{NVIDIA: &v1alpha1.NVIDIADriver{Source: v1alpha1.SourceExisting, GDS: true, GDRCopy: true}}
	return p
}

// filesOf returns the device files and the mounts that are the first unit's own, in a pool.
func filesOf(p *plan.Plan, name string) (files []string) {
	edits := p.Pools[slices.IndexFunc(p.Pools, func(pool plan.Pool) bool { return pool.ResourceName == "example.com/"+name })].Units[0].Access.Edits
	for _, node := range edits.DeviceNodes {
		files = append(files, node.Path)
	}
	for _, mount := range edits.Mounts {
		files = append(files, mount.ContainerPath)
	}
	return files
}

// requireNode checks that a device file has the major of a character driver, and the link that systemd needs.
func (n *node) requireNode(file, charDriver string) {
	number, err := n.machine.DeviceNumber(file)
	require.NoError(n.t, err)
	require.Equal(n.t, host.DeviceNumber{Major: n.Major(charDriver)}, number)
	target, err := n.machine.Readlink("/dev/char/" + number.String())
	require.NoError(n.t, err)
	require.Equal(n.t, file, target)
}

func TestTheHostsGPUDirectModulesAreLoadedGivenToPodsAndUnloaded(t *testing.T) {
	n := withModules(t, 1, simhost.ModuleGDS, simhost.ModuleGDRCopy)
	for _, file := range []string{"/run/udev/data/b259:0", "/etc/cufile.json"} {
		require.NoError(t, n.Files().WriteFile(file, []byte("{}"), 0o644))
	}
	found, plain := n.snapshot(), policy("p", gpus("x", ""))
	p := n.want(plain).settle()
	require.NotContains(t, filesOf(p, "x"), gdrdrv)
	require.True(t, n.previewOf(p, direct(gpus("x", ""))).Partial)

	p = n.want(direct(gpus("x", ""))).settle()
	requireAtRest(t, p, 1)
	require.Subset(t, filesOf(p, "x"), []string{gdrdrv, lastGDSNode, "/run/udev/data", "/etc/cufile.json"})
	n.requireNode(gdrdrv, "gdrdrv")
	require.NotNil(t, n.previewOf(p, plain).Change)

	id := offered(p)["x"][0]
	n.holdAs(id, "x", "job")
	p = n.want(plain).settle()
	requirePhase(t, p, v1alpha1.ChangeWaiting)
	require.Contains(t, filesOf(n.settle(), "x"), gdrdrv)
	n.grant(p).settle()
	require.NotContains(t, filesOf(n.settle(), "x"), gdrdrv)
	require.NotZero(t, n.Major("gdrdrv"), "the job may yet open its file")

	n.release(id)
	n.settle()
	n.settle() // The vendor tidies up in the first scan after the last holder has been forgotten.
	require.Zero(t, n.Major("gdrdrv"))

	n.want(direct(gpus("x", ""))).settle()
	require.Empty(t, n.want().finish().Policies)
	n.settle()
	require.Empty(t, found.Diff(n.snapshot()))
}

func TestAMissingModuleIsReportedAndTakesNoGPUAway(t *testing.T) {
	n := withModules(t, 1, simhost.ModuleGDRCopy)
	asking := direct(gpus("x", ""))
	p := n.want(asking).settle()
	require.Len(t, p.Problems, 1)
	requireProblem(t, p, v1alpha1.ReasonDeviceNodeMissing, "without gds", "nvidia_fs", "package nvidia-fs")
	require.Contains(t, filesOf(p, "x"), gdrdrv)

	asking.Drivers.NVIDIA.GDS = false
	requireAtRest(t, n.want(asking).settle(), 1)
}

func TestModulesThatSomeoneElseLoadedStayAndDoNotHinderVFIO(t *testing.T) {
	n := withModules(t, 2)
	require.NoError(t, n.LoadGPUDirect(simhost.ModuleGDS))
	require.NoError(t, n.LoadGPUDirect(simhost.ModuleGDRCopy))
	found := n.snapshot()
	requireAtRest(t, n.want(direct(gpus("x", ""))).settle(), 2)
	requireAtRest(t, n.want(direct(onGPU(hopper0, "vm", "mode: VFIO"), gpus("x", ""))).finish(), 1)
	require.Equal(t, "vfio-pci", n.state(hopper0).Driver)
	require.Empty(t, n.want().finish().Policies)
	n.settle()
	require.Empty(t, found.Diff(n.snapshot()))
}

func TestOnlyAPoolThatAsksGetsTheIMEXChannelWithItsPresentMajor(t *testing.T) {
	const channels = "nvidia-caps-imex-channels"
	n := withModules(t, 2)
	found := n.snapshot()
	p := n.want(policy("p", onGPU(hopper0, "x", "imexChannel: true, mig: {profile: 7g.80gb}"), gpus("plain", ""))).settle()
	requireAtRest(t, p, 1)
	require.Contains(t, filesOf(p, "x"), channel0)
	require.NotContains(t, filesOf(p, "plain"), channel0)
	n.requireNode(channel0, channels)

	// The next boot gives another major, and a script makes the file with the old one.
	old := n.Major(channels)
	require.NoError(t, n.scanner.Close())
	require.NoError(t, n.Reboot())
	require.NoError(t, n.MakeDevice(channel0, host.DeviceNumber{Major: old}))
	n.scanner = newNode(t, n.Host, n.machine).scanner
	require.Contains(t, filesOf(n.settle(), "x"), channel0)
	require.NotEqual(t, old, n.Major(channels))
	n.requireNode(channel0, channels)

	require.Empty(t, n.want().finish().Policies)
	n.settle()
	require.Empty(t, found.Diff(n.snapshot()))
}

func TestAnIMEXChannelThatCannotBeHadIsReported(t *testing.T) {
	t.Parallel()
	asking := policy("p", gpus("x", "imexChannel: true"))
	t.Run("by a driver without channels", func(t *testing.T) {
		hardware := simhost.H100(1)
		hardware.NVIDIA.NoIMEX = true
		p := start(t, hardware).want(asking).settle()
		requireProblem(t, p, v1alpha1.ReasonDeviceNodeMissing, "no IMEX channels")
		require.Len(t, offered(p)["x"], 1)
	})
	t.Run("by AMD's GPUs", func(t *testing.T) {
		requireProblem(t, instincts(t).want(asking).settle(), v1alpha1.ReasonUnsupportedDevice, "Remove imexChannel")
	})
}

func TestGPUsWaitForTheModulesOfTheDriversPodUnlessThoseFail(t *testing.T) {
	t.Parallel()
	wanted, _ := withNVIDIA("595.91.07", v1alpha1.ModuleDatacenter, gpus("x", ""))
	wanted.Drivers.NVIDIA.GDRCopy = true
	digest, _ := wanted.Drivers.Config(v1alpha1.VendorNVIDIA)
	compiling := func(t *testing.T) *node {
		hardware := simhost.H100(1)
		hardware.NVIDIA = nil
		n := start(t, hardware)
		p := n.want(wanted).loadNVIDIA(digest, simhost.NVIDIADriver{Version: "595.91.07"})
		requireProblem(t, p, v1alpha1.ReasonDriverPending, "gdrdrv")
		require.Empty(t, offered(p), "a pod that started now would never get the module's file")
		return n
	}
	t.Run("loaded", func(t *testing.T) {
		n := compiling(t)
		require.NoError(t, n.LoadGPUDirect(simhost.ModuleGDRCopy))
		p := n.settle()
		requireAtRest(t, p, 1)
		require.Contains(t, filesOf(p, "x"), gdrdrv)
	})
	t.Run("failed", func(t *testing.T) {
		n := compiling(t)
		installation := v1alpha1.DriverInstallation{Prepared: digest, Installed: digest, Ready: true}
		for _, installation.Failed = range []bool{true, false} { // The kubelet starts a failed container again.
			require.Len(t, offered(n.nvidiaOperator(installation))["x"], 1)
		}
	})
}
