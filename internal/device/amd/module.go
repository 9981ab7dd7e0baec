package amd

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device/gpu"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// amdgpu takes so many spares each time that it binds a GPU that can be partitioned, and fails to
// bind once it has taken maxSpares.
const (
	sparesPerGPU = 7
	maxSpares    = 64
)

// reloader has the driver let go of some GPUs and take them again.
type reloader func(ctx context.Context, m host.Machine, addresses []string) error

// chooseReload returns a way to reload a hive that brings all its GPUs back, or says why there is none.
func chooseReload(r host.Reader, addresses []string) (reloader, error) {
	const why = "this amdgpu cannot bind so many GPUs a second time unless the module is reloaded"
	if !sparesRunOut(r, len(addresses)) {
		return rebind, nil
	}
	bound, err := boundAddresses(r)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(bound, func(name string) bool { return !slices.Contains(addresses, name) }); i >= 0 {
		return nil, fmt.Errorf("%s, and %s outside the XGMI hive needs it. Use a newer amdgpu", why, bound[i])
	}
	if !isHostModule(r) {
		return nil, errors.New(why + ", and the node's modprobe would not load the same one. Use a newer amdgpu, or install it on the node")
	}
	return reloadModule, nil
}

// sparesRunOut reports whether binding so many GPUs again would fail. An older amdgpu gives no
// spare back until it is unloaded, and is known by its lack of the function for that.
func sparesRunOut(r host.Reader, gpus int) bool {
	taken, _ := host.Glob(r.ReadDir, platformDir+sparePrefix+"*") // Without the directory there are no spares.
	if len(taken)+gpus*sparesPerGPU <= maxSpares {
		return false
	}
	symbols, _ := host.Attribute(r, "/proc/kallsyms") // A kernel need not have it.
	return strings.Contains(symbols, "amdgpu_xcp_drm_dev_alloc") && !strings.Contains(symbols, "amdgpu_xcp_drm_dev_free")
}

// isHostModule reports whether the loaded amdgpu is the module that the node's modprobe finds, and was not
// brought by KMM in an image.
func isHostModule(r host.Reader) bool {
	if allowed, err := gpu.Allowed(r, v1alpha1.VendorAMD); err != nil || allowed != "" {
		return false
	}
	file := ownModule(r)
	return file != "" && outOfTree(r) != strings.HasPrefix(file, "kernel/")
}

// ownModule returns the file of the amdgpu that the node's modprobe finds, or "" if it has none.
func ownModule(r host.Reader) string {
	for line := range strings.Lines(host.ModuleIndex(r, "modules.dep")) {
		if file, _, _ := strings.Cut(line, ":"); strings.HasPrefix(path.Base(file), driverName+".ko") {
			return file
		}
	}
	return ""
}

// outOfTree reports whether the loaded amdgpu was built apart from the kernel.
func outOfTree(r host.Reader) bool {
	return strings.Contains(host.Text(r, moduleDir+"taint"), "O")
}

// reloadModule is for GPUs that are all that amdgpu has. If it fails or is cut short, loadOwnDriver loads the module.
func reloadModule(ctx context.Context, m host.Machine, addresses []string) error {
	if err := m.Files().WriteFile(loadOwnDriverFile, nil, 0o644); err != nil {
		return err
	}
	if err := m.UnloadModule(driverName); err != nil {
		return fmt.Errorf("unloading the module: %w. End the processes that have %s open", err, kfdFile)
	}
	if err := m.LoadModule(ctx, driverName); err != nil {
		return fmt.Errorf("loading the module: %w. %s", err, pci.SeeKernelLog)
	}
	if err := awaitKFD(ctx, m, addresses); err != nil {
		return err
	}
	return m.Files().Remove(loadOwnDriverFile)
}
