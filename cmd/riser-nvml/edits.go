//go:build cgo && linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/NVIDIA/go-nvlib/pkg/nvlib/device"
	"github.com/NVIDIA/nvidia-container-toolkit/pkg/nvcdi"
	"github.com/sirupsen/logrus"
	specs "tags.cncf.io/container-device-interface/specs-go"

	protocol "riser.io/riser/internal/device/nvidia/nvml"
)

// editor makes CDI edits. nvcdi finds the driver's files, the hooks and the DRM nodes. NVIDIA's own
// nodes are added here, because nvcdi leaves out a missing one in silence, and looks for a slice's
// in this process's /proc.
type editor struct {
	nvcdi nvcdi.Interface
	// root and devRoot are as this process sees them.
	root, devRoot string
}

// Edits returns the CDI edits for some of the GPUs and slices that the last survey found.
func (s *Service) Edits(request protocol.EditsRequest, edits *protocol.Edits) error {
	e, err := s.newEditor(request.Paths)
	if err != nil {
		return err
	}
	if edits.Common, err = e.common(); err != nil {
		return err
	}
	edits.Devices, edits.Failures = map[string]specs.ContainerEdits{}, map[string]string{}
	keep := func(uuid string, made specs.ContainerEdits, err error) {
		if err != nil {
			edits.Failures[uuid] = err.Error()
		} else {
			edits.Devices[uuid] = made
		}
	}
	for _, card := range s.cards {
		_, gpu := card.known()
		if slices.Contains(request.UUIDs, gpu.UUID) {
			made, err := e.gpu(gpu)
			keep(gpu.UUID, made, err)
		}
		for _, slice := range gpu.Slices() {
			if slices.Contains(request.UUIDs, slice.UUID) {
				made, err := e.slice(gpu, slice)
				keep(slice.UUID, made, err)
			}
		}
	}
	for _, uuid := range request.UUIDs {
		if _, made := edits.Devices[uuid]; !made {
			edits.Failures[uuid] = cmp.Or(edits.Failures[uuid], "the driver no longer has it")
		}
	}
	return nil
}

func (s *Service) newEditor(paths protocol.Paths) (*editor, error) {
	driverRoot, driverErr := filepath.EvalSymlinks(paths.DriverRoot)
	devRoot, devErr := filepath.EvalSymlinks(paths.DevRoot)
	if err := errors.Join(driverErr, devErr); err != nil {
		return nil, err
	}
	quiet := logrus.New()
	quiet.SetOutput(io.Discard) // nvcdi warns of every optional file that a driver lacks.
	// nvcdi's own list of directories misses some. Debian keeps part of the libraries further down.
	libraries := filepath.Dir(s.library)
	library := knownGPUs{s.nvml, s.cards}
	generator, err := nvcdi.New(
		nvcdi.WithMode(nvcdi.ModeNvml), nvcdi.WithNvmlLib(library), nvcdi.WithDeviceLib(device.New(library)), nvcdi.WithLogger(quiet),
		nvcdi.WithDriverRoot(driverRoot), nvcdi.WithDevRoot(devRoot),
		nvcdi.WithLibrarySearchPaths([]string{libraries, strings.TrimSuffix(libraries, "/nvidia/current")}),
		nvcdi.WithNVIDIACDIHookPath(paths.Hook), nvcdi.WithLdconfigPath(paths.Ldconfig),
		// This hook would load NVML on the host, which the statically linked program cannot.
		nvcdi.WithDisabledHooks("apply-cuda-memory-limits"),
		nvcdi.WithFeatureFlags(nvcdi.FeatureDisableNvsandboxUtils),
	)
	if err != nil {
		return nil, fmt.Errorf("starting nvcdi: %w", err)
	}
	return &editor{nvcdi: generator, root: s.root, devRoot: devRoot}, nil
}

func (e *editor) common() (specs.ContainerEdits, error) {
	common, err := e.nvcdi.GetCommonEdits()
	if err != nil {
		return specs.ContainerEdits{}, fmt.Errorf("listing the driver's files: %w", err)
	}
	nodes := []string{"/dev/nvidiactl"}
	for _, optional := range []string{"/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"} {
		if _, err := os.Lstat(filepath.Join(e.devRoot, optional)); err == nil {
			nodes = append(nodes, optional)
		}
	}
	return e.finish(*common.ContainerEdits, nodes...)
}

func (e *editor) gpu(gpu protocol.GPU, moreNodes ...string) (specs.ContainerEdits, error) {
	devices, err := e.nvcdi.GetDeviceSpecsByID(gpu.UUID)
	if err != nil {
		return specs.ContainerEdits{}, err
	}
	return e.finish(devices[0].ContainerEdits, append([]string{protocol.GPUNode(gpu.Minor)}, moreNodes...)...)
}

func (e *editor) slice(gpu protocol.GPU, slice protocol.Slice) (specs.ContainerEdits, error) {
	var caps []string
	for _, minor := range slice.CapMinors {
		caps = append(caps, protocol.CapNode(minor))
	}
	if strings.HasSuffix(slice.Profile, "+"+device.AttributeGraphics) { // A graphics slice needs its GPU's DRM nodes.
		return e.gpu(gpu, caps...)
	}
	return e.finish(specs.ContainerEdits{}, append([]string{protocol.GPUNode(gpu.Minor)}, caps...)...)
}

// finish makes sure of some device nodes, and turns this process's paths into the host's.
func (e *editor) finish(edits specs.ContainerEdits, nodes ...string) (specs.ContainerEdits, error) {
	for _, node := range nodes {
		local := filepath.Join(e.devRoot, node)
		if _, err := os.Lstat(local); err != nil {
			return specs.ContainerEdits{}, fmt.Errorf("the device file %s is missing", e.onHost(local))
		}
		if !slices.ContainsFunc(edits.DeviceNodes, func(n *specs.DeviceNode) bool { return n.Path == node }) {
			edits.DeviceNodes = append(edits.DeviceNodes, &specs.DeviceNode{Path: node, HostPath: local})
		}
	}
	for _, node := range edits.DeviceNodes {
		node.HostPath = e.onHost(cmp.Or(node.HostPath, node.Path))
	}
	for _, mount := range edits.Mounts {
		mount.HostPath = e.onHost(mount.HostPath)
	}
	protocol.StripDevRoot(edits.Hooks, e.devRoot)
	return edits, nil
}

func (e *editor) onHost(local string) string {
	if rest, inside := strings.CutPrefix(local, e.root+"/"); inside {
		return "/" + rest
	}
	return local
}
