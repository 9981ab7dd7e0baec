//go:build cgo && linux

package main

import (
	"errors"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	protocol "riser.io/riser/internal/device/nvidia/nvml"
)

// Measure reads a whole GPU. A lost GPU gives nothing.
func (s *Service) Measure(uuid string, readings *protocol.Readings) error { //nolint:unparam // net/rpc wants this form.
	gpu, ret := knownGPUs{s.nvml, s.cards}.DeviceGetHandleByUUID(uuid)
	if ret != nvml.SUCCESS {
		return nil //nolint:nilerr // The survey reports it.
	}
	if rates, ret := gpu.GetUtilizationRates(); ret == nvml.SUCCESS {
		readings.Utilization = new(float64(rates.Gpu) / 100)
	}
	if memory, ret := gpu.GetMemoryInfo(); ret == nvml.SUCCESS {
		readings.MemoryUsed, readings.MemorySize = new(float64(memory.Used)), new(float64(memory.Total))
	}
	if celsius, ret := gpu.GetTemperature(nvml.TEMPERATURE_GPU); ret == nvml.SUCCESS {
		readings.Temperature = new(float64(celsius))
	}
	if milliwatts, ret := gpu.GetPowerUsage(); ret == nvml.SUCCESS {
		readings.Power = new(float64(milliwatts) / 1000)
	}
	return nil
}

// AwaitXIDs waits a while for an XID. Any return shows that the library still answers.
func (s *Service) AwaitXIDs(_ struct{}, xids *[]protocol.XID) error {
	const wait = 5 * time.Second
	*xids = []protocol.XID{}
	event, ret := s.events.Wait(uint32(wait.Milliseconds()))
	switch ret {
	case nvml.SUCCESS:
	case nvml.ERROR_TIMEOUT:
		return nil
	case nvml.ERROR_GPU_IS_LOST: // Survey says which GPU. The other GPUs are still to be watched.
		time.Sleep(time.Second)
		return nil
	default:
		return ret
	}
	someUnread := false
	for _, card := range s.cards {
		// By its handle, because the GPU may no longer be able to tell its UUID.
		handle, gpu := card.known()
		if handle != nil && handle == event.Device {
			*xids = append(*xids, protocol.XID{Address: gpu.Address, Code: int(event.EventData)})
			return nil
		}
		someUnread = someUnread || handle == nil
	}
	if someUnread { // The XID is from a GPU that has never answered, which Survey reports.
		return nil
	}
	return errors.New("an XID came from an unknown GPU")
}
