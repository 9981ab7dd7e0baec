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

// pulseInterval is how often the GPUs are asked for what raises no event.
const pulseInterval = 5 * time.Second

// watch asks for those of a GPU's events that bear on its health. NVML refuses them all if it lacks one.
// The event for a change of clocks is left out: only Kepler has it, and it would come with every job.
func (s *Service) watch(handle nvml.Device) nvml.Return {
	const wanted = nvml.EventTypeDoubleBitEccError | nvml.EventTypeDramRetirementEvent | nvml.EventTypeDramRetirementFailure |
		nvml.EventTypeGpuUnavailableError | nvml.EventTypeGpuRecoveryAction
	supported, _ := handle.GetSupportedEventTypes() // A GPU that does not say is still asked for its XIDs.
	if ret := handle.RegisterEvents(nvml.EventTypeXidCriticalError|wanted&supported, s.events); ret != nvml.ERROR_NOT_SUPPORTED {
		return ret
	}
	return handle.RegisterEvents(nvml.EventTypeXidCriticalError, s.events)
}

// AwaitEvent waits a few seconds for an event, or takes the GPUs' pulse if that is due. Any return shows that the library still answers.
func (s *Service) AwaitEvent(_ struct{}, found *protocol.Event) error {
	var event nvml.EventData
	ret := nvml.ERROR_TIMEOUT
	if wait := time.Until(s.nextPulse); wait > 0 {
		event, ret = s.events.Wait(uint32(wait.Milliseconds()))
	}
	switch ret {
	case nvml.SUCCESS:
	case nvml.ERROR_TIMEOUT:
		found.Changed, s.nextPulse = s.pulseChanged(), time.Now().Add(pulseInterval)
		return nil
	case nvml.ERROR_GPU_IS_LOST: // The pulse says which GPU. The other GPUs are still to be watched.
		if found.Changed = s.pulseChanged(); !found.Changed {
			time.Sleep(time.Second)
		}
		return nil
	default:
		return ret
	}
	if found.Changed = event.EventType != nvml.EventTypeXidCriticalError; found.Changed {
		return nil
	}
	someUnread := false
	for _, card := range s.cards {
		// By its handle, because the GPU may no longer be able to tell its UUID.
		handle, gpu := card.known()
		if handle != nil && handle == event.Device {
			found.XID = &protocol.XID{Address: gpu.Address, Code: int(event.EventData)}
			return nil
		}
		someUnread = someUnread || handle == nil
	}
	if someUnread { // The XID is from a GPU that has never answered, which Survey reports.
		return nil
	}
	return errors.New("an XID came from an unknown GPU")
}

// Persistent reports whether the kernel keeps the GPU at an address set up while nothing has it open.
func (s *Service) Persistent(address string, on *bool) error {
	handle, err := s.handleAt(address)
	if err != nil {
		return err
	}
	mode, ret := handle.GetPersistenceMode()
	*on = mode == nvml.FEATURE_ENABLED
	return failed(ret, "reading the persistence mode")
}

// SetPersistent sets that mode.
func (s *Service) SetPersistent(request protocol.PersistenceRequest, _ *struct{}) error {
	handle, err := s.handleAt(request.Address)
	if err != nil {
		return err
	}
	mode := nvml.FEATURE_DISABLED
	if request.On {
		mode = nvml.FEATURE_ENABLED
	}
	return failed(handle.SetPersistenceMode(mode), "setting the persistence mode")
}

func (s *Service) handleAt(address string) (nvml.Device, error) {
	for _, card := range s.cards {
		if handle, gpu := card.known(); handle != nil && gpu.Address == address {
			return handle, nil
		}
	}
	return nil, errors.New("the driver cannot reach the GPU")
}
