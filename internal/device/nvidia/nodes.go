package nvidia

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"syscall"

	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/host"
)

const (
	// gpuMajor is the one major number that is set aside for NVIDIA. The kernel picks the others.
	gpuMajor = 195
	charDir  = "/dev/char"
)

// makeNodes makes the device files that containers need and that are missing. Loading the driver
// makes none: that is left to whichever of NVIDIA's programs first needs each. A file that only one
// GPU needs fails only that GPU, whose address is then a key of failed.
func makeNodes(l *ledger, devRoot string, gpus []nvml.GPU) (failed map[string]error, err error) {
	major, err := majors(l.machine)
	if err != nil {
		return nil, fmt.Errorf("reading /proc/devices: %w", host.Cause(err))
	}
	uvm, loaded := major["nvidia-uvm"]
	if !loaded {
		return nil, errors.New("the module nvidia_uvm is not loaded, and CUDA needs it. Have the driver's installer load it")
	}
	if err := makeEach(l, devRoot, map[string]host.DeviceNumber{
		"/dev/nvidiactl":        {Major: gpuMajor, Minor: 255},
		"/dev/nvidia-modeset":   {Major: gpuMajor, Minor: 254},
		"/dev/nvidia-uvm":       {Major: uvm},
		"/dev/nvidia-uvm-tools": {Major: uvm, Minor: 1},
	}); err != nil {
		return nil, err
	}
	failed = map[string]error{}
	for _, gpu := range gpus {
		nodes := map[string]host.DeviceNumber{nvml.GPUNode(gpu.Minor): {Major: gpuMajor, Minor: uint32(gpu.Minor)}}
		for _, slice := range gpu.Slices() {
			for _, minor := range slice.CapMinors {
				nodes[nvml.CapNode(minor)] = host.DeviceNumber{Major: major["nvidia-caps"], Minor: uint32(minor)}
			}
		}
		if err := makeEach(l, devRoot, nodes); err != nil {
			failed[gpu.Address] = err
		}
	}
	return failed, nil
}

func makeEach(l *ledger, devRoot string, nodes map[string]host.DeviceNumber) error {
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		if err := makeNode(l, path.Join(devRoot, name), nodes[name]); err != nil {
			return err
		}
	}
	return nil
}

// makeNode also replaces a node of Riser's whose number has changed with a new load of the driver.
func makeNode(l *ledger, file string, number host.DeviceNumber) error {
	has, err := l.machine.DeviceNumber(file)
	correct := err == nil && has == number
	if foreign := !correct && l.machine.Exists(file) && !l.owns(file); correct || foreign {
		return nil
	}
	if err := l.remove(func(made string) bool { return made == file }); err != nil {
		return err
	}
	if err := l.create(file, func() error { return l.machine.MakeDevice(file, number) }); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// listNodes returns the host's path of everything of NVIDIA's in a dev directory.
func listNodes(r host.Reader, devRoot string) []string {
	var nodes []string
	entries, _ := host.Glob(r.ReadDir, path.Join(devRoot, "dev/nvidia*")) // The directory goes with its driver pod, at any time.
	for _, entry := range entries {
		// Stat comes first, because even a failed attempt to list a device would open it.
		if info, err := r.Stat(entry); err != nil || !info.IsDir() {
			nodes = append(nodes, entry)
		} else if inside, err := host.Glob(r.ReadDir, entry+"/*"); err == nil {
			nodes = append(nodes, inside...)
		}
	}
	return nodes
}

// linkNodes gives each node a link in /dev/char. systemd knows a container's devices only by those,
// and at its next reload takes away each device that has none.
func linkNodes(l *ledger, nodes []string) error {
	targets := map[string]string{}
	for _, node := range nodes {
		number, err := l.machine.DeviceNumber(node)
		switch {
		case err == nil:
			targets[path.Join(charDir, number.String())] = node
		case host.IgnoreAbsent(err) != nil && !errors.Is(err, syscall.ENODEV):
			return fmt.Errorf("looking at %s: %w", node, host.Cause(err))
		}
	}
	if err := l.remove(func(file string) bool { return path.Dir(file) == charDir && l.mark(file) != targets[file] }); err != nil {
		return err
	}
	files := l.machine.Files()
	for _, link := range slices.Sorted(maps.Keys(targets)) {
		if files.Exists(link) {
			continue
		}
		// A link that leads nowhere is of no use to whoever made it.
		if err := l.create(link, func() error { return errors.Join(files.Remove(link), files.Symlink(targets[link], link)) }); err != nil {
			return err
		}
	}
	return nil
}
