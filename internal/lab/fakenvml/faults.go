package fakenvml

import "slices"

// FabricState is how far a GPU's registration with Fabric Manager has come.
type FabricState int

// The states of a registration. A GPU starts as FabricReady.
const (
	FabricNotStarted FabricState = iota + 1
	FabricInProgress
	FabricReady
	FabricFailed
)

// NVML's recovery actions.
const (
	recoveryNone = iota
	recoveryReset
	recoveryReboot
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

// InjectXID reports an XID to those who listen now. Unless it is one that an application causes,
// the GPU asks for a reset or a reboot until Recover, if the driver is version 570 or later.
func (d *Driver) InjectXID(address string, code int) {
	const fellOffTheBus = 79
	d.updateGPU(address, func(g *gpu) {
		switch {
		case code == fellOffTheBus:
			g.recovery = recoveryReboot
		case !slices.Contains([]int{13, 31, 43, 45, 68, 94}, code):
			g.recovery = max(g.recovery, recoveryReset)
		}
		for _, s := range d.sessions {
			// NVIDIA's mock library also reports a GPU that was lost before anyone could ask for its events.
			unasked := g.lost && slices.Contains(s.gpus, g)
			if unasked || slices.Contains(s.watched, g) {
				s.events = append(s.events, event{g, code})
			}
		}
	})
}

// InjectECC adds to a GPU's count of uncorrectable memory errors.
func (d *Driver) InjectECC(address string, count uint64) {
	d.updateGPU(address, func(g *gpu) { g.ecc += count })
}

// Recover brings a lost GPU back, and clears its ECC count and its call for a reset.
func (d *Driver) Recover(address string) { d.updateGPU(address, (*gpu).recover) }

func (g *gpu) recover() { g.lost, g.ecc, g.recovery = false, 0, recoveryNone }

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
	d.updateGPU(address, func(g *gpu) { g.needsReset = true })
}
