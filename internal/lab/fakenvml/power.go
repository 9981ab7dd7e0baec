package fakenvml

import (
	"cmp"
	"slices"
)

// FunctionSetPowerLimit is the function that limits a GPU's power. It works while jobs run, and under MIG.
const FunctionSetPowerLimit = "DeviceSetPowerManagementLimit"

// The limits of an H100 SXM, in milliwatts. Its default is the highest.
const minPower, maxPower uint32 = 200_000, 700_000

func (g *gpu) powerCall(c call) answer {
	switch limit := uint32(c.args[1]); {
	case g.fixedPower:
		return refuse(notSupported)
	case c.function == "DeviceGetPowerManagementLimit":
		return put(cmp.Or(g.powerLimit, maxPower))
	case c.function != FunctionSetPowerLimit:
		return put(minPower, maxPower)
	case limit < minPower || limit > maxPower:
		return refuse(invalidArgument)
	default:
		g.powerLimit = limit
		return put()
	}
}

// forgetSettings drops what does not outlast a reset, an unbind or a new load of the driver.
func (g *gpu) forgetSettings() {
	g.forgetMIG()
	g.powerLimit = 0
}

// forgetIdleLimits drops the limit of each GPU that the driver shuts down, because nothing has it open and it is not in
// persistence mode. open are the addresses of the GPUs that are open other than through the library.
func (d *Driver) forgetIdleLimits(open []string) {
	for _, g := range d.gpus {
		if !g.persistent && !slices.Contains(open, g.Address) && !d.openElsewhere(g, nil) {
			g.powerLimit = 0
		}
	}
}

// PowerLimit returns a GPU's power limit, in milliwatts.
func (d *Driver) PowerLimit(address string) (milliwatts int) {
	d.updateGPU(address, func(g *gpu) { milliwatts = int(cmp.Or(g.powerLimit, maxPower)) })
	return milliwatts
}

// SetPowerLimit sets that limit, as `nvidia-smi -pl` does.
func (d *Driver) SetPowerLimit(address string, milliwatts int) {
	d.updateGPU(address, func(g *gpu) { g.powerLimit = uint32(milliwatts) })
}

// FixPower makes a GPU refuse every call about its power limit, as a vGPU does.
func (d *Driver) FixPower(address string) { d.updateGPU(address, func(g *gpu) { g.fixedPower = true }) }
