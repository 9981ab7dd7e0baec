// Package dcgm gives NVIDIA's DCGM exporter the driver's libraries. The exporter's pod has no GPU
// allocated, so no CDI spec applies to the pod.
package dcgm

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/internal/agent/cdi"
	"riser.io/riser/internal/host"
)

const nvml = "libnvidia-ml.so.1"

// soname returns the name under which DCGM loads one of the driver's files, or "" if DCGM does not load it.
func soname(file string) string {
	switch library, _, _ := strings.Cut(path.Base(file), ".so."); library {
	case "libnvidia-ml", "libcuda":
		return library + ".so.1"
	case "libnvidia-nscq":
		return library + ".so.2"
	default:
		return ""
	}
}

// CopyLibraries copies into dir the libraries that DCGM loads, from wherever the agent's CDI specs
// say that the host has them. The host's own directory cannot be mounted instead, as it holds a libc as well.
func CopyLibraries(root *host.Root, dir string) error {
	libraries, err := find(root)
	if err != nil {
		return err
	}
	if libraries[nvml] == "" {
		return fmt.Errorf("no CDI spec of Riser's in %s has %s, so the agent serves no NVIDIA GPU yet: see `riser status NODE`", cdi.Dir, nvml)
	}
	for name, source := range libraries {
		if err := copyFile(root, source, filepath.Join(dir, name)); err != nil {
			return fmt.Errorf("copying the host's %s: %w", source, err)
		}
	}
	return nil
}

// find returns the libraries' paths on the host, by soname.
func find(root *host.Root) (map[string]string, error) {
	files, err := host.Glob(root.ReadDir, path.Join(cdi.Dir, cdi.PoolPrefix+"*.json"))
	if err != nil {
		return nil, fmt.Errorf("listing the CDI specs: %w", err)
	}
	libraries := map[string]string{}
	for _, file := range files {
		var spec specs.Spec
		data, err := root.ReadFile(file)
		if err == nil {
			err = json.Unmarshal(data, &spec)
		}
		if err != nil {
			return nil, fmt.Errorf("reading the CDI spec %s: %w", path.Base(file), err)
		}
		mounts := spec.ContainerEdits.Mounts
		for _, device := range spec.Devices {
			mounts = append(mounts, device.ContainerEdits.Mounts...)
		}
		for _, mount := range mounts {
			if name := soname(mount.HostPath); name != "" && libraries[name] == "" && !is32Bit(root, mount.HostPath) {
				libraries[name] = mount.HostPath
			}
		}
	}
	return libraries, nil
}

// is32Bit reports whether a file is one of the 32-bit libraries that a driver may bring along.
func is32Bit(root *host.Root, file string) bool {
	f, err := open(root, file)
	if err != nil {
		return false // copyFile reports this error.
	}
	defer f.Close()
	const elf32 = "\x7fELF\x01"
	header := make([]byte, len(elf32))
	_, err = io.ReadFull(f, header)
	return err == nil && string(header) == elf32
}

func open(root *host.Root, file string) (*os.File, error) {
	local, err := root.Path(file)
	if err != nil {
		return nil, err
	}
	return os.Open(local)
}

func copyFile(root *host.Root, source, target string) error {
	from, err := open(root, source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.Create(target)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}
