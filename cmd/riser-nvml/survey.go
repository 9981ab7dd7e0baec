//go:build cgo && linux

package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/google/uuid"

	protocol "riser.io/riser/internal/device/nvidia/nvml"
)

// Survey reads every GPU by its index, since go-nvlib's visitors stop at the first lost one.
func (s *Service) Survey(_ struct{}, survey *protocol.Survey) error {
	var c checks
	var ret nvml.Return
	survey.DriverVersion, ret = s.nvml.SystemGetDriverVersion()
	c.need(ret, "the driver's version")
	if cuda, ret := s.nvml.SystemGetCudaDriverVersion(); c.want(ret, "the CUDA version") {
		survey.CUDAVersion = fmt.Sprintf("%d.%d", cuda/1000, cuda%1000/10)
	}
	for index, card := range s.cards {
		gpu, err := s.read(index)
		handle, last := card.known()
		needsReset := errors.Is(err, nvml.ERROR_RESET_REQUIRED)
		// A GPU whose firmware has stopped answers most calls so. It is still the GPU that it was.
		if needsReset && handle != nil {
			gpu, err = last, nil
			gpu.Recovery = protocol.RecoveryReset
		}
		if err == nil {
			survey.GPUs = append(survey.GPUs, gpu)
			continue
		}
		survey.Failures = append(survey.Failures, protocol.Failure{
			Address: last.Address, Lost: errors.Is(err, nvml.ERROR_GPU_IS_LOST), NeedsReset: needsReset, Message: err.Error(),
		})
	}
	return c.err
}

// read reads a GPU and remembers it. From the first time on, its events are watched.
func (s *Service) read(index int) (protocol.GPU, error) {
	card := s.cards[index]
	if !card.changing.TryRLock() {
		_, last := card.known()
		return last, nil
	}
	defer card.changing.RUnlock()

	handle, ret := s.nvml.DeviceGetHandleByIndex(index)
	if ret != nvml.SUCCESS {
		card.notePulse(pulse{result: ret})
	}
	if err := failed(ret, "opening the GPU"); err != nil {
		return protocol.GPU{}, err
	}
	var c checks
	gpu := s.identity(&c, handle)
	// The events are asked for before the GPU's health is read, so that nothing can happen unseen between the two.
	if watched, _ := card.known(); watched == nil && c.err == nil {
		c.want(s.watch(handle), "its XIDs")
	}
	now := s.takePulse(card, handle)
	card.notePulse(now)
	c.want(now.result, "its health")
	gpu.Recovery, gpu.Slowed, gpu.Memory = now.recovery, now.slowed, s.memory(handle, now)
	gpu.Fabric, gpu.MIG = s.fabric(&c, handle), s.readMIG(&c, handle, gpu.Minor)
	gpu.Fabric.Health = now.fabricHealth
	gpu.Power = readPower(handle)
	s.links(&c, handle, &gpu)
	// MIG puts a GPU in the default compute mode, and some drivers then refuse to be asked.
	if gpu.ComputeMode = protocol.ComputeDefault; gpu.MIG == nil || !gpu.MIG.Enabled {
		gpu.ComputeMode = s.computeMode(&c, handle)
	}
	if count, ret := handle.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC); c.want(ret, "its ECC errors") {
		gpu.UncorrectableECC = count
	}
	if c.err != nil {
		card.notePulse(pulse{result: nvml.ERROR_UNKNOWN}) // No pulse is like this one, so the GPU is soon read again.
		return protocol.GPU{}, c.err
	}
	card.mu.Lock()
	defer card.mu.Unlock()
	card.handle, card.last = handle, gpu
	return gpu, nil
}

func (s *Service) identity(c *checks, handle nvml.Device) protocol.GPU {
	gpu := protocol.GPU{Architecture: "unknown"}
	pci, ret := handle.GetPciInfo()
	c.need(ret, "its PCI address")
	gpu.Address = address(pci)
	gpu.UUID, ret = handle.GetUUID()
	c.need(ret, "its UUID")
	gpu.Name, ret = handle.GetName()
	c.need(ret, "its name")
	gpu.Serial, _ = handle.GetSerial() // Only data centre GPUs have one.
	gpu.Minor, ret = handle.GetMinorNumber()
	c.need(ret, "its minor number")
	gpu.ComputeMajor, gpu.ComputeMinor, ret = handle.GetCudaComputeCapability()
	c.want(ret, "its compute capability")
	if memory, ret := handle.GetMemoryInfo(); c.want(ret, "its memory") {
		gpu.MemoryMiB = int(memory.Total >> 20)
	}
	if named, err := s.devices.NewDevice(handle); err == nil {
		if architecture, err := named.GetArchitectureAsString(); err == nil {
			gpu.Architecture = strings.ReplaceAll(strings.ToLower(architecture), " ", "-")
		}
	}
	return gpu
}

// address returns a GPU's address as sysfs writes it. A GPU is always function 0.
func address(pci nvml.PciInfo) string {
	return fmt.Sprintf("%04x:%02x:%02x.0", pci.Domain, pci.Bus, pci.Device)
}

func (s *Service) fabric(c *checks, handle nvml.Device) protocol.Fabric {
	if !s.has("nvmlDeviceGetGpuFabricInfo") {
		return protocol.Fabric{}
	}
	info, ret := handle.GetGpuFabricInfo()
	switch status, cluster := nvml.Return(info.Status), uuid.UUID(info.ClusterUuid); {
	case !c.want(ret, "its fabric") || info.State == nvml.GPU_FABRIC_STATE_NOT_SUPPORTED:
		return protocol.Fabric{}
	case info.State == nvml.GPU_FABRIC_STATE_NOT_STARTED:
		return protocol.Fabric{State: protocol.FabricNotStarted}
	case info.State != nvml.GPU_FABRIC_STATE_COMPLETED:
		return protocol.Fabric{State: protocol.FabricInProgress}
	case status != nvml.SUCCESS:
		return protocol.Fabric{State: protocol.FabricFailed, Error: status.Error()}
	case cluster == uuid.Nil:
		return protocol.Fabric{State: protocol.FabricReady}
	default:
		return protocol.Fabric{State: protocol.FabricReady, Clique: fmt.Sprintf("%s.%d", cluster, info.CliqueId)}
	}
}
