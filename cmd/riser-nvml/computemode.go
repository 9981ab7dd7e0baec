//go:build cgo && linux

package main

import (
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	protocol "riser.io/riser/internal/device/nvidia/nvml"
)

var computeModes = map[protocol.ComputeMode]nvml.ComputeMode{
	protocol.ComputeDefault:    nvml.COMPUTEMODE_DEFAULT,
	protocol.ComputeExclusive:  nvml.COMPUTEMODE_EXCLUSIVE_PROCESS,
	protocol.ComputeProhibited: nvml.COMPUTEMODE_PROHIBITED,
}

// computeMode returns "" for a GPU that does not tell its mode.
func (s *Service) computeMode(c *checks, handle nvml.Device) protocol.ComputeMode {
	if !s.has("nvmlDeviceGetComputeMode") {
		return ""
	}
	if current, ret := handle.GetComputeMode(); c.want(ret, "its compute mode") {
		for name, mode := range computeModes {
			if mode == current {
				return name
			}
		}
	}
	return ""
}

// SetComputeMode sets a GPU's compute mode and reads it back.
func (s *Service) SetComputeMode(request protocol.ComputeModeRequest, _ *struct{}) error {
	handle, err := s.handleAt(request.Address)
	if err != nil {
		return err
	}
	mode, known := computeModes[request.Mode]
	if !known {
		return fmt.Errorf("there is no compute mode %q", request.Mode)
	}
	if err := failed(handle.SetComputeMode(mode), "setting the compute mode "+string(request.Mode)); err != nil {
		return err
	}
	var c checks
	if now := s.computeMode(&c, handle); c.err == nil && now != request.Mode {
		return fmt.Errorf("the driver accepted the compute mode %s, but reports %s", request.Mode, now)
	}
	return c.err
}
