package nvidia

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"riser.io/riser/internal/host"
)

// loadModules loads a host's own driver, which is otherwise loaded only once a privileged program needs it.
func loadModules(ctx context.Context, m host.Machine) error {
	for _, module := range []string{kernelDriver, "nvidia_uvm"} {
		if err := m.LoadModule(ctx, module); err != nil {
			return fmt.Errorf("loading the module %s of the host's driver: %w. See the kernel's log", module, err)
		}
	}
	return nil
}

// loadModeset loads the module behind /dev/nvidia-modeset, once for each driver. Only graphics need it, and
// some installations for servers lack it, so a failure is no error.
func (s *session) loadModeset(ctx context.Context) {
	if s.justLoaded || !s.triedModeset.same(s.driver) {
		s.triedModeset = s.driver
		_ = s.site.Machine.LoadModule(ctx, "nvidia_modeset")
	}
}

// clearHost removes what would keep a driver container from starting. It leaves GPUs on VFIO alone.
func clearHost(m host.Machine) error {
	if err := clearDriver(m, unloadWithRetry); err != nil {
		return err
	}
	return unloadNouveau(m)
}

// clearDriver removes the modules, the mount and the files of a driver container that has ended.
func clearDriver(m host.Machine, unload func(host.Machine, string) error) error {
	// Each module comes before the modules that it depends on.
	for _, module := range []string{
		"nvidia_drm", "nvidia_modeset", "nvidia_uvm", "nvidia_peermem", "nvidia_fs", "gdrdrv", "nvidia_vgpu_vfio", kernelDriver,
	} {
		if !m.Exists("/sys/module/" + module) {
			continue
		}
		if err := unload(m, module); err != nil {
			return fmt.Errorf("unloading the module %s: %w. Stop what uses the GPUs, such as another driver pod, or reboot the node", module, err)
		}
	}
	if m.Exists(containerRoot) {
		if err := m.Unmount(containerRoot); err != nil {
			return fmt.Errorf("unmounting the old driver at %s: %w", containerRoot, err)
		}
	}
	return errors.Join(m.Files().Remove(containerPIDFile), m.Files().Remove(containerReadyFile), clearNotes(m))
}

// unloadWithRetry allows for a module staying busy a little after its last user has ended.
func unloadWithRetry(m host.Machine, module string) error {
	busy := func(err error) bool { return errors.Is(err, syscall.EBUSY) }
	return retry.OnError(wait.Backoff{Steps: 5, Duration: 200 * time.Millisecond}, busy, func() error { return m.UnloadModule(module) })
}

func unloadNouveau(m host.Machine) error {
	if !m.Exists("/sys/module/nouveau") {
		return nil
	}
	if err := m.UnloadModule("nouveau"); err != nil {
		return fmt.Errorf("unloading nouveau, which keeps NVIDIA's driver from the GPUs: %w. Boot with modprobe.blacklist=nouveau", err)
	}
	return nil
}
