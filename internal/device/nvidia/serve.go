package nvidia

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia/nvml"
)

// served is what the host was last made ready for. Observe describes the GPUs by this one reading,
// since a later reading could show a slice whose device files have yet to be made.
type served struct {
	observation device.Observation
	health      *healthReading
}

// EnsureHost implements device.Session.
func (s *session) EnsureHost(ctx context.Context, gpus []*device.Function, goal device.HostGoal) {
	ctx, done := s.bind(ctx)
	defer done()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.served, s.hostErr, s.justLoaded = nil, nil, false
	if s.mustStayClosed(boundAddresses(gpus)) {
		return
	}
	s.ledger.load()
	m := s.site.Machine
	s.undoUnbinds(ctx, boundAddresses(gpus))
	defer s.restoreKernelPersistence(ctx, boundAddresses(gpus))
	if podGone := !goal.Driver.Managed() && !goal.Driver.Changing(); podGone {
		if s.hostErr = s.clearLeftovers(); s.hostErr != nil {
			return
		}
	}
	forgetUnbinds(m, gpus)
	s.removeStrandedMPS()
	if goal.Use == device.UseClean {
		defer s.forgetMPS() // Only Retain leaves a daemon, whose clients run on.
		if s.hostErr = s.disconnect(); s.hostErr == nil {
			s.hostErr = errors.Join(s.dropFeatures(device.Features{}), removeHook(m), forgetVGPUTypes(m, gpus), s.ledger.discard(), s.discardMade(), removeWithDir(m, pathsFile))
		}
		return
	}
	goal.HostPaths = s.pathsInForce(goal)
	s.onHost = findOnHost(m, goal.HostPaths)
	s.xids.follow(goal.Health)
	var err error
	switch s.served, err = s.serve(ctx, gpus, goal); {
	case err != nil && s.released.Now().Running > 0:
		// The library may have failed over the GPU that is leaving, which must not cost the others their place.
		_ = s.disconnect() // The first scan after the step meets the same error, and reports it.
	case err != nil:
		s.hostErr = errors.Join(err, removeReadyFile(&s.ledger))
	case s.conn != nil:
		s.rememberPaths(goal.HostPaths)
	}
}

// serve loads the driver, keeps a child that has it open, and makes the files that containers need.
func (s *session) serve(ctx context.Context, gpus []*device.Function, goal device.HostGoal) (*served, error) {
	if s.probe = nil; s.underVGPUManager(goal) {
		return nil, s.disconnect()
	}
	if err := s.loadDriver(ctx, gpus, goal); err != nil {
		s.driver = nil
		defer s.endIdleServers(ctx)
		return nil, errors.Join(err, s.disconnect())
	}
	// The features come first, so that their device files get links in /dev/char with the others.
	statuses, edits := s.provideFeatures(ctx, goal)
	bound := boundAddresses(gpus)
	if len(bound) == 0 { // The library does not load without a GPU.
		return &served{}, s.disconnect()
	}
	var now *served
	err := s.withBackoff(startingChild, func() (err error) {
		now, err = s.prepareGPUs(ctx, bound)
		return err
	})
	if err != nil {
		return nil, err
	}
	now.observation.Driver.Features = statuses
	for _, gpu := range now.observation.GPUs {
		gpu.FeatureEdits = edits
	}
	if err := checkFabric(now.health.survey.GPUs, now.health.unmanagedSwitch, &now.observation); err != nil {
		return nil, err
	}
	s.superviseMPS(now.health.survey.GPUs, now.observation.GPUs, goal.Tested)
	if err := errors.Join(writeReadyFile(&s.ledger, s.driver), s.ledger.save()); err != nil {
		return nil, err
	}
	return now, nil
}

// loadDriver sets s.driver to a driver that is loaded, or says why there is none.
func (s *session) loadDriver(ctx context.Context, gpus []*device.Function, goal device.HostGoal) error {
	m := s.site.Machine
	// A reboot brings nouveau back, and the driver pod cannot start until nouveau has gone.
	if goal.Driver.Managed() && s.awaitsDriverPod(goal) {
		if err := errors.Join(unloadNouveau(m), s.loadForSubnetManager(ctx)); err != nil {
			return err
		}
	}
	if err := s.findDriver(goal); err != nil {
		return err
	}
	// The module does not load while VFIO has every GPU.
	if s.driver.onHost && slices.ContainsFunc(gpus, func(f *device.Function) bool { return !f.OnVFIO() }) {
		s.justLoaded = loadedVersion(m) == ""
		if err := s.withBackoff(loadingModules, func() error { return loadModules(ctx, m) }); err != nil {
			return err
		}
		s.loadModeset(ctx)
	}
	return s.checkModule()
}

// prepareGPUs reads the GPUs, makes their device files, and gives each its Access.
func (s *session) prepareGPUs(ctx context.Context, bound []string) (*served, error) {
	// The XIDs are taken first, so that the ECC counts are no older than they are.
	s.contained = append(s.contained, s.xids.takeContained()...)
	if err := s.connect(ctx, bound); err != nil {
		return nil, err
	}
	if len(s.contained) > 0 {
		s.conn.seen.Store(nil)
	}
	seen, err := s.conn.read(ctx, s.site)
	if err != nil {
		return nil, err
	}
	gpus, released := seen.survey.GPUs, s.released.Now().Addresses
	// The child may have started in the moment before the kernel began to refuse a leaving GPU.
	if slices.ContainsFunc(gpus, func(gpu nvml.GPU) bool { return slices.Contains(released, gpu.Address) }) {
		return nil, errReleased
	}
	if c := s.conn; c.listed != seen.files {
		c.listed, c.common, c.edits = seen.files, nil, nil
	}
	s.ignoreContainedECC(gpus, s.contained)
	s.contained = nil
	s.ledger.noteLinks(gpus)
	now := &served{s.describe(seen.survey), &healthReading{survey: seen.survey, bound: bound, unmanagedSwitch: seen.unmanagedSwitch}}
	if err := s.ensureDeviceNodes(gpus, &now.observation); err != nil {
		return nil, err
	}
	now.health.withoutFiles, err = s.conn.setAccess(ctx, s.site.Reader, now.observation.GPUs)
	return now, err
}

// ignoreContainedECC puts the memory errors of the contained GPUs down to their ignored XID. A count that
// has fallen means a reset.
func (s *session) ignoreContainedECC(gpus []nvml.GPU, contained []string) {
	for _, gpu := range gpus {
		if slices.Contains(contained, gpu.Address) || gpu.UncorrectableECC < s.ledger.ContainedECC[gpu.Address] {
			s.ledger.ContainedECC[gpu.Address] = gpu.UncorrectableECC
		}
	}
}

// ensureDeviceNodes makes the device files that containers need, and leaves out of found each GPU for which that fails.
func (s *session) ensureDeviceNodes(gpus []nvml.GPU, found *device.Observation) error {
	failed, err := makeNodes(&s.ledger, s.driver.devRoot, gpus)
	if err != nil {
		return err
	}
	for _, address := range slices.Sorted(maps.Keys(failed)) {
		delete(found.GPUs, address)
		found.Driver.Message = fmt.Sprintf("%s lacks a device file: %v. Check that the node's /dev is writable and has room", address, failed[address])
	}
	return linkNodes(&s.ledger, append(listNodes(s.site.Reader, s.driver.devRoot), s.featureNodes...))
}
