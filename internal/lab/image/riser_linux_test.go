package image_test

import (
	"debug/elf"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/image"
)

func TestRisersImageHasAllThatItsProgramsLoad(t *testing.T) {
	machine := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]
	binary := write(t, program(machine, elf.PT_LOAD))
	_, err := image.NewRiser(t.Context(), "example.com/riser:v1", binary)
	require.ErrorContains(t, err, "must lie beside")
	for _, daemon := range image.Daemons() {
		require.NoError(t, os.Link(binary, filepath.Join(filepath.Dir(binary), daemon)))
	}
	built, err := image.NewRiser(t.Context(), "example.com/riser:v1", binary)
	require.NoError(t, err)
	root := unpack(t, built)
	require.FileExists(t, root+"/usr/bin/riser-agent")
	require.FileExists(t, root+"/usr/bin/riser-operator")

	loader, _ := needs(t, root+"/usr/bin/riser-nvml")
	// The last four are for libnvidia-ml.so.1.
	queue := []string{"/usr/bin/riser-nvml", loader, "/lib/libdl.so.2", "/lib64/libm.so.6", "/usr/lib/libpthread.so.0", "/usr/lib64/librt.so.1"}
	for ; len(queue) > 0; queue = queue[1:] {
		_, libraries := needs(t, root+queue[0])
		for _, library := range libraries {
			queue = append(queue, "/usr/lib/"+library)
		}
	}
	output, err := exec.CommandContext(t.Context(), root+loader, "--library-path", root+"/usr/lib", root+"/usr/bin/riser-nvml").CombinedOutput()
	require.NoError(t, err, "%s", output)

	hookLoader, _ := needs(t, root+"/usr/bin/nvidia-cdi-hook")
	require.Empty(t, hookLoader, "the hook needs nothing of the host's")
	output, err = exec.CommandContext(t.Context(), root+"/usr/bin/nvidia-cdi-hook", "update-ldcache", "--help").CombinedOutput()
	require.NoError(t, err)
	require.Contains(t, string(output), "--ldconfig-path")

	notice, err := os.ReadFile(root + "/usr/share/licenses/glibc/NOTICE")
	require.NoError(t, err)
	require.Contains(t, string(notice), "GNU C Library")
	require.FileExists(t, root+"/usr/share/licenses/nvidia-container-toolkit/LICENSE")
}

func TestRisersImageTakesACompiler(t *testing.T) {
	t.Setenv("CC", "no-such-compiler")
	_, err := image.NewRiser(t.Context(), "riser:v1", write(t, program(elf.EM_AARCH64, elf.PT_LOAD)))
	require.ErrorContains(t, err, "takes a C compiler for linux/arm64")
}

func unpack(t *testing.T, built *image.Image) (root string) {
	archive, root := filepath.Join(t.TempDir(), "image.tar"), t.TempDir()
	require.NoError(t, built.Save(archive))
	loaded, err := tarball.ImageFromPath(archive, nil)
	require.NoError(t, err)
	flat := mutate.Extract(loaded)
	defer flat.Close()
	untar := exec.CommandContext(t.Context(), "tar", "-xf", "-", "-C", root)
	untar.Stdin = flat
	require.NoError(t, untar.Run())
	return root
}

func needs(t *testing.T, path string) (loader string, libraries []string) {
	file, err := elf.Open(path)
	require.NoError(t, err)
	defer file.Close()
	if section := file.Section(".interp"); section != nil {
		name, err := io.ReadAll(section.Open())
		require.NoError(t, err)
		loader = strings.TrimRight(string(name), "\x00")
	}
	libraries, err = file.ImportedLibraries()
	require.NoError(t, err)
	return loader, libraries
}
