package nvidia

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"syscall"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

// feature says how an optional part of the driver shows on a host. Its device files are in the host's own /dev under
// any driver. A driver pod's /dev is made anew with its container, and its sidecars make their own files there.
type feature struct {
	// module is the kernel module that provides it, unless that is nvidia itself, and pkg is NVIDIA's package of that module.
	module, pkg string
	// charDriver is its name in /proc/devices.
	charDriver string
	// node is the device file that Riser makes, with the minor 0. Without one, the kernel makes a file for each minor.
	node string
}

var features = map[v1alpha1.DriverFeature]feature{
	v1alpha1.FeatureGDS:         {module: "nvidia_fs", pkg: "nvidia-fs", charDriver: "nvidia-fs"},
	v1alpha1.FeatureGDRCopy:     {module: "gdrdrv", pkg: "gdrcopy", charDriver: "gdrdrv", node: "/dev/gdrdrv"},
	v1alpha1.FeatureIMEXChannel: {charDriver: "nvidia-caps-imex-channels", node: "/dev/nvidia-caps-imex-channels/channel0"},
}

// provideFeatures gives the host the goal's features, and takes back the others. It returns how each stands, and the
// CDI edits of those that are there.
func (s *session) provideFeatures(ctx context.Context, goal device.HostGoal) (statuses []v1alpha1.FeatureStatus, edits map[v1alpha1.DriverFeature]specs.ContainerEdits) {
	_ = s.dropFeatures(goal.Features) // A leftover harms no pod. The next scan tries again.
	edits, s.featureNodes = map[v1alpha1.DriverFeature]specs.ContainerEdits{}, nil
	for _, name := range goal.Features.List() {
		nodes, err := s.provide(ctx, name, goal.Driver.Managed())
		if err != nil {
			statuses = append(statuses, v1alpha1.FeatureStatus{Name: name, Missing: err.Error()})
			continue
		}
		var made specs.ContainerEdits
		for _, node := range nodes {
			// GDRCopy's RPM keeps its file for the host's group video, which means nothing in a container.
			made.DeviceNodes = append(made.DeviceNodes, &specs.DeviceNode{Path: node, FileMode: new(fs.FileMode(0o666))})
		}
		if name == v1alpha1.FeatureGDS {
			made.Mounts = storageMounts(s.site.Reader, s.driver.root)
		}
		statuses, edits[name], s.featureNodes = append(statuses, v1alpha1.FeatureStatus{Name: name}), made, append(s.featureNodes, nodes...)
	}
	return statuses, edits
}

// provide returns a feature's device files, or an error that says what is missing and the way out.
func (s *session) provide(ctx context.Context, name v1alpha1.DriverFeature, inDriverPod bool) ([]string, error) {
	m, f := s.site.Machine, features[name]
	var loadErr error
	if f.module != "" && s.driver.onHost && !m.Exists("/sys/module/"+f.module) {
		loadErr = s.withBackoff(f.module, func() error { return s.loadFeature(ctx, f) })
	}
	all, err := majors(m)
	if err != nil {
		return nil, fmt.Errorf("reading /proc/devices: %w", host.Cause(err))
	}
	major, registered := all[f.charDriver]
	if !registered {
		// The kernel may give the file's old major to any other driver.
		return nil, errors.Join(s.absence(name, inDriverPod, loadErr), removeNode(&s.ledger, f.node))
	}
	if f.node != "" {
		return []string{f.node}, renewNode(&s.ledger, f.node, host.DeviceNumber{Major: major})
	}
	nodes, _ := host.Glob(m.ReadDir, "/dev/"+f.charDriver+"[0-9]*") // A /dev that cannot be listed has none.
	if len(nodes) == 0 {
		return nil, fmt.Errorf("the module %s is loaded, but /dev/%s0 does not exist. Check that the node's /dev is a devtmpfs", f.module, f.charDriver)
	}
	return nodes, nil
}

