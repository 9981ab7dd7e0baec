package simhost

import (
	"fmt"
	"slices"
	"syscall"

	"riser.io/riser/internal/lab/fakenvml"
)

const (
	// OpNVIDIAReset is an attempt by nvidia-smi to reset a GPU. GPUs that are reset together have one each.
	OpNVIDIAReset Op = "nvidia-smi"
	// OpNVIDIACheck is the launch of a kernel on a GPU, or on one of its slices. It succeeds even if the result is wrong.
	OpNVIDIACheck Op = "cuda"
)

func (h *Host) breakNVIDIA(address string, fault Fault) error {
	kind, knownKind := map[FaultKind]fakenvml.DefectKind{
		FaultXID: fakenvml.DefectXID, FaultECC: fakenvml.DefectECC, FaultLost: fakenvml.DefectLost,
		FaultRemapPending: fakenvml.DefectRemapPending, FaultRemapFailed: fakenvml.DefectRemapFailed,
		FaultNVLink: fakenvml.DefectNVLink, FaultThrottle: fakenvml.DefectSlowdown,
	}[fault.Kind]
	until, knownCure := map[Cure]fakenvml.Cure{
		"": fakenvml.Usual, UntilReset: fakenvml.ByReset, UntilReboot: fakenvml.ByReboot, UntilNever: fakenvml.Never,
	}[fault.Until]
	h.mu.Lock()
	defer h.mu.Unlock()
	defect := fakenvml.Defect{Kind: kind, Until: until}
	switch f := h.kernel.functions[address]; {
	case !knownKind || !knownCure:
		return fmt.Errorf("an NVIDIA GPU has no fault %q that lasts until %q: %w", fault.Kind, fault.Until, syscall.EINVAL)
	case f == nil || f.bound != nvidiaDriver:
		return fmt.Errorf("%s is not on NVIDIA's driver: %w", address, syscall.ENODEV)
	case fault.Kind == FaultNVLink && !f.NVIDIAGPU.NVSwitch && len(f.NVIDIAGPU.Peers) == 0:
		return fmt.Errorf("%s has no NVLink: %w", address, syscall.ENODEV)
	case fault.Kind == FaultXID && fault.XID <= 0:
		return fmt.Errorf("an XID needs a number, such as 119: %w", syscall.EINVAL)
	case fault.Kind == FaultXID:
		defect.XID = fault.XID
	}
	h.nvml.Break(address, defect)
	return nil
}

// nvidiaInUse returns the GPUs that cannot be reset for who has them open. Fabric Manager lets go when the driver asks it to.
func (k *kernel) nvidiaInUse() []string {
	var addresses []string
	byDRM := k.modules["nvidia_drm"] && k.nvidia.drmModeset
	for _, p := range k.processes {
		for _, f := range k.functions {
			if f.bound == nvidiaDriver && p.Name != fabricManager && slices.Contains(p.files, k.nvidiaFiles(f)[0]) {
				addresses = append(addresses, f.Address)
			}
		}
	}
	for _, f := range k.functions {
		if byDRM && f.bound == nvidiaDriver {
			addresses = append(addresses, f.Address)
		}
	}
	return addresses
}

// interceptNVIDIA passes a call to the driver through the interceptors, and records it if it is a reset, a kernel's launch or a power limit.
func (h *Host) interceptNVIDIA(address, function string, apply func() error) error {
	op, recorded := map[string]Op{fakenvml.FunctionReset: OpNVIDIAReset, fakenvml.FunctionLaunch: OpNVIDIACheck, fakenvml.FunctionSetPowerLimit: OpPowerLimit}[function]
	if function == fakenvml.FunctionSetComputeMode {
		return h.intercepted(Write{Op: OpComputeMode, Device: address}, apply)
	}
	if !recorded {
		return h.intercepted(Write{Op: OpMIG, Device: address, Value: function}, apply)
	}
	w := Write{Op: op, Device: address}
	h.mu.Lock()
	index := len(h.writes)
	h.writes = append(h.writes, w)
	h.mu.Unlock()
	err := h.intercepted(w, func() error {
		h.mu.Lock()
		if f := h.kernel.functions[address]; f != nil && op != OpPowerLimit {
			h.writes[index].Disturbed = slices.DeleteFunc(h.kernel.holders(f), func(p *Process) bool { return p.Daemon })
		}
		h.mu.Unlock()
		return apply()
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	h.writes[index].Done, h.writes[index].Err = true, err
	if f := h.kernel.functions[address]; f != nil && op == OpNVIDIAReset && err == nil && len(f.linkFaults) > 0 {
		f.resetLink()
		return h.publish()
	}
	return err
}
