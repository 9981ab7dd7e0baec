package nvidia

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia/nvml"
)

// The codes of the faults that only NVIDIA's GPUs have.
const (
	FaultRemapPending v1alpha1.FaultCode = "RemapPending"
	FaultRemapFailed  v1alpha1.FaultCode = "RemapFailed"
	FaultWornOut      v1alpha1.FaultCode = "WornOut"
	FaultNVLinkDown   v1alpha1.FaultCode = "NVLinkDown"
	FaultNVLinkErrors v1alpha1.FaultCode = "NVLinkErrors"
	FaultFabricHealth v1alpha1.FaultCode = "FabricHealth"
	FaultSlowdown     v1alpha1.FaultCode = "Slowdown"
)

// healthReading is what NVML said of the GPUs that were bound to the driver.
type healthReading struct {
	survey nvml.Survey
	bound  []string
	// withoutFiles says, by address, why a GPU's files for containers could not be listed.
	withoutFiles map[string]string
	// unmanagedSwitch is as in the reading.
	unmanagedSwitch bool
}

// healthInputs are all that the GPUs' health is judged by.
type healthInputs struct {
	healthReading
	xids         map[string]device.Fault
	containedECC map[string]uint64
	// fromTrends are the faults, by address, that take earlier readings to tell.
	fromTrends map[string][]device.Fault
}

// faults returns the faults of the bound GPUs.
func (s healthInputs) faults() map[string][]device.Fault {
	faults := map[string][]device.Fault{}
	for _, address := range s.bound {
		if i := slices.IndexFunc(s.survey.GPUs, func(gpu nvml.GPU) bool { return gpu.Address == address }); i < 0 {
			faults[address] = s.faultsOfLost(address)
		} else if found := s.faultsOf(s.survey.GPUs[i]); len(found) > 0 {
			faults[address] = found
		}
	}
	return faults
}

func (s healthInputs) faultsOf(gpu nvml.GPU) (faults []device.Fault) {
	recovery := v1alpha1.RecoveryReset
	if gpu.Recovery == nvml.RecoveryReboot {
		recovery = v1alpha1.RecoveryReboot
	}
	xid, reported := s.xids[gpu.Address]
	needsRecovery := !slices.Contains([]nvml.Recovery{"", nvml.RecoveryNone, nvml.RecoveryIMEX}, gpu.Recovery)
	recovered := xid.Acknowledged && gpu.Recovery == nvml.RecoveryNone
	if reported && !recovered {
		xid.Acknowledged, xid.Recovery = xid.Acknowledged || needsRecovery, v1alpha1.StrongerRecovery(xid.Recovery, recovery)
		faults = append(faults, xid)
	}
	if gpu.UncorrectableECC > s.containedECC[gpu.Address] {
		faults = append(faults, device.Fault{Code: device.FaultECC, Count: gpu.UncorrectableECC, Recovery: recovery})
	}
	faults = slices.Concat(faults, memoryFaults(gpu.Memory), s.fromTrends[gpu.Address], fabricFaults(gpu))
	// The recovery action counts whatever became of its XID, which may have been ignored, unheard, or followed by a reset.
	if needsRecovery {
		faults = append(faults, device.Fault{Code: device.FaultRecoveryAction, Action: string(gpu.Recovery), Recovery: recovery})
	}
	if why, failed := s.withoutFiles[gpu.Address]; failed {
		faults = append(faults, device.Fault{Code: device.FaultDriverFiles, Detail: why, Recovery: v1alpha1.RecoveryNone})
	}
	return faults
}

func memoryFaults(memory nvml.Memory) (faults []device.Fault) {
	if memory.WornOut != "" {
		faults = append(faults, device.Fault{Code: FaultWornOut, Detail: memory.WornOut, Recovery: v1alpha1.RecoveryReplace})
	}
	if memory.RepairPending {
		faults = append(faults, device.Fault{Code: FaultRemapPending, Detail: "a bad part of it is waiting to be replaced by a spare", Recovery: v1alpha1.RecoveryReset})
	}
	return faults
}

func fabricFaults(gpu nvml.GPU) []device.Fault {
	const advice = ". See the log of Fabric Manager"
	switch {
	case !usesFabric(gpu):
		return nil
	case gpu.Fabric.State == nvml.FabricFailed:
		return []device.Fault{{Code: device.FaultFabric, Detail: gpu.Fabric.Error, Recovery: v1alpha1.RecoveryNone}}
	case gpu.Fabric.Health == nvml.FabricUnhealthy:
		return []device.Fault{{Code: FaultFabricHealth, Detail: "its NVLink fabric is unhealthy" + advice, Recovery: v1alpha1.RecoveryNone}}
	case gpu.Fabric.Health == nvml.FabricLimited:
		return []device.Fault{degraded(FaultFabricHealth, "its NVLink fabric has limited capacity"+advice)}
	case gpu.Recovery == nvml.RecoveryIMEX:
		return []device.Fault{degraded(FaultFabricHealth, "it cannot share memory with other nodes. Restart nvidia-imex throughout its NVLink domain")}
	default:
		return nil
	}
}

func degraded(code v1alpha1.FaultCode, detail string) device.Fault {
	return device.Fault{Code: code, Detail: detail, Recovery: v1alpha1.RecoveryNone, Degraded: true}
}

func (s healthInputs) faultsOfLost(address string) (faults []device.Fault) {
	lost := device.Fault{Code: device.FaultLost, Detail: "it is lost: the driver cannot reach it", Recovery: v1alpha1.RecoveryReboot}
	switch failure := s.failureOf(address); {
	case failure.NeedsReset:
		lost.Detail, lost.Recovery = "it does not answer until it is reset", v1alpha1.RecoveryReset
	case !failure.Lost: // A read can fail by chance, as while someone else changes the GPU's slices.
		lost.Detail, lost.Recovery = "the driver cannot read it ("+failure.Message+"). See the kernel's log", v1alpha1.RecoveryNone
	}
	if xid, reported := s.xids[address]; reported {
		xid.Acknowledged, xid.Recovery = xid.Acknowledged || lost.NeedsRepair(), v1alpha1.StrongerRecovery(xid.Recovery, lost.Recovery)
		faults = append(faults, xid)
	}
	return append(faults, lost)
}

// failureOf says why a GPU is not in the survey. The failure of one that has never answered has no address.
func (s healthInputs) failureOf(address string) nvml.Failure {
	for _, wanted := range []string{address, ""} {
		if i := slices.IndexFunc(s.survey.Failures, func(f nvml.Failure) bool { return f.Address == wanted }); i >= 0 {
			return s.survey.Failures[i]
		}
	}
	return nvml.Failure{Lost: true}
}
