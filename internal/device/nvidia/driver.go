package nvidia

import (
	"cmp"
	"errors"
	"fmt"

	"riser.io/riser/internal/device"
)

func (s *session) underVGPUManager(goal device.HostGoal) bool {
	return !goal.Driver.Changing() && s.site.Reader.Exists(vgpuModule)
}

// awaitsDriverPod reports whether Riser's own driver pod is not ready.
func (s *session) awaitsDriverPod(goal device.HostGoal) bool {
	starting := goal.Driver.Managed() && s.onHost == nil && !s.site.Reader.Exists(containerReadyFile)
	return starting || goal.Driver.Changing()
}

// findDriver sets s.driver to the driver's files, or says why there are none to use.
func (s *session) findDriver(goal device.HostGoal) error {
	if s.awaitsDriverPod(goal) {
		return errors.New("the driver pod is not ready")
	}
	r, paths := s.site.Reader, goal.HostPaths
	if goal.Driver.Managed() {
		paths.DriverInstallDir = containerRoot
	}
	installed, loaded := findInstalled(r, paths), loadedVersion(r)
	s.driver = cmp.Or(s.onHost, installed)
	// The host's files may be what is left of a driver that someone has since replaced.
	if installed != nil && loaded != "" && installed.version() == loaded && s.driver.version() != loaded {
		s.driver = installed
	}
	podReady := r.Exists(containerReadyFile)
	seenReady := s.foreignPod || podReady
	s.foreignPod = !goal.Driver.Managed() && s.driver != nil && s.driver.root == containerRoot && seenReady
	switch {
	case s.driver == nil:
		return errors.New(searched(paths))
	case s.foreignPod && !podReady: // The other operator's pod cannot unload the driver until Riser lets go.
		return errors.New("the driver pod that another operator runs has stopped. If this lasts, see that pod")
	default:
		return nil
	}
}

// checkModule returns an error unless the kernel module that goes with s.driver is loaded.
func (s *session) checkModule() error {
	switch version, loaded := s.driver.version(), loadedVersion(s.site.Reader); {
	case loaded == "":
		return fmt.Errorf("%s is installed, but the module nvidia is not loaded. Load it, after unloading nouveau", s.driver.library)
	case version != "" && version != loaded:
		return fmt.Errorf("%s does not match the loaded module, which is version %s. Reboot the node to finish the driver's upgrade", s.driver.library, loaded)
	default:
		return nil
	}
}

func obstacle(onHost *installation) string {
	return fmt.Sprintf("the host has a driver of its own (%s). Remove that, or set drivers.nvidia.source to Existing", onHost.library)
}
