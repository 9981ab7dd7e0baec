package nvidia_test

import (
	"bufio"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/internal/lab/apt"
	"riser.io/riser/internal/lab/cache"
	"riser.io/riser/internal/lab/process"
	"riser.io/riser/internal/lab/simhost"
)

// These tests have NVIDIA's own files, as Debian packages them.

const (
	multiarch       = "/usr/lib/x86_64-linux-gnu"
	debianLibraries = multiarch + "/nvidia/current"
)

// debianDriver returns a directory that has the driver's packages in root/, the script that links
// their files into place as postinst, and the libraries of nvidia-persistenced in runtime/.
func debianDriver(t *testing.T) (dir, release string) {
	if os.Getenv("RISER_NVIDIA") == "" {
		t.Skip("it downloads NVIDIA's driver from Debian's non-free archive: run make test-nvidia")
	}
	names := strings.Fields(`nvidia-alternative nvidia-smi nvidia-driver-bin nvidia-persistenced nvidia-cuda-mps firmware-nvidia-gsp
		libnvidia-ml1 libnvidia-cfg1 libcuda1 libnvidia-ptxjitcompiler1 libnvidia-pkcs11-openssl3 libnvidia-nvvm4
		libnvidia-encode1 libnvcuvid1 nvidia-vdpau-driver nvidia-opencl-icd nvidia-opencl-common libnvoptix1
		libglx-nvidia0 libegl-nvidia0 libnvidia-glcore libnvidia-eglcore libnvidia-glvkspirv libnvidia-allocator1
		nvidia-egl-common nvidia-vulkan-common`)
	ctx := t.Context()
	dir, err := cache.Dir(ctx, cache.Key("debian-nvidia", names...), "getting NVIDIA's driver from Debian", func(dir string) error {
		scratch := filepath.Join(dir, "apt")
		packages, err := apt.New(ctx, scratch)
		if err != nil {
			return err
		}
		if err := packages.AddNonFree(ctx); err != nil {
			return err
		}
		script, err := packages.MaintainerScript(ctx, "nvidia-alternative", "postinst")
		return errors.Join(err, os.WriteFile(filepath.Join(dir, "postinst"), []byte(script), 0o644),
			packages.UnpackAlone(ctx, filepath.Join(dir, "root"), names...), packages.Unpack(ctx, filepath.Join(dir, "runtime"), "libtirpc3"), os.RemoveAll(scratch))
	})
	require.NoError(t, err)
	library, err := os.Readlink(filepath.Join(dir, "root", debianLibraries, "libnvidia-ml.so.1"))
	require.NoError(t, err)
	return dir, strings.TrimPrefix(library, "libnvidia-ml.so.")
}

func (r *rig) run(program string, args ...string) {
	r.t.Helper()
	_, err := process.Output(exec.CommandContext(r.t.Context(), program, args...))
	require.NoError(r.t, err)
}

// debianRig returns a host on which the packages are installed. Only the management library is the stand-in's.
func debianRig(t *testing.T) (r *rig, release string) {
	dir, release := debianDriver(t)
	hardware := simhost.H100(1)
	hardware.NVIDIA = &simhost.NVIDIADriver{Version: release, Layout: simhost.LayoutGKE} // Those files are in no place that is searched.
	r = rigOn(t, hardware, 1)
	r.run("cp", "-a", dir+"/root/.", r.Dir())
	require.NoError(t, r.NVIDIA().InstallLibrary(t.Context(), filepath.Join(r.Dir(), debianLibraries), release))

	// The script knows no other root, so its checks of files and its two commands are turned to the host's.
	script, err := os.ReadFile(dir + "/postinst")
	require.NoError(t, err)
	const commands = `root=$2
		update-alternatives() { command update-alternatives --root "$root" "$@"; }
		dpkg-trigger() { :; }
		dpkg-maintscript-helper() { :; }
	`
	for _, state := range []string{"/etc/alternatives", "/var/lib/dpkg/alternatives", "/var/log"} {
		require.NoError(t, os.MkdirAll(r.Dir()+state, 0o755))
	}
	r.run("bash", "-c", commands+strings.NewReplacer("[ -f ", `[ -f "$root"`, "[ -d ", `[ -d "$root"`).Replace(string(script)), "postinst", "triggered", r.Dir())
	return r, release
}

// hookValues returns the values that hooks are given for a flag.
func hookValues(edits *specs.ContainerEdits, flag string) (values []string) {
	for _, hook := range edits.Hooks {
		for i, arg := range hook.Args {
			if arg == flag {
				values = append(values, hook.Args[i+1])
			}
		}
	}
	return values
}

func dynamicStrings(t *testing.T, file string, tag elf.DynTag) []string {
	f, err := elf.Open(file)
	if _, other := errors.AsType[*elf.FormatError](err); other {
		return nil
	}
	require.NoError(t, err)
	defer f.Close()
	values, err := f.DynString(tag)
	require.NoError(t, err)
	return values
}

