package nvidia

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/host"
)

// errReleased says that a release keeps the GPUs from being read.
var errReleased = errors.New("a step has the driver")

// Observe implements device.Session.
func (s *session) Observe(ctx context.Context, gpus []*device.Function, goal device.HostGoal, journalled map[string][]device.Fault) device.Observation {
	ctx, done := s.bind(ctx)
	defer done()
	s.mu.Lock()
	defer s.mu.Unlock()

	r, wanted := s.site.Reader, goal.HostPaths
	goal.HostPaths = s.pathsInForce(goal)
	s.onHost = findOnHost(r, goal.HostPaths)
	loaded := loadedVersion(r)
	xids := s.xids.open(goal.Health, journalled, loaded)
	found, read, err := s.readGPUs(ctx, gpus, goal)
	duringRelease := err != nil && s.released.Now().Running > 0
	switch {
	case duringRelease, errors.Is(err, errReleased):
		stale := s.last
		stale.Stale, stale.Rescan = true, false
		stale.Faults = s.withMPSFaults(withXIDs(stale.Faults, xids))
		return stale
	case err != nil:
		found = device.Observation{Faults: faultsWhileUnreadable(xids, journalled, loaded), Awaited: driverFiles(goal.HostPaths)}
		found.Driver.Message = err.Error()
	case read != nil:
		found.Faults = healthInputs{*read, xids, s.ledger.ContainedECC, s.followTrends(*read)}.faults()
	case found.GPUs != nil && !s.underVGPUManager(goal): // Only the kernel has described them.
		found.Faults = faultsWhileUnreadable(xids, journalled, loaded)
	}
	found.Faults = s.withMPSFaults(found.Faults)
	if goal.HostPaths != v1alpha1.DefaultHostPaths() {
		found.Driver.HostPaths = new(goal.HostPaths)
	}
	if goal.HostPaths != wanted {
		found.Driver.RejectedHostPaths = &wanted
	}
	found.Driver.Ready, found.Driver.Version = err == nil, cmp.Or(found.Driver.Version, loaded)
	found.Rescan = s.justLoaded && found.Driver.Ready
	expected := s.onHost != nil || goal.Driver != device.DriverOwn
	if found.Driver.Idle = expected && allOnVFIO(gpus); found.Driver.Idle && err != nil && loaded == "" {
		found.Driver.Message = "it cannot load while VFIO has every GPU, and will start once a pool for containers has one"
	}
	// These are told before any policy wants a driver, so that a preview can show them.
	switch found.Driver.Preinstalled = s.onHost != nil; {
	case s.onHost != nil && goal.Driver.Managed():
		found.Driver.Obstacle = obstacle(s.onHost)
	case s.onHost != nil:
	case !goal.Driver.Managed() && !goal.Driver.Changing() && loaded != "" && r.Exists(containerReadyFile):
		found.Driver.Obstacle = "another operator's driver pod runs on the node. Drain the node's GPU pods and remove that pod, or if it has gone, delete " + containerReadyFile
	}
	s.last = found
	return found
}

// readGPUs describes the driver and its GPUs, and returns what their health is judged by if NVML was asked.
// It returns an error if the driver is not ready.
func (s *session) readGPUs(ctx context.Context, gpus []*device.Function, goal device.HostGoal) (device.Observation, *healthReading, error) {
	r, bound := s.site.Reader, boundAddresses(gpus)
	switch {
	case s.released.Now().WholeDriver:
		return device.Observation{}, nil, errReleased
	case s.hostErr != nil:
		return device.Observation{}, nil, s.hostErr
	case s.underVGPUManager(goal):
		found, err := observeVGPUs(r, gpus)
		return found, nil, err
	case s.site.Machine == nil:
		return observeKernel(r, bound)
	case s.mustStayClosed(bound), goal.Use == device.UseServe && s.served == nil:
		return device.Observation{}, nil, errReleased
	case goal.Use == device.UseServe:
		return s.served.observation, s.served.health, nil
	}
	if err := s.findDriver(goal); err != nil {
		s.driver = nil
		return device.Observation{}, nil, err
	}
	if err := s.checkModule(); err != nil || len(bound) == 0 { // The library does not load without a GPU.
		return device.Observation{}, nil, err
	}
	if _, err := s.site.Machine.Helper(nvml.Program); err != nil {
		return observeKernel(r, bound)
	}
	survey, err := s.probeOnce(ctx, bound)
	return s.describe(survey), &healthReading{survey: survey, bound: bound}, err
}

// observeKernel runs nothing, and so knows nothing of MIG or of health.
func observeKernel(r host.Reader, bound []string) (device.Observation, *healthReading, error) {
	if loadedVersion(r) == "" {
		return device.Observation{}, nil, errors.New("the module nvidia is not loaded. Install a driver, or set drivers.nvidia.source to Container")
	}
	return device.Observation{GPUs: describedByKernel(r, bound)}, nil, nil
}

// describe turns what the child says into an observation, but for the faults and the GPUs' Access.
func (s *session) describe(survey nvml.Survey) device.Observation {
	s.ledger.load()
	facts := map[string]string{factCUDA: survey.CUDAVersion}
	if machine, _ := host.Attribute(s.site.Reader, "/sys/class/dmi/id/product_name"); machine != "" {
		facts[factMachine] = machine
	}
	found := device.Observation{Driver: v1alpha1.DriverStatus{Version: survey.DriverVersion, Facts: facts}, GPUs: s.describeGPUs(survey.GPUs)}
	return s.describeMPS(survey.GPUs, found)
}

// faultsWhileUnreadable returns the faults that hold while the GPUs cannot be read. Only unloading the driver ends those.
func faultsWhileUnreadable(xids map[string]device.Fault, journalled map[string][]device.Fault, loadedVersion string) map[string][]device.Fault {
	faults := map[string][]device.Fault{}
	for address, xid := range xids {
		faults[address] = []device.Fault{xid}
	}
	for address, earlier := range journalled {
		if others := slices.DeleteFunc(slices.Clone(earlier), isXID); loadedVersion != "" && len(others) > 0 {
			faults[address] = append(faults[address], others...)
		}
	}
	return faults
}

// withXIDs returns a copy of faults that has each GPU's latest XID.
func withXIDs(faults map[string][]device.Fault, xids map[string]device.Fault) map[string][]device.Fault {
	faults = orEmpty(maps.Clone(faults))
	for address, xid := range xids {
		if !slices.ContainsFunc(faults[address], xid.Continues) {
			faults[address] = append([]device.Fault{xid}, slices.DeleteFunc(slices.Clone(faults[address]), isXID)...)
		}
	}
	return faults
}

// probeLife is how long a probe is good for. Opening the driver can take seconds.
const probeLife = time.Minute

// cachedProbe is a reading through a child that was ended again at once.
type cachedProbe struct {
	driver *installation
	bound  []string
	survey nvml.Survey
	until  time.Time
}

// probeOnce reads the GPUs without keeping the driver open.
func (s *session) probeOnce(ctx context.Context, bound []string) (survey nvml.Survey, err error) {
	if p := s.probe; p != nil && p.driver.same(s.driver) && slices.Equal(p.bound, bound) && time.Now().Before(p.until) {
		return p.survey, nil
	}
	err = s.withBackoff(startingChild, func() error {
		client, err := s.start(ctx, nil, nil)
		if err != nil {
			return err
		}
		if survey, err = client.Survey(ctx); err == nil {
			s.probe = &cachedProbe{driver: s.driver, bound: bound, survey: survey, until: time.Now().Add(probeLife)}
		}
		return errors.Join(err, client.Close())
	})
	return survey, err
}
