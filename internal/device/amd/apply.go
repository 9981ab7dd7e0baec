package amd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// Apply implements device.Session.
func (s *session) Apply(ctx context.Context, step device.Step) error {
	m := s.site.Machine
	if err := s.lockDriver(ctx); err != nil {
		return err
	}
	defer s.unlockDriver()
	switch step.Action {
	case ActionSetCompute:
		defer s.changing.Add(step.Function.Address)()
		return setCompute(m, step.Function.Address, step.Value)
	case ActionSetMemory:
		return s.setMemory(ctx, m, step)
	case device.ActionSetPowerLimit:
		return limitPower(m, step.Function.Address, step.Value)
	case device.ActionSwitchDriver:
		if s.backoff.Get(driverName) > minBackoff { // A GPU that does not bind must not put off the node's own driver.
			s.retrySoon()
		}
		s.failure.Store(nil)
		return switchDriver(m, step.Value != "", s.sealed.Load())
	default:
		return fmt.Errorf("amdgpu has no step %s", step.Action)
	}
}

func setCompute(m host.Machine, address, mode string) error {
	before, err := boundModes(m, address)
	if err != nil || before.compute == mode {
		return err
	}
	switch err := host.Cause(m.WriteAttribute(pci.Path(address, computeAttribute), mode)); {
	case errors.Is(err, syscall.EBUSY):
		return fmt.Errorf("the driver refused: %w. End the processes that use the GPU; an older amdgpu also refuses while any process has %s open", err, kfdFile)
	case errors.Is(err, syscall.EINVAL):
		return fmt.Errorf("the driver refused %s with the memory mode %s: %w. Choose another pair of modes", mode, before.memory, err)
	case err != nil:
		return fmt.Errorf("the driver refused: %w. %s", err, pci.SeeKernelLog)
	}
	after, err := boundModes(m, address)
	if err == nil && after.compute != mode {
		return fmt.Errorf("the driver accepted the write, but the compute mode is %q. %s", after.compute, pci.SeeKernelLog)
	}
	return err
}

// setMemory brings a hive to a memory mode, and leaves no request for another in the driver.
func (s *session) setMemory(ctx context.Context, m host.Machine, step device.Step) error {
	address := step.Function.Address
	now, err := boundModes(m, address)
	if done := now.memory == step.Value && !requestPending(m, address, now.memory); done || err != nil {
		return err
	}
	members, err := drainedHive(m, step)
	if err != nil {
		return err
	}
	if absent := absentPeers(members[0], readGPUs(m), slices.Concat(reloading(m)...)); absent != nil {
		return errors.New(needsPeers(absent))
	}
	addresses := make([]string, len(members))
	for i, c := range members {
		addresses[i] = c.address
	}
	defer s.changing.Add(addresses...)()

	// The driver ignores a request for the mode that is in force, so the only way to be rid of an
	// earlier request is to carry it out first.
	if now.memory == step.Value {
		if now, err = s.switchMemory(ctx, m, address, addresses, requests(m)[address]); err != nil {
			return err
		}
	}
	if now.memory != step.Value {
		if now, err = s.switchMemory(ctx, m, address, addresses, step.Value); err != nil {
			return err
		}
	}
	if now.memory != step.Value {
		return fmt.Errorf("amdgpu was reloaded, but the memory mode is %q. The GPU's firmware may be too old to switch it. %s", now.memory, pci.SeeKernelLog)
	}
	return keepCompute(m, members)
}

// switchMemory asks for a memory mode, has the driver let go of the hive and take it again, and returns the GPU's new modes.
func (s *session) switchMemory(ctx context.Context, m host.Machine, address string, hive []string, mode string) (modes, error) {
	reload, err := chooseReload(m, hive)
	if err != nil {
		return modes{}, err
	}
	earlier := requests(m)[address]
	if err := noteRequest(m, hive, mode); err != nil {
		return modes{}, err
	}
	if err := m.WriteAttribute(pci.Path(address, memoryAttribute), mode); err != nil {
		return modes{}, errors.Join(fmt.Errorf("the driver refused: %w. %s", host.Cause(err), pci.SeeKernelLog), noteRequest(m, hive, earlier))
	}
	if err := reload(ctx, m, hive); err != nil {
		s.retrySoon()
		return modes{}, fmt.Errorf("reloading amdgpu for the XGMI hive: %w", err)
	}
	if err := noteRequest(m, hive, ""); err != nil {
		return modes{}, err
	}
	return boundModes(m, address)
}

// drainedHive returns the cards that a reload takes down, which must all be among those that the step affects.
func drainedHive(r host.Reader, step device.Step) ([]*card, error) {
	cards, err := readBoundCards(r)
	if err != nil {
		return nil, err
	}

	own := slices.IndexFunc(cards, func(c *card) bool { return c.address == step.Function.Address && len(c.nodes) > 0 })
	if own < 0 {
		return nil, fmt.Errorf("KFD does not list the GPU, so its XGMI hive is unknown. %s", pci.SeeKernelLog)
	}
	members, hive := []*card{}, cards[own].nodes[0].hive
	for i, c := range cards {
		sameHive := hive != 0 && len(c.nodes) > 0 && c.nodes[0].hive == hive
		if i != own && !sameHive {
			continue
		}
		if i != own && !slices.ContainsFunc(step.Affects, func(f *device.Function) bool { return f.Ref().Device() == c.address }) {
			return nil, fmt.Errorf("%s has joined the XGMI hive since the step was planned, and may be in use", c.address)
		}
		members = append(members, c)
	}
	return members, nil
}

// keepCompute gives cards back the compute modes that they had before a reload, where those still fit.
func keepCompute(m host.Machine, before []*card) error {
	for _, was := range before {
		if slices.Contains(readCard(m, was.address).computeModes, was.compute) {
			// An older driver lists modes that it then refuses.
			if err := setCompute(m, was.address, was.compute); err != nil && !errors.Is(err, syscall.EINVAL) {
				return fmt.Errorf("putting %s back in %s: %w", was.address, was.compute, err)
			}
		}
	}
	return nil
}

// boundModes returns the modes of a GPU that must be on amdgpu.
func boundModes(r host.Reader, address string) (modes, error) {
	if !onDriver(r, address) {
		return modes{}, fmt.Errorf("the GPU is not on amdgpu. %s", pci.SeeKernelLog)
	}
	now, err := readModes(r, address)
	if err != nil {
		return now, fmt.Errorf("reading the partition modes: %w. The GPU may be in a reset", err)
	}
	return now, nil
}
