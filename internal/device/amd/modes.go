package amd

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"riser.io/riser/internal/device"
)

// The modes that are told apart from the rest.
const (
	spx  = "SPX"
	cpx  = "CPX"
	nps1 = "NPS1"
)

// gfx950 is the first GPU whose memory halves can each hold several partitions.
const gfx950 = 90500

// computeModes are from the fewest partitions to the most.
func computeModes() []string { return []string{spx, "DPX", "TPX", "QPX", cpx} }

// modes are how a GPU is partitioned.
type modes struct{ compute, memory string }

// modesOf takes the modes from settings. A GPU that lacks one is whole in that respect.
func modesOf(settings map[device.Setting]string) modes {
	return modes{cmp.Or(settings[SettingCompute], spx), cmp.Or(settings[SettingMemory], nps1)}
}

func currentModes(gpu *device.GPU) modes {
	return modes{cmp.Or(gpu.Settings[string(SettingCompute)], spx), cmp.Or(gpu.Settings[string(SettingMemory)], nps1)}
}

// partitions returns how many a compute mode makes of a GPU with so many compute dies.
func partitions(compute string, xccs int) int {
	if compute == cpx {
		return max(1, xccs)
	}
	return max(1, slices.Index(computeModes(), compute)+1)
}

// memoryChoices returns the memory modes that a GPU can have.
func memoryChoices(gpu *device.GPU) []string {
	if gpu.AMD == nil || len(gpu.AMD.MemoryModes) == 0 {
		return []string{currentModes(gpu).memory}
	}
	return gpu.AMD.MemoryModes
}

// computeChoices returns the compute modes that a GPU can have with a memory mode. The driver
// lists only the choices for the current memory mode, so the others follow from the driver's rules.
func computeChoices(gpu *device.GPU, memory string) []string {
	now := currentModes(gpu)
	if gpu.AMD == nil || len(gpu.AMD.ComputeModes) == 0 {
		return []string{now.compute}
	}
	xccs := int(gpu.AMD.XCCs)
	ranges, _ := strconv.Atoi(strings.TrimPrefix(memory, "NPS"))
	ranges = max(1, ranges)
	return slices.DeleteFunc(computeModes(), func(compute string) bool {
		n := partitions(compute, xccs)
		switch {
		case memory == now.memory:
			// Older drivers list modes that would have a partition span memory ranges, and then refuse them.
			accepted := slices.Contains(gpu.AMD.ComputeModes, compute) && n >= ranges
			return compute != now.compute && !accepted
		case n%ranges != 0, ranges == 2 && n != 2 && gpu.AMD.GFXVersion < gfx950:
			return true
		default:
			unevenDies := xccs%n != 0 || xccs/n < 2
			return compute != spx && compute != cpx && unevenDies
		}
	})
}

// computeAfter returns the compute mode that a GPU has after it is given a memory mode: the
// preferred mode if that fits, or else the mode that the driver starts in.
func computeAfter(gpu *device.GPU, memory, preferred string) string {
	if choices := computeChoices(gpu, memory); len(choices) > 0 && !slices.Contains(choices, preferred) {
		return choices[0]
	}
	return preferred
}

// Slices implements device.Vendor.
func (Vendor) Slices(f *device.Function, settings map[device.Setting]string) device.Prediction {
	if f.GPU == nil || f.GPU.AMD == nil {
		return device.Prediction{Unknown: true}
	}
	now := currentModes(f.GPU)
	memory := cmp.Or(settings[SettingMemory], now.memory)
	compute := cmp.Or(settings[SettingCompute], computeAfter(f.GPU, memory, now.compute))
	if compute == spx {
		return device.Prediction{}
	}
	return device.Prediction{Divided: true, Profiles: slices.Repeat([]string{compute}, partitions(compute, int(f.GPU.AMD.XCCs)))}
}
