package nvidia_test

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia"
	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/simhost"
)

const readyFile = "/run/nvidia/validations/driver-ready"

func TestEachLayoutYieldsItsRootsAndHostPaths(t *testing.T) {
	const container, gke = "/run/nvidia/driver", "/home/kubernetes/bin/nvidia"
	install := func(r *rig, root, libraries string) {
		files := fakenvml.Files{Root: filepath.Join(r.Dir(), root), LibDir: libraries, BinDir: "/usr/bin", Version: version}
		require.NoError(r.t, r.NVIDIA().Install(r.t.Context(), files))
	}
	// elsewhere leaves the modules loaded, and moves the files out of every place that is searched by default.
	const elsewhere = simhost.LayoutGKE
	for name, test := range map[string]struct {
		layout  simhost.NVIDIALayout
		prepare func(*rig)

		onHost                   bool
		root, devRoot, libraries string
	}{
		"Ubuntu":           {layout: simhost.LayoutUbuntu, onHost: true, root: "/", devRoot: "/", libraries: multiarch},
		"driver container": {layout: simhost.LayoutContainer, root: container, devRoot: container, libraries: container + multiarch},
		"Talos":            {layout: simhost.LayoutTalos, onHost: true, root: "/", devRoot: "/", libraries: "/usr/local/glibc/lib"},
		"/opt/bin":         {layout: simhost.LayoutOptBin, onHost: true, root: "/", devRoot: "/", libraries: "/usr/lib64"},
		"GKE": {layout: simhost.LayoutGKE, root: gke, devRoot: "/", libraries: gke + "/lib64", prepare: func(r *rig) {
			r.goal.HostPaths.DriverInstallDir = gke
		}},
		"the host wins": {layout: simhost.LayoutUbuntu, onHost: true, root: "/", devRoot: "/", libraries: multiarch, prepare: func(r *rig) {
			install(r, container, multiarch)
		}},
		"an empty nvidia-smi is no driver": {layout: simhost.LayoutContainer, root: container, devRoot: container, libraries: container + multiarch, prepare: func(r *rig) {
			install(r, "/", multiarch)
			r.write("/usr/bin/nvidia-smi", "")
		}},
		"absolute links stay in their root": {layout: elsewhere, root: container, devRoot: "/", libraries: container + multiarch + "/nvidia/current", prepare: func(r *rig) {
			install(r, container, multiarch+"/nvidia/current")
			require.NoError(r.t, r.Files().Symlink("/etc/alternatives/ml", container+multiarch+"/libnvidia-ml.so.1"))
			require.NoError(r.t, r.Files().Symlink(multiarch+"/nvidia/current/libnvidia-ml.so.1", container+"/etc/alternatives/ml"))
		}},
		"only ld.so.cache knows": {layout: elsewhere, onHost: true, root: "/", devRoot: "/", libraries: "/opt/drivers/lib", prepare: func(r *rig) {
			install(r, "/", "/opt/drivers/lib")
			r.write("/etc/ld.so.cache", "glibc-ld.so.cache1.1\x00libnvidia-ml.so.1\x00/opt/drivers/lib/libnvidia-ml.so.1\x00")
		}},
		"another rootFS": {layout: elsewhere, onHost: true, root: "/sysroot", devRoot: "/sysroot", libraries: "/sysroot/usr/lib64", prepare: func(r *rig) {
			install(r, "/sysroot", "/usr/lib64")
			r.goal.HostPaths.RootFS = "/sysroot/"
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, test.layout)
			if test.prepare != nil {
				test.prepare(r)
			}
			survey := r.ready()
			require.Equal(t, version, survey.Driver.Version)
			require.Empty(t, survey.Faults)
			require.Empty(t, survey.Awaited)
			for _, line := range []string{fmt.Sprint("IS_HOST_DRIVER=", test.onHost), "NVIDIA_DRIVER_ROOT=" + test.root, "NVIDIA_DEV_ROOT=" + test.devRoot} {
				require.Contains(t, r.read(readyFile), line+"\n")
			}

			access := survey.GPUs[simhost.H100Address(0)].Access
			for _, node := range slices.Concat(access.Edits.DeviceNodes, access.Common.DeviceNodes) {
				require.Equal(t, path.Join(test.devRoot, node.Path), node.HostPath)
			}
			var mounted []string
			for _, mount := range access.Common.Mounts {
				require.True(t, mount.HostPath == os.DevNull || r.Files().Exists(mount.HostPath), mount.HostPath)
				mounted = append(mounted, mount.HostPath)
			}
			require.Contains(t, mounted, test.libraries+"/libcuda.so."+version)
			require.True(t, slices.ContainsFunc(access.Common.Hooks, func(hook *specs.Hook) bool { return r.Files().Exists(hook.Path) }))
		})
	}
}