// absence says why the kernel lacks a feature.
func (s *session) absence(name v1alpha1.DriverFeature, inDriverPod bool, loadErr error) error {
	switch f := features[name]; {
	case f.module == "":
		return errors.New("the driver has no IMEX channels. Use version 550 or later, without NVreg_ImexChannelCount=0")
	case loadErr != nil:
		return fmt.Errorf("the module %s cannot be loaded (%w). Install NVIDIA's package %s on the node, or remove drivers.nvidia.%s", f.module, loadErr, f.pkg, name)
	case inDriverPod:
		return fmt.Errorf("the driver's pod has yet to load the module %s. If this lasts, see the log of its container %s", f.module, name)
	default:
		return fmt.Errorf("the module %s is not loaded. Have the driver's installer load it, or remove drivers.nvidia.%s", f.module, name)
	}
}

// loadFeature loads one of the host's modules, and notes that even if the agent is killed meanwhile.
func (s *session) loadFeature(ctx context.Context, f feature) error {
	l := &s.ledger
	others := slices.DeleteFunc(slices.Clone(l.Loaded), func(module string) bool { return module == f.module })
	l.Loaded = append(slices.Clone(others), f.module)
	if err := l.save(); err != nil {
		return err
	}
	// A package's rule for modprobe may make the device file, which is then Riser's doing too.
	hadNode := f.node == "" || l.machine.Exists(f.node)
	if err := l.machine.LoadModule(ctx, f.module); err != nil {
		l.Loaded = others
		return errors.Join(err, l.save())
	}
	if !hadNode && l.machine.Exists(f.node) {
		l.Made[f.node] = l.mark(f.node)
	}
	return l.save()
}

// dropFeatures unloads the modules that Riser has loaded, and removes the files that it has made, for all but some features.
func (s *session) dropFeatures(kept device.Features) error {
	l := &s.ledger
	var errs []error
	for name, f := range features {
		if kept.Has(name) {
			continue
		}
		errs = append(errs, removeNode(l, f.node))
		if !slices.Contains(l.Loaded, f.module) {
			continue
		}
		// No pod has the feature any more, so a module that is busy has become the host's own.
		if err := l.machine.UnloadModule(f.module); err != nil && !errors.Is(err, syscall.EBUSY) {
			errs = append(errs, fmt.Errorf("unloading the module %s: %w", f.module, err))
			continue
		}
		l.Loaded = slices.DeleteFunc(l.Loaded, func(module string) bool { return module == f.module })
		errs = append(errs, l.save())
	}
	return errors.Join(errs...)
}

// renewNode is makeNode, but also replaces someone else's file that an earlier load of the module has left. With
// its old major, that file would give pods another driver's device.
func renewNode(l *ledger, file string, number host.DeviceNumber) error {
	if has, err := l.machine.DeviceNumber(file); err == nil && has != number {
		if err := l.machine.Files().Remove(file); err != nil {
			return fmt.Errorf("removing the outdated %s: %w", file, host.Cause(err))
		}
	}
	if err := makeNode(l, file, number); err != nil {
		return fmt.Errorf("%w. Check that the node's /dev is writable and has room", err)
	}
	if has, _ := l.machine.DeviceNumber(file); has != number {
		return fmt.Errorf("%s is not the character device %s. Remove that file", file, number)
	}
	return nil
}

// removeNode removes a device file if Riser has made it, and then its directory under /dev if that is empty.
func removeNode(l *ledger, file string) error {
	if _, made := l.Made[file]; !made {
		return nil
	}
	if err := l.remove(func(made string) bool { return made == file }); err != nil {
		return err
	}
	if dir := path.Dir(file); dir != "/dev" {
		_ = l.machine.Files().Remove(dir) // The directory stays if it holds anything else.
	}
	return nil
}

// storageMounts returns what libcufile reads: udev's records of disks, and the admin's configuration. The rest of
// /run/udev stays out, because it has the socket through which root controls udev.
func storageMounts(r host.Reader, driverRoot string) (mounts []*specs.Mount) {
	const udevData, config = "/run/udev/data", "/etc/cufile.json"
	if r.Exists(udevData) {
		mounts = append(mounts, readOnlyMount(udevData, udevData))
	}
	for _, root := range []string{driverRoot, "/"} {
		if source, file := findFile(r, root, config); file != nil {
			return append(mounts, readOnlyMount(source, config))
		}
	}
	return mounts
}
