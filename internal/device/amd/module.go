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
	if !readAge(r).cannotRebind(r, len(addresses)) {
		return rebind, nil
	}
	if obstacle := moduleObstacle(r, addresses); obstacle != "" {
		return nil, errors.New(obstacle)
	}
	return reloadModule, nil
}

// moduleObstacle says why the module cannot be reloaded once a hive is drained, and the way out, or returns "".
func moduleObstacle(r host.Reader, hive []string) string {
	const why = "this amdgpu cannot take the GPUs back unless the module is reloaded"
	bound, err := boundAddresses(r)
	if err != nil {
		return fmt.Sprintf("%s, and Riser failed in %v", why, err)
	}
	if i := slices.IndexFunc(bound, func(name string) bool { return !slices.Contains(hive, name) }); i >= 0 {
		return fmt.Sprintf("%s, and %s outside the XGMI hive needs it. Change to a newer amdgpu first", why, bound[i])
	}
	if !isHostModule(r) {
		return why + ", and the node's modprobe would not load the same one. Change to a newer amdgpu first, or install this one on the node"
	}
	return ""
}

// reloadObstacle is what chooseReload would say of a card's hive, for the planner to know before it drains that.
// The busy GPUs cannot be read now, and may be in the hive.
func (s *session) reloadObstacle(c *card, cards []*card, busy []string) string {
	if len(c.memoryModes) < 2 {
		return ""
	}
	var hive []string
	for _, other := range cards {
		if sameHive := len(other.nodes) > 0 && c.nodes[0].hive != 0 && other.nodes[0].hive == c.nodes[0].hive; sameHive || other == c {
			hive = append(hive, other.address)
		}
	}
	if !s.driverAge().cannotRebind(s.site.Reader, len(hive)) {
		return ""
	}
	return moduleObstacle(s.site.Reader, append(hive, busy...))
}

// sparesRunOut reports whether binding so many GPUs again would fail.
func (s *session) sparesRunOut(gpus int) bool {
	return tooFewSpares(s.site.Reader, gpus) && s.driverAge().keepsSpares
}

func tooFewSpares(r host.Reader, gpus int) bool { return takenSpares(r)+gpus*sparesPerGPU > maxSpares }

func takenSpares(r host.Reader) int {
	taken, _ := host.Glob(r.ReadDir, platformDir+sparePrefix+"*") // Without the directory there are no spares.
	return len(taken)
}

// age is what an older amdgpu cannot do until it is unloaded.
type age struct {
	// keepsSpares is true if it gives no spare back, and locksKFD if no process can open /dev/kfd once it has let go of a GPU.
	keepsSpares, locksKFD bool
}

// driverAge returns the age that the last scan read, or reads it if that scan found no driver ready.
func (s *session) driverAge() age {
	if known := s.age.Load(); known != nil {
		return *known
	}
	return readAge(s.site.Reader)
}

// readAge knows an older amdgpu by its lack of the functions that came with each cure.
func readAge(r host.Reader) age {
	symbols, _ := host.Attribute(r, "/proc/kallsyms") // A kernel need not have it.
	predates := func(cure, always string) bool {
		return strings.Contains(symbols, always) && !strings.Contains(symbols, cure)
	}
	return age{
		keepsSpares: predates("amdgpu_xcp_drm_dev_free", "amdgpu_xcp_drm_dev_alloc"),
		locksKFD:    predates("kgd2kfd_teardown_processes", "kgd2kfd_suspend"),
	}
}

// cannotRebind reports whether so many GPUs would be of no use if the driver let go of them and took them again.
func (a age) cannotRebind(r host.Reader, gpus int) bool {
	return a.locksKFD || a.keepsSpares && tooFewSpares(r, gpus)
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

// reloadModule is for idle GPUs that are all that amdgpu has. If it fails or is cut short, loadOwnDriver loads the module.
func reloadModule(ctx context.Context, m host.Machine, addresses []string) error {
	if err := m.Files().WriteFile(loadOwnDriverFile, nil, 0o644); err != nil {
		return err
	}
	if err := m.UnloadModule(driverName); err != nil {
		return fmt.Errorf("unloading the module: %w. End the processes that have %s open", err, kfdFile)
	}
	if err := m.Files().Remove(lockedFile); err != nil {
		return err
	}
	if err := m.LoadModule(ctx, driverName); err != nil {
		return fmt.Errorf("loading the module: %w. %s", err, pci.SeeKernelLog)
	}
	if err := awaitKFD(ctx, m, addresses); err != nil {
		return err
	}
	return m.Files().Remove(loadOwnDriverFile)
}
