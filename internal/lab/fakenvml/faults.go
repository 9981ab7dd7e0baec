package fakenvml

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// FabricState is how far a GPU's registration with Fabric Manager has come.
type FabricState int

// The states of a registration. A GPU starts as FabricReady.
const (
	FabricNotStarted FabricState = iota + 1
	FabricInProgress
	FabricReady
	FabricFailed
	// FabricUnhealthy and FabricLimited are registered, and differ in the summary of their health.
	FabricUnhealthy
	FabricLimited
)

// NVML's recovery actions.
const (
	recoveryNone = iota
	recoveryReset
	recoveryReboot
	_
	recoveryDrainAndReset
)

// SetFabric sets the state of the GPUs at the addresses or, given none, of all that have an NVSwitch.
func (d *Driver) SetFabric(state FabricState, addresses ...string) {
	d.update(func() {
		for _, g := range d.gpus {
			if len(addresses) == 0 || slices.Contains(addresses, g.Address) {
				g.fabric = state
			}
		}
	})
}

// Lose makes a GPU fall off the bus. It reports no XID.
func (d *Driver) Lose(address string) { d.updateGPU(address, func(g *gpu) { g.lost = true }) }

// InjectXID reports an XID to those who listen now. If it is one that NVIDIA's catalogue answers with a reset or a
// reboot, the GPU asks for that until it gets it, or until Recover. Drivers before version 570 do not show the request.
func (d *Driver) InjectXID(address string, code int) {
	d.updateGPU(address, func(g *gpu) {
		d.raiseXID(g, code)
		d.askFor(g, recoveryAfter(code))
	})
}

func recoveryAfter(xid int) uint32 {
	switch xid {
	case xidOffTheBus, 151:
		return recoveryReboot
	case 46, 48, 62, 64, 74, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158:
		return recoveryReset
	default:
		return recoveryNone
	}
}

// askFor changes a GPU's recovery action, unless the present one has precedence.
func (d *Driver) askFor(g *gpu, action uint32) {
	if before := g.recovery; g.need(action) != before {
		d.raise(event{gpu: g, kind: recoveryEvents})
	}
}

func (g *gpu) need(action uint32) uint32 {
	precedence := []uint32{recoveryNone, recoveryDrainAndReset, recoveryReset, recoveryReboot}
	if slices.Index(precedence, action) > slices.Index(precedence, g.recovery) {
		g.recovery = action
	}
	return g.recovery
}

// LogName is the file in the Driver's directory to which it adds what the real driver writes to /dev/kmsg.
const LogName = "kmsg"

func (d *Driver) raiseXID(g *gpu, code int) {
	// The log goes with its directory, which a test may remove before it closes the Driver.
	if log, err := os.OpenFile(filepath.Join(d.dir, LogName), os.O_WRONLY|os.O_APPEND, 0); err == nil {
		_, _ = fmt.Fprintf(log, "4,%d,0,-;NVRM: Xid (PCI:%s): %d, pid=0, name=unknown\n", d.newHandle(), strings.TrimSuffix(g.Address, ".0"), code)
		_ = log.Close()
	}
	d.raise(event{gpu: g, kind: xidEvents, xid: code})
}

func (d *Driver) raise(e event) {
	for _, s := range d.sessions {
		// NVIDIA's mock library also reports a GPU that was lost before anyone could ask for its events.
		unasked := e.gpu.lost && e.kind == xidEvents && slices.Contains(s.gpus, e.gpu)
		if unasked || s.watched[e.gpu]&e.kind != 0 {
			s.events = append(s.events, e)
		}
	}
}

// Stall stops a GPU's firmware. It reports XID 119, and until it is reset, answers each call by asking for that.
func (d *Driver) Stall(address string) {
	d.updateGPU(address, func(g *gpu) { g.stalled = true })
	d.InjectXID(address, 119)
}

// InjectECC adds to a GPU's count of uncorrectable memory errors.
func (d *Driver) InjectECC(address string, count uint64) {
	d.updateGPU(address, func(g *gpu) {
		g.ecc += count
		d.raise(event{gpu: g, kind: eccEvents})
	})
}

// InjectLinkErrors adds to the replays that a GPU's first NVLink has counted.
func (d *Driver) InjectLinkErrors(address string, count uint64) {
	d.updateGPU(address, func(g *gpu) { g.linkErrors += count })
}

// Recover ends all of a GPU's faults, as a technician would.
func (d *Driver) Recover(address string) {
	d.updateGPU(address, func(g *gpu) {
		g.cure(Never)
		d.raise(event{gpu: g, kind: recoveryEvents})
	})
}

// SetHung makes every call to the library block, or lets them go on.
func (d *Driver) SetHung(hung bool) { d.update(func() { d.hung = hung }) }

// SetCrashing makes every call to the library abort its process, or work again.
func (d *Driver) SetCrashing(crashing bool) { d.update(func() { d.crashing = crashing }) }

// FailMIGCreations makes the next count attempts to create a GPU instance on a GPU fail.
func (d *Driver) FailMIGCreations(address string, count int) {
	d.updateGPU(address, func(g *gpu) { g.failCreations = count })
}

// RequireReset makes changes of a GPU's MIG mode wait for Reload, as they do for an A100 in a VM.
func (d *Driver) RequireReset(address string) {
	d.updateGPU(address, func(g *gpu) { g.needsReset, g.inVM = true, true })
}

// DeferMIGMode makes changes of a GPU's MIG mode wait for a reset, as they do for an A100 that is open.
func (d *Driver) DeferMIGMode(address string) {
	d.updateGPU(address, func(g *gpu) { g.needsReset = true })
}

// SetPersistent sets the kernel's own persistence mode, as `nvidia-smi -pm` does where no daemon runs.
func (d *Driver) SetPersistent(address string, on bool) {
	d.updateGPU(address, func(g *gpu) { g.persistent = on })
}

// Persistent returns that mode.
func (d *Driver) Persistent(address string) (on bool) {
	d.updateGPU(address, func(g *gpu) { on = g.persistent })
	return on
}
