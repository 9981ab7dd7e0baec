package nvidia

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia/nvml"
)

// serve surveys through a child that stays, and readies the host for containers.
func (s *session) serve(ctx context.Context, bound []string, config device.SurveyConfig) (device.Survey, error) {
	s.glance = nil
	version := loadedVersion(s.site.Reader)
	// XIDs are taken first, so that the reading is no older than they are.
	xids, contained := s.xids.open(config, version), s.xids.takeContained()
	var survey device.Survey
	var read nvml.Survey
	err := s.children.try(s.driver, func() error {
		if err := s.connect(ctx, bound, version); err != nil {
			return err
		}
		if len(contained) > 0 {
			s.conn.seen.Store(nil)
		}
		seen, err := s.conn.read(ctx, s.site)
		if err != nil {
			return err
		}
		read = seen.survey
		if c := s.conn; c.listed != seen.files {
			c.listed, c.common, c.edits = seen.files, nil, nil
		}
		s.excuseECC(read.GPUs, contained)
		survey = s.conclude(read, bound, xids, config)
		return s.furnish(ctx, read.GPUs, &survey)
	})
	if err != nil {
		return device.Survey{}, err
	}
	if err := s.checkFabric(read.GPUs, &survey); err != nil {
		return device.Survey{}, err
	}
	return survey, errors.Join(writeReadyFile(&s.ledger, s.driver), s.ledger.save())
}

// conclude turns what the child says into a survey, but for the GPUs' Access.
func (s *session) conclude(read nvml.Survey, bound []string, xids map[string]device.Fault, config device.SurveyConfig) device.Survey {
	return device.Survey{
		Driver: driverStatus(s.site.Reader, read.DriverVersion, read.CUDAVersion),
		GPUs:   describe(read.GPUs, s.ledger.Profiles),
		Faults: symptoms{health: config.Health, survey: read, xids: xids, containedECC: s.ledger.ContainedECC}.judge(bound),
	}
}

// excuseECC puts the memory errors of the contained GPUs down to their ignored XID. A count that
// has fallen means a reset.
func (s *session) excuseECC(gpus []nvml.GPU, contained []string) {
	for _, gpu := range gpus {
		if slices.Contains(contained, gpu.Address) || gpu.UncorrectableECC < s.ledger.ContainedECC[gpu.Address] {
			s.ledger.ContainedECC[gpu.Address] = gpu.UncorrectableECC
		}
	}
}

// furnish gives the host the device files that containers need, and the survey's GPUs their Access.
func (s *session) furnish(ctx context.Context, gpus []nvml.GPU, survey *device.Survey) error {
	failed, err := makeNodes(&s.ledger, s.driver.devRoot, gpus)
	if err != nil {
		return err
	}
	for _, address := range slices.Sorted(maps.Keys(failed)) {
		delete(survey.GPUs, address)
		survey.Driver.Message = fmt.Sprintf("%s lacks a device file: %v. Check that the node's /dev is writable and has room", address, failed[address])
	}
	if err := linkNodes(&s.ledger, listNodes(s.site.Reader, s.driver.devRoot)); err != nil {
		return err
	}
	faults, err := s.conn.grant(ctx, survey.GPUs, findLdconfig(s.site.Reader))
	if err != nil {
		return err
	}
	for address, fault := range faults {
		survey.Faults[address] = append(survey.Faults[address], fault)
	}
	return nil
}

// checkFabric returns an error until Fabric Manager has set up the NVSwitches, without which CUDA
// cannot start. A GPU that is later than the others, as after a reset, is only left out of the survey.
func (s *session) checkFabric(gpus []nvml.GPU, survey *device.Survey) error {
	const advice = "If this lasts, check the service nvidia-fabricmanager"
	var waiting []string
	registered := false
	for _, gpu := range gpus {
		switch gpu.Fabric.State {
		case nvml.FabricNotStarted, nvml.FabricInProgress:
			waiting = append(waiting, gpu.Address)
			delete(survey.GPUs, gpu.Address)
		case nvml.FabricReady, nvml.FabricFailed:
			registered = true
		}
	}
	// GPUs before Hopper do not register with it, so there the process has to do.
	s.conn.fabricUp = s.conn.fabricUp || registered || len(waiting) == 0 && !lacksFabricManager(s.site.Reader)
	if !s.conn.fabricUp || len(waiting) > 0 && !registered {
		return errors.New("the GPUs are on an NVSwitch, which Fabric Manager has not set up yet. " + advice)
	}
	if len(waiting) > 0 {
		survey.Driver.Message = "Fabric Manager has not registered " + strings.Join(waiting, ", ") + " yet. " + advice
	}
	return nil
}
