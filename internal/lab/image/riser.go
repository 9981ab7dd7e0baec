package image

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/lab/process"
)

// toolkit is the module of NVIDIA's hook, which is a tool in go.mod.
const toolkit = "github.com/NVIDIA/nvidia-container-toolkit"

// Daemons are the static programs that the chart runs. Each is a main package under cmd/.
func Daemons() []string { return []string{"riser-agent", "riser-operator"} }

// NewRiser is like New, and adds the Daemons, which must lie beside the binary. It also adds what the agent needs for
// NVIDIA's GPUs: riser-nvml, the CDI hook and glibc. It builds those programs with buildFlags, from the module in the working directory.
//
// The C compiler is $CC if that is set. glibc is the one that it links against.
func NewRiser(ctx context.Context, reference, binary string, buildFlags ...string) (*Image, error) {
	return build(reference, binary, func(arch string) ([]file, error) {
		tools, err := findToolchain(arch)
		if err != nil {
			return nil, err
		}
		files, err := tools.glibc(ctx)
		if err != nil {
			return nil, err
		}
		for _, daemon := range Daemons() {
			data, err := os.ReadFile(filepath.Join(filepath.Dir(binary), daemon))
			if err != nil {
				return nil, fmt.Errorf("reading a program that must lie beside %s: %w", binary, err)
			}
			files = append(files, file{path: "usr/bin/" + daemon, mode: 0o755, data: data})
		}
		for _, program := range []struct {
			pkg   string
			flags []string
		}{
			// NVML's functions can be bound only after its library has been loaded.
			{"riser.io/riser/cmd/" + nvml.Program, []string{"-ldflags=-s -w -extldflags=-Wl,-z,lazy"}},
			// The hook runs on the host, whose C library may be older, or not glibc.
			{toolkit + "/cmd/" + nvml.HookProgram, []string{"-tags=osusergo,netgo", "-ldflags=-s -w -linkmode=external -extldflags=-static"}},
		} {
			built, err := tools.build(ctx, program.pkg, slices.Concat(buildFlags, program.flags))
			if err != nil {
				return nil, fmt.Errorf("building %s: %w", program.pkg, err)
			}
			files = append(files, built)
		}
		dir, err := process.Output(exec.CommandContext(ctx, "go", "list", "-m", "-f={{.Dir}}", toolkit))
		if err != nil {
			return nil, err
		}
		licence, err := os.ReadFile(filepath.Join(strings.TrimSpace(dir), "LICENSE"))
		return append(files, file{path: licences + path.Base(toolkit) + "/LICENSE", mode: 0o644, data: licence}), err
	})
}

// toolchain builds cgo programs for Linux on one architecture.
type toolchain struct {
	arch string
	// cc is the C compiler's command line.
	cc []string
}

func findToolchain(arch string) (toolchain, error) {
	cc := "cc"
	if runtime.GOOS != "linux" || runtime.GOARCH != arch {
		cc = map[string]string{"amd64": "x86_64-linux-gnu-gcc", "arm64": "aarch64-linux-gnu-gcc"}[arch]
	}
	command := strings.Fields(cmp.Or(strings.TrimSpace(os.Getenv("CC")), cc))
	if _, err := exec.LookPath(command[0]); err != nil {
		return toolchain{}, fmt.Errorf("%s takes a C compiler for linux/%s with glibc: install %s, or name another in CC: %w", nvml.Program, arch, cc, err)
	}
	return toolchain{arch, command}, nil
}

func (t toolchain) build(ctx context.Context, pkg string, flags []string) (file, error) {
	dir, err := os.MkdirTemp("", "riser-image-")
	if err != nil {
		return file{}, err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // It is only a temporary directory.
	cmd := exec.CommandContext(ctx, "go", slices.Concat([]string{"build", "-o", dir}, flags, []string{pkg})...)
	cmd.Env = append(cmd.Environ(), "GOOS=linux", "GOARCH="+t.arch, "CC="+strings.Join(t.cc, " "),
		"CGO_ENABLED=1", "CGO_CFLAGS=-O2 -Wno-deprecated-declarations")
	if _, err := process.Output(cmd); err != nil {
		return file{}, err
	}
	data, err := os.ReadFile(filepath.Join(dir, path.Base(pkg)))
	return file{path: "usr/bin/" + path.Base(pkg), mode: 0o755, data: data}, err
}
