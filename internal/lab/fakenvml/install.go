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

//go:embed library/nvml.c
var librarySource string

const soname = "libnvidia-ml.so.1"

// Files say where a driver's user-space files go.
type Files struct {
	// Root is a local directory. LibDir and BinDir are beneath it, as /usr/lib64 and /usr/bin.
	Root, LibDir, BinDir string
	// Version must be the kernel's for the library to start.
	Version string
}

// Install lays out a driver's user-space files, in place of any earlier ones of the same names.
// Only the management library works, and it talks to d. The rest are placeholders.
func (d *Driver) Install(ctx context.Context, files Files) error {
	lib, bin := filepath.Join(files.Root, files.LibDir), filepath.Join(files.Root, files.BinDir)
	placeholder := []byte("#!/bin/sh\n")
	errs := []error{
		d.InstallLibrary(ctx, lib, files.Version),
		write(filepath.Join(files.Root, "lib/firmware/nvidia", files.Version, "gsp_ga10x.bin"), placeholder),
	}
	for _, name := range []string{"libcuda.so.", "libnvidia-ptxjitcompiler.so."} {
		errs = append(errs, write(filepath.Join(lib, name+files.Version), placeholder), link(name+files.Version, filepath.Join(lib, name+"1")))
	}
	for _, name := range []string{"nvidia-smi", "nvidia-persistenced"} {
		errs = append(errs, write(filepath.Join(bin, name), placeholder))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("installing the simulated NVIDIA driver: %w", err)
	}
	return nil
}

// InstallLibrary puts only the management library of a version in a local directory.
func (d *Driver) InstallLibrary(ctx context.Context, dir, version string) error {
	library, err := compileLibrary(ctx)
	if err != nil {
		return err
	}
	socketDir, err := filepath.Abs(d.dir)
	if err != nil {
		return err
	}
	name := "libnvidia-ml.so." + version
	return errors.Join(write(filepath.Join(dir, name), library), link(name, filepath.Join(dir, soname)), link(socketDir, filepath.Join(dir, ".fakenvml")))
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

func compileLibrary(ctx context.Context) ([]byte, error) {
	dir, err := cache.Dir(ctx, cache.Key("fakenvml", librarySource), "compiling the stand-in for NVIDIA's library", func(dir string) error {
		cc := exec.CommandContext(ctx, "cc", "-shared", "-fPIC", "-O1", "-Wall", "-pthread", "-Wl,-soname,"+soname,
			"-o", filepath.Join(dir, soname), "-x", "c", "-", "-ldl")
		cc.Stdin = strings.NewReader(librarySource)
		_, err := process.Output(cc)
		return err
	})
	if err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Join(dir, soname))
}
