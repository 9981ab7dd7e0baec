//go:build cgo && linux

package main

import (
	"cmp"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	protocol "riser.io/riser/internal/device/nvidia/nvml"
)

// readPower returns nil if a read fails. A GPU works without a power limit, so that is no failure of the GPU's.
func readPower(handle nvml.Device) *protocol.Power {
	limit, limitRet := handle.GetPowerManagementLimit()
	least, most, rangeRet := handle.GetPowerManagementLimitConstraints()
	switch ret := cmp.Or(limitRet, rangeRet); { // SUCCESS is zero.
	case ret == nvml.SUCCESS:
		return &protocol.Power{Limit: limit, Min: least, Max: most}
	case absent(ret):
		return &protocol.Power{}
	default:
		return nil
	}
}

// SetPowerLimit sets a GPU's power limit, and reads it back.
func (s *Service) SetPowerLimit(request protocol.PowerRequest, _ *struct{}) error {
	handle, err := s.handleAt(request.Address)
	if err != nil {
		return err
	}
	if ret := handle.SetPowerManagementLimit(request.Milliwatts); ret != nvml.SUCCESS {
		return fmt.Errorf("the driver refused: %w. See the kernel's log, or remove powerLimitWatts", ret)
	}
	limit, ret := handle.GetPowerManagementLimit()
	if ret == nvml.SUCCESS && limit != request.Milliwatts {
		return fmt.Errorf("the driver accepted the limit, but reports %d mW. Check whether another program sets it too", limit)
	}
	return failed(ret, "reading the limit back")
}