func TestAProgramBehindAbsoluteLinksReachesContainers(t *testing.T) {
	const program, file = "/usr/bin/nvidia-smi", "/usr/lib/nvidia/current/nvidia-smi"
	r := newRig(t, 1, simhost.LayoutUbuntu)
	r.write(file, "a program")
	require.NoError(t, r.Files().Remove(program))
	require.NoError(t, r.Files().Symlink("/etc/alternatives/nvidia--nvidia-smi", program))
	require.NoError(t, r.Files().Symlink(file, "/etc/alternatives/nvidia--nvidia-smi"))
	require.Contains(t, mounts(r.ready()), program)
}

func TestADriverThatCannotBeUsedSaysWhy(t *testing.T) {
	r := newRig(t, 1)
	require.NoError(t, r.Files().Symlink("/libnvidia-ml.so.1", "/run/nvidia/driver/libnvidia-ml.so.1"), "a loop of links")
	driver := r.survey().Driver
	require.False(t, driver.Ready)
	for _, place := range []string{"/opt/bin", "/run/nvidia/driver", "/usr/local/glibc/lib", "libnvidia-ml.so.1"} {
		require.Contains(t, driver.Message, place)
	}
	require.Subset(t, r.survey().Awaited, []string{"/opt/bin/nvidia-smi", "/etc/ld.so.cache", "/run/nvidia/driver/usr/lib64/libnvidia-ml.so.1"})

	require.NoError(t, r.machine.UnloadModule("nouveau"))
	require.NoError(t, r.LoadNVIDIA(simhost.NVIDIADriver{Version: version}))
	r.NVIDIA().SetFabric(fakenvml.FabricInProgress)
	require.Contains(t, r.survey().Driver.Message, "Fabric Manager")
	require.False(t, r.Files().Exists(readyFile))
	r.NVIDIA().SetFabric(fakenvml.FabricReady)
	r.await(func(survey device.Observation) bool { return survey.Driver.Ready })

	t.Log("a package upgrade replaces the files under the loaded module")
	require.NoError(t, r.NVIDIA().Install(t.Context(), fakenvml.Files{Root: r.Dir(), LibDir: "/usr/lib64", BinDir: "/usr/bin", Version: "595.91.07"}))
	require.Contains(t, r.survey().Driver.Message, "does not match the loaded module")
	require.False(t, r.Files().Exists(readyFile))
}

func TestALibraryThatIsInstalledLateReachesContainers(t *testing.T) {
	const late = "/usr/lib/x86_64-linux-gnu/libnvidia-encode.so." + version
	mounted := func(survey device.Observation) bool {
		return survey.Driver.Ready && slices.ContainsFunc(survey.GPUs[simhost.H100Address(0)].Access.Common.Mounts,
			func(mount *specs.Mount) bool { return mount.HostPath == late })
	}
	r := newRig(t, 1, simhost.LayoutUbuntu)
	require.False(t, mounted(r.ready()))
	r.write(late, "a library")
	r.await(mounted)
}

func TestTheHookGoesWhereItCanBeExecuted(t *testing.T) {
	r := newRig(t, 1, simhost.LayoutGKE)
	r.goal.HostPaths.DriverInstallDir = "/home/kubernetes/bin/nvidia"
	mounts := r.read("/proc/1/mountinfo") + "90 1 8:1 / /var rw,nosuid,noexec - ext4 /dev/sda1 rw\n"
	require.NoError(t, os.WriteFile(filepath.Join(r.Dir(), "proc/1/mountinfo"), []byte(mounts), 0o644))
	hooks := r.ready().GPUs[simhost.H100Address(0)].Access.Common.Hooks
	require.Equal(t, "/home/kubernetes/bin/riser/nvidia-cdi-hook", hooks[0].Path)
}

func TestACaptureIsOnlyRead(t *testing.T) {
	r := newRig(t, 2, simhost.LayoutUbuntu)
	r.NVIDIA().SetCrashing(true)
	survey := nvidia.Vendor{}.Open(device.Site{Reader: r.machine}).Observe(t.Context(), r.functions(), device.HostGoal{HostPaths: r.goal.HostPaths}, nil)
	require.True(t, survey.Driver.Ready)
	require.Equal(t, version, survey.Driver.Version)
	require.Equal(t, simhost.H100UUID(1), survey.GPUs[simhost.H100Address(1)].ID)
}
