package nvidia

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia/nvml"
)

// healthReading is what NVML said of the GPUs that were bound to the driver.
type healthReading struct {
	survey nvml.Survey
	bound  []string
	// withoutFiles says, by address, why a GPU's files for containers could not be listed.
	withoutFiles map[string]string
}

// healthInputs are all that the GPUs' health is judged by.
type healthInputs struct {
	health v1alpha1.Health
	healthReading
	xids         map[string]device.Fault
	containedECC map[string]uint64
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
	needsRecovery := gpu.Recovery != "" && gpu.Recovery != nvml.RecoveryNone
	recovered := xid.Acknowledged && gpu.Recovery == nvml.RecoveryNone
	if reported && !recovered {
		xid.Acknowledged, xid.Recovery = xid.Acknowledged || needsRecovery, recovery
		faults = append(faults, xid)
	}
	if gpu.UncorrectableECC > s.containedECC[gpu.Address] {
		faults = append(faults, device.Fault{Code: device.FaultECC, Count: gpu.UncorrectableECC, Recovery: recovery})
	}
	// The recovery action stands in for an XID that came while nobody listened, unless an admin's own list may ignore that XID.
	if needsRecovery && !reported && s.health.IgnoredXIDs == nil {
		faults = append(faults, device.Fault{Code: device.FaultRecoveryAction, Action: string(gpu.Recovery), Recovery: recovery})
	}
	if gpu.Fabric.State == nvml.FabricFailed && usesFabric(gpu) {
		faults = append(faults, device.Fault{Code: device.FaultFabric, Detail: gpu.Fabric.Error, Recovery: v1alpha1.RecoveryNone})
	}
	if why, failed := s.withoutFiles[gpu.Address]; failed {
		faults = append(faults, device.Fault{Code: device.FaultDriverFiles, Detail: why, Recovery: v1alpha1.RecoveryNone})
	}
	return faults
}

func (s healthInputs) faultsOfLost(address string) (faults []device.Fault) {
	if xid, reported := s.xids[address]; reported {
		xid.Acknowledged, xid.Recovery = true, v1alpha1.RecoveryReboot
		faults = append(faults, xid)
	}
	why := "it is lost: the driver cannot reach it"
	for _, failure := range s.survey.Failures {
		if failure.Address == address && !failure.Lost {
			why = "the driver cannot read it: " + failure.Message
		}
	}
	return append(faults, device.Fault{Code: device.FaultLost, Detail: why, Recovery: v1alpha1.RecoveryReboot})
}