func TestDebiansDriverReachesAContainerWhole(t *testing.T) {
	r, release := debianRig(t)
	survey := r.ready()
	require.True(t, survey.Driver.Preinstalled)
	require.Equal(t, release, survey.Driver.Version)
	require.Empty(t, survey.Faults)

	sources, common := mounts(survey), survey.GPUs[simhost.H100Address(0)].Access.Common
	wanted := []string{
		"/usr/bin/nvidia-smi", "/usr/bin/nvidia-debugdump", "/usr/bin/nvidia-cuda-mps-control", "/usr/sbin/nvidia-cuda-mps-server",
		"/etc/OpenCL/vendors/nvidia.icd", "/etc/vulkan/icd.d/nvidia_icd.json", "/usr/share/glvnd/egl_vendor.d/10_nvidia.json", "/usr/share/nvidia/nvoptix.bin",
	}
	for _, pattern := range []string{multiarch + "/*.so." + release, debianLibraries + "/*.so." + release, "/lib/firmware/nvidia/" + release + "/*"} {
		files, err := filepath.Glob(r.Dir() + pattern)
		require.NoError(t, err)
		require.NotEmpty(t, files, pattern)
		for _, file := range files {
			if _, notLink := os.Readlink(file); notLink != nil {
				wanted = append(wanted, strings.TrimPrefix(file, r.Dir()))
			}
		}
	}
	require.Empty(t, slices.DeleteFunc(wanted, func(file string) bool { return r.Files().Exists(sources[file]) && sources[file] != "" }), "files that a container lacks")

	t.Log("the container's linker finds each of NVIDIA's libraries that one of its files needs")
	var linkable, needed []string
	for destination, source := range sources {
		if source == os.DevNull {
			continue
		}
		local, err := r.Files().Path(source)
		require.NoError(t, err)
		if slices.Contains(hookValues(common, "--folder"), path.Dir(destination)) {
			linkable = append(linkable, dynamicStrings(t, local, elf.DT_SONAME)...)
		}
		needed = append(needed, dynamicStrings(t, local, elf.DT_NEEDED)...)
	}
	needed = slices.DeleteFunc(needed, func(name string) bool {
		return !strings.HasPrefix(name, "libnv") && !strings.HasPrefix(name, "libcuda")
	})
	require.NotEmpty(t, needed)
	require.Subset(t, linkable, append(needed, "libcuda.so.1", "libnvidia-ml.so.1", "libnvidia-ptxjitcompiler.so.1"))
	require.Contains(t, hookValues(common, "--link"), "libcuda.so.1::"+debianLibraries+"/libcuda.so")
}

// riser-nvml ends at once if it calls a function that the library lacks, and it calls no other than the stand-in's.
func TestDebiansLibraryHasEachFunctionOfTheStandIn(t *testing.T) {
	dir, release := debianDriver(t)
	r := newRig(t, 1, simhost.LayoutUbuntu)
	functions := func(file string) (names []string) {
		f, err := elf.Open(file)
		require.NoError(t, err)
		defer f.Close()
		symbols, err := f.DynamicSymbols()
		require.NoError(t, err)
		for _, symbol := range symbols {
			if strings.HasPrefix(symbol.Name, "nvml") {
				names = append(names, symbol.Name)
			}
		}
		require.NotEmpty(t, names)
		return names
	}
	library := filepath.Join(dir, "root", debianLibraries, "libnvidia-ml.so."+release)
	require.Subset(t, functions(library), functions(r.Dir()+multiarch+"/libnvidia-ml.so.1"))
	glibc := []string{"libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"}
	require.Subset(t, glibc, dynamicStrings(t, library, elf.DT_NEEDED), "Riser's image has no other libraries for it")
}

// startRealPersistenced runs the daemon in namespaces of its own, where /run, /dev, /sys and /proc/driver are the simulated host's.
func (r *rig) startRealPersistenced(dir string) {
	stub := filepath.Join(r.t.TempDir(), "libnvidia-cfg.so.1")
	r.run("cc", "-shared", "-fPIC", "-o", stub, "testdata/nvidia-cfg.c")
	require.NoError(r.t, os.MkdirAll(r.Dir()+"/run", 0o755))
	libraries := dir + "/runtime/lib/x86_64-linux-gnu"
	const script = `set -e; for dir in /run /proc/driver /sys /dev; do mount --no-mtab --bind "$0$dir" "$dir"; done; "$@"; echo up; read -r end`
	daemon := exec.Command("unshare", "--user", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child", "sh", "-c", script, r.Dir(),
		libraries+"/ld-linux-x86-64.so.2", "--library-path", libraries+":"+dir+"/runtime"+multiarch, "--preload", stub,
		dir+"/root/usr/bin/nvidia-persistenced", "--persistence-mode", "--nvidia-cfg-path", filepath.Dir(stub))
	daemon.Stderr = r.t.Output()
	in, inErr := daemon.StdinPipe()
	out, outErr := daemon.StdoutPipe()
	require.NoError(r.t, errors.Join(inErr, outErr, daemon.Start()))
	r.t.Cleanup(func() {
		_, _ = fmt.Fprintln(in) // The shell then ends, and its namespace with it, unless it has failed before.
		require.NoError(r.t, daemon.Wait())
	})
	_, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(r.t, err)
}

func TestDebiansPersistencedLetsGoOfAGPUAndTakesItBack(t *testing.T) {
	dir, _ := debianDriver(t)
	r := newRig(t, 3, simhost.LayoutUbuntu)
	r.startRealPersistenced(dir)
	open := func() []bool { return []bool{r.Files().Exists("/run/open-13"), r.Files().Exists("/run/open-23")} }
	require.Contains(t, mounts(r.ready()), "/run/nvidia-persistenced/socket")
	require.Equal(t, []bool{true, true}, open())

	resume, err := r.prepareUnbind()
	require.NoError(t, err)
	require.Equal(t, []bool{false, true}, open())
	require.NoError(t, r.prepareReleased(2), "the daemon does not know the third GPU")
	resume()
	r.ready()
	require.Equal(t, []bool{true, true}, open())
}
