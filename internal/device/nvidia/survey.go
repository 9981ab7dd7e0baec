package nvidia

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
)

// Survey implements device.Session.
func (s *session) Survey(ctx context.Context, gpus []*device.Function, config device.SurveyConfig) device.Survey {
	ctx, done := s.bind(ctx)
	defer done()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.releases > 0 {
		return s.last
	}

	r, wanted := s.site.Reader, config.HostPaths
	config.HostPaths = s.pathsInForce(config)
	s.onHost = findOnHost(r, config.HostPaths)
	before := loadedVersion(r)
	survey, err := s.survey(ctx, gpus, config)
	if err != nil {
		survey = device.Survey{Faults: s.standingFaults(config)}
		if config.Serving && s.site.Machine != nil {
			err = errors.Join(err, removeReadyFile(&s.ledger))
		}
		survey.Driver.Message, survey.Awaited = err.Error(), signs(config.HostPaths)
	} else if s.conn != nil { // Only serving keeps a child.
		s.rememberPaths(config.HostPaths)
	}
	if config.HostPaths != v1alpha1.DefaultHostPaths() {
		survey.Driver.HostPaths = new(config.HostPaths)
	}
	if config.HostPaths != wanted {
		survey.Driver.RejectedHostPaths = &wanted
	}
	loaded := loadedVersion(r) // The survey may have loaded it.
	survey.Driver.Ready, survey.Driver.Version = err == nil, cmp.Or(survey.Driver.Version, loaded)
	survey.Outdated = before == "" && survey.Driver.Ready
	// The obstacle is told before any policy wants a driver, so that a preview can show it.
	switch {
	case s.onHost != nil:
		survey.Driver.Obstacle = obstacle(s.onHost)
	case !config.Managed && !config.Paused && loaded != "" && r.Exists(containerReadyFile):
		survey.Driver.Obstacle = "another operator's driver pod runs on the node. Drain the node's GPU pods and remove that pod, or if it has gone, delete " + containerReadyFile
	}
	s.last = survey
	return survey
}

func obstacle(onHost *installation) string {
	return fmt.Sprintf("the host has a driver of its own (%s). Remove that, or set drivers.nvidia.source to Existing", onHost.library)
}

// survey returns an error if the driver is not ready.
func (s *session) survey(ctx context.Context, gpus []*device.Function, config device.SurveyConfig) (device.Survey, error) {
	m, bound := s.site.Machine, boundAddresses(gpus)
	if m != nil {
		s.ledger.load()
	}
	if m != nil && !config.Serving {
		if err := s.standDown(gpus, config.Tidy); err != nil {
			return device.Survey{}, err
		}
	}
	if s.site.Reader.Exists(vgpuModule) && !config.Paused {
		return surveyVGPUs(s.site.Reader, gpus), s.disconnect()
	}
	if m == nil {
		return s.surveyKernel(bound, config)
	}
	if err := s.findDriver(ctx, gpus, config); err != nil {
		s.driver, s.glance = nil, nil
		return device.Survey{}, errors.Join(err, s.disconnect())
	}
	switch {
	case len(bound) == 0: // The library does not load without a GPU.
		return device.Survey{}, s.disconnect()
	case !config.Serving:
		return s.look(ctx, bound, config)
	default:
		return s.serve(ctx, bound, config)
	}
}

// standDown lets go of the driver and, if asked to, removes what serving has put on the host.
func (s *session) standDown(gpus []*device.Function, tidy bool) error {
	if err := s.disconnect(); err != nil || !tidy {
		return err
	}
	return errors.Join(removeHook(s.site.Machine), forgetVGPUTypes(s.site.Machine, gpus), s.ledger.discard(), removeWithDir(s.site.Machine, pathsFile))
}

// findDriver sets s.driver to a driver that is loaded, or says why there is none.
func (s *session) findDriver(ctx context.Context, gpus []*device.Function, config device.SurveyConfig) error {
	r, m, paths := s.site.Reader, s.site.Machine, config.HostPaths
	if config.Managed {
		paths.DriverInstallDir = containerRoot
	}
	if config.Paused || config.Managed && s.onHost == nil && !r.Exists(containerReadyFile) {
		// A reboot brings nouveau back, and the driver pod cannot start until it has gone.
		if config.Serving && config.Managed {
			if err := unloadNouveau(m); err != nil {
				return err
			}
		}
		return errors.New("the driver pod is not ready")
	}

	installed, loaded := findInstalled(r, paths), loadedVersion(r)
	s.driver = cmp.Or(s.onHost, installed)
	// The host's files may be what is left of a driver that someone has since replaced.
	if installed != nil && loaded != "" && installed.version() == loaded && s.driver.version() != loaded {
		s.driver = installed
	}
	podReady := r.Exists(containerReadyFile)
	s.foreignPod = !config.Managed && s.driver != nil && s.driver.root == containerRoot && (s.foreignPod || podReady)
	switch {
	case s.driver == nil:
		return errors.New(searched(paths))
	case s.foreignPod && !podReady: // It cannot unload the driver until Riser lets go.
		return errors.New("the driver pod that another operator runs has stopped. If this lasts, see that pod")
	}
	// The module does not load while VFIO has every GPU.
	if s.driver.onHost && config.Serving && slices.ContainsFunc(gpus, func(f *device.Function) bool { return !f.OnVFIO() }) {
		if err := s.modprobes.try(s.driver, func() error { return loadModules(ctx, m) }); err != nil {
			return err
		}
		loaded = loadedVersion(r)
	}
	switch version := s.driver.version(); {
	case loaded == "":
		return fmt.Errorf("%s is installed, but the module nvidia is not loaded. Load it, after unloading nouveau", s.driver.library)
	case version != "" && version != loaded:
		return fmt.Errorf("%s does not match the loaded module, which is version %s. Reboot the node to finish the driver's upgrade", s.driver.library, loaded)
	default:
		return nil
	}
}

// surveyKernel runs nothing, and so knows nothing of MIG or of health.
func (s *session) surveyKernel(bound []string, config device.SurveyConfig) (device.Survey, error) {
	if loadedVersion(s.site.Reader) == "" {
		return device.Survey{}, errors.New("the module nvidia is not loaded. Install a driver, or set drivers.nvidia.source to Container")
	}
	return device.Survey{GPUs: describedByKernel(s.site.Reader, bound), Faults: s.standingFaults(config)}, nil
}

// standingFaults returns the faults that hold while the GPUs cannot be read. Only the driver's going ends those.
func (s *session) standingFaults(config device.SurveyConfig) map[string][]device.Fault {
	version, faults := loadedVersion(s.site.Reader), map[string][]device.Fault{}
	for address, xid := range s.xids.open(config, version) {
		faults[address] = []device.Fault{xid}
	}
	for address, journalled := range config.Faults {
		if others := slices.DeleteFunc(slices.Clone(journalled), isXID); version != "" && len(others) > 0 {
			faults[address] = append(faults[address], others...)
		}
	}
	return faults
}

// driverStatus returns what a driver that answers says of itself and of the machine.
func driverStatus(r host.Reader, version, cuda string) v1alpha1.DriverStatus {
	facts := map[string]string{factCUDA: cuda}
	if machine, _ := host.Attribute(r, "/sys/class/dmi/id/product_name"); machine != "" {
		facts[factMachine] = machine
	}
	return v1alpha1.DriverStatus{Version: version, Facts: facts}
}
