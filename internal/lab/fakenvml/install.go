package fakenvml

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"riser.io/riser/internal/lab/cache"
	"riser.io/riser/internal/lab/process"
)

var (
	//go:embed library/client.c
	clientSource string
	//go:embed library/nvml.c
	nvmlSource string
	//go:embed library/cuda.c
	cudaSource string
	//go:embed library/smi.c
	smiSource string
)

// The names of the libraries, without their versions.
const (
	nvmlName     = "libnvidia-ml.so."
	cudaName     = "libcuda.so."
	compilerName = "libnvidia-ptxjitcompiler.so."
)

// Files say where a driver's user-space files go.
type Files struct {
	// Root is a local directory. LibDir and BinDir are beneath it, as /usr/lib64 and /usr/bin.
	Root, LibDir, BinDir string
	// Version must be the kernel's for the library to start.
	Version string
}

// Install lays out a driver's user-space files, in place of any earlier ones of the same names.
// The management library, libcuda and `nvidia-smi --gpu-reset` work, and talk to d. The rest are placeholders.
func (d *Driver) Install(ctx context.Context, files Files) error {
	lib, bin := filepath.Join(files.Root, files.LibDir), filepath.Join(files.Root, files.BinDir)
	placeholder := []byte("#!/bin/sh\n")
	errs := []error{
		d.InstallLibrary(ctx, lib, files.Version),
		write(filepath.Join(files.Root, "lib/firmware/nvidia", files.Version, "gsp_ga10x.bin"), placeholder),
	}
	smi, err := compile(ctx, smiSource)
	errs = append(errs, err, write(filepath.Join(bin, "nvidia-smi"), smi), write(filepath.Join(bin, "nvidia-persistenced"), placeholder),
		write(filepath.Join(bin, "nvidia-cuda-mps-control"), placeholder), write(filepath.Join(bin, "nvidia-cuda-mps-server"), placeholder),
		installLibrary(ctx, lib, cudaName, files.Version, clientSource+cudaSource),
		// libcuda only looks whether the compiler can be loaded.
		installLibrary(ctx, lib, compilerName, files.Version, "int compiler;\n"))
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("installing the simulated NVIDIA driver: %w", err)
	}
	return nil
}

// InstallLibrary puts only the management library of a version in a local directory.
func (d *Driver) InstallLibrary(ctx context.Context, dir, version string) error {
	socketDir, err := filepath.Abs(d.dir)
	if err != nil {
		return err
	}
	return errors.Join(installLibrary(ctx, dir, nvmlName, version, clientSource+nvmlSource), link(socketDir, filepath.Join(dir, ".fakenvml")))
}

func installLibrary(ctx context.Context, dir, name, version, source string) error {
	library, err := compile(ctx, source, "-shared", "-fPIC", "-Wl,-soname,"+name+"1")
	if err != nil {
		return err
	}
	return errors.Join(write(filepath.Join(dir, name+version), library), link(name+version, filepath.Join(dir, name+"1")))
}

// write makes a new file, since a process may have the old one mapped.
func write(path string, data []byte) error {
	if err := makeRoom(path); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o755)
}

func link(target, path string) error {
	if err := makeRoom(path); err != nil {
		return err
	}
	return os.Symlink(target, path)
}

func makeRoom(path string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.RemoveAll(path))
}

func compile(ctx context.Context, source string, flags ...string) ([]byte, error) {
	const output = "compiled"
	key := cache.Key("fakenvml", source+strings.Join(flags, " "))
	dir, err := cache.Dir(ctx, key, "compiling a stand-in for a part of NVIDIA's driver", func(dir string) error {
		cc := exec.CommandContext(ctx, "cc", append(flags, "-O1", "-Wall", "-pthread", "-o", filepath.Join(dir, output), "-x", "c", "-", "-ldl")...)
		cc.Stdin = strings.NewReader(source)
		_, err := process.Output(cc)
		return err
	})
	if err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Join(dir, output))
}
