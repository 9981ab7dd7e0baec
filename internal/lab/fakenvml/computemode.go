package fakenvml

import "slices"

// ComputeMode is an nvmlComputeMode_t.
type ComputeMode uint32

// The compute modes. The mode 1 was for exclusive threads, and no driver takes it any more.
const (
	ModeDefault    ComputeMode = 0
	ModeProhibited ComputeMode = 2
	ModeExclusive  ComputeMode = 3
)

// FunctionSetComputeMode is the function that sets a GPU's compute mode.
const FunctionSetComputeMode = "DeviceSetComputeMode"

// ComputeMode returns a GPU's compute mode.
func (d *Driver) ComputeMode(address string) (mode ComputeMode) {
	d.updateGPU(address, func(g *gpu) { mode = g.computeMode })
	return mode
}

// SetComputeMode sets a GPU's compute mode, as an admin does with nvidia-smi.
func (d *Driver) SetComputeMode(address string, mode ComputeMode) {
	d.updateGPU(address, func(g *gpu) { g.computeMode = mode })
}

// getComputeMode follows NVML's header, by which only a slice's handle has a compute mode while MIG is on.
func (g *gpu) getComputeMode() answer {
	if g.mig {
		return refuse(invalidArgument)
	}
	return put(g.computeMode)
}

func (g *gpu) setComputeMode(mode ComputeMode) answer {
	switch {
	case g.mig:
		return refuse(notSupported)
	case !slices.Contains([]ComputeMode{ModeDefault, ModeProhibited, ModeExclusive}, mode):
		return refuse(invalidArgument)
	}
	g.computeMode = mode
	return put()
}

// Admits reports whether the mode lets a process make a context, given whether another has one.
func (m ComputeMode) Admits(occupied bool) bool {
	return m == ModeDefault || m == ModeExclusive && !occupied
}
