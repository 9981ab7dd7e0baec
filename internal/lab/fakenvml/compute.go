package fakenvml

import (
	"fmt"
	"math/bits"
	"slices"
)

// Compute is a compute instance: so many of its GPU instance's compute slices, from one of them on.
type Compute struct{ Slices, Start int }

type compute struct {
	Compute
	id int
	// handle is that of both the compute instance and its MIG device.
	handle uint64
}

// computeSlices returns the size of each NVML_COMPUTE_INSTANCE_PROFILE that the instance offers.
func (i *instance) computeSlices() map[uint32]int {
	sizes := map[uint32]int{i.computeKind: int(i.slices)}
	for kind, size := range []int{1, 2, 3, 4} {
		if size < int(i.slices) && 2*size <= int(i.slices)+1 { // The rule by which go-nvlib lists them.
			sizes[uint32(kind)] = size
		}
	}
	return sizes
}

func (i *instance) computeKindOf(size int) (kind uint32, offered bool) {
	for kind, other := range i.computeSlices() {
		if other == size {
			return kind, true
		}
	}
	return 0, false
}

// sharedEngines are the instance's, with the multiprocessors of so many of its compute slices.
func (i *instance) sharedEngines(size int) []uint32 {
	engines := i.engines()
	engines[0] = i.multiprocessors * uint32(size) / i.slices
	return engines
}

// placeCompute adds a compute instance, if it overlaps no other. Like a GPU instance, it starts at a multiple of
// the power of two that holds it, so one of three slices starts at 0 or 4.
func (d *Driver) placeCompute(i *instance, wanted Compute) (*compute, result) {
	alignment := 1 << bits.Len(uint(max(wanted.Slices, 1)-1))
	if _, offered := i.computeKindOf(wanted.Slices); !offered || wanted.Start%alignment != 0 || wanted.Start+wanted.Slices > int(i.slices) {
		return nil, invalidArgument
	}
	overlaps := func(other *compute) bool {
		return other.Start < wanted.Start+wanted.Slices && wanted.Start < other.Start+other.Slices
	}
	if slices.ContainsFunc(i.computes, overlaps) {
		return nil, insufficientResources
	}
	placed := &compute{Compute: wanted, handle: d.newHandle()}
	for slices.ContainsFunc(i.computes, func(other *compute) bool { return other.id == placed.id }) {
		placed.id++
	}
	i.computes = append(i.computes, placed)
	return placed, success
}

// computeProfileCall answers a GPU instance's calls that name a compute profile.
func (d *Driver) computeProfileCall(c call, i *instance) answer {
	kind := uint32(c.args[1])
	size, offered := i.computeSlices()[kind]
	if !offered {
		return refuse(notSupported)
	}
	switch c.function {
	case "GpuInstanceGetComputeInstanceProfileInfo":
		return put(kind, uint32(size), i.slices/uint32(size), i.sharedEngines(size))
	case "GpuInstanceGetComputeInstances":
		var handles []uint64
		for _, other := range i.computes {
			if other.Slices == size {
				handles = append(handles, other.handle)
			}
		}
		return put(uint32(len(handles)), handles)
	case "GpuInstanceCreateComputeInstance":
		for start := range int(i.slices) {
			if placed, r := d.placeCompute(i, Compute{size, start}); r == success {
				return put(placed.handle)
			}
		}
		return refuse(insufficientResources)
	}
	if c.function != "GpuInstanceCreateComputeInstanceWithPlacement" || int(c.args[2]>>32) != size {
		return refuse(invalidArgument)
	}
	placed, r := d.placeCompute(i, Compute{size, int(uint32(c.args[2]))})
	if r != success {
		return refuse(r)
	}
	return put(placed.handle)
}

func (ci *compute) uuid(g *gpu, i *instance) string {
	name := i.name
	if ci.Slices != int(i.slices) {
		name += fmt.Sprint(ci.Compute)
	}
	return Instance{name, i.start}.UUID(g.UUID)
}

// call answers for a compute instance or its MIG device.
func (ci *compute) call(c call, g *gpu, i *instance) answer {
	switch c.function {
	case "ComputeInstanceGetInfo":
		kind, _ := i.computeKindOf(ci.Slices)
		return put(g.handle, i.handle, uint32(ci.id), kind, uint32(ci.Start), uint32(ci.Slices))
	case "ComputeInstanceDestroy":
		if slices.Contains(c.kernel.OpenFiles, fmt.Sprint("/dev/nvidia-caps/nvidia-cap", capMinor(c.kernel.Minors[g.Address], i.instanceID()))) {
			return refuse(inUse)
		}
		i.computes = slices.DeleteFunc(i.computes, func(other *compute) bool { return other == ci })
		return put()
	case "DeviceIsMigDeviceHandle":
		return put(flag(true))
	case "DeviceGetUUID":
		return put(ci.uuid(g, i))
	case "DeviceGetGpuInstanceId":
		return put(uint32(i.instanceID()))
	case "DeviceGetComputeInstanceId":
		return put(uint32(ci.id))
	case "DeviceGetAttributes":
		return put(i.sharedEngines(ci.Slices), i.slices, uint32(ci.Slices), i.memoryMiB)
	default:
		return refuse(invalidArgument)
	}
}

// Split replaces the compute instances of the GPU instance that begins at start, as an admin would
// with nvidia-smi. It may be left with none.
func (d *Driver) Split(address string, start int, computes ...Compute) (err error) {
	d.updateGPU(address, func(g *gpu) {
		at := slices.IndexFunc(g.instances, func(i *instance) bool { return i.start == start })
		if at < 0 {
			err = fmt.Errorf("%s has no GPU instance at %d", address, start)
			return
		}
		g.instances[at].computes = nil
		for _, wanted := range computes {
			if _, r := d.placeCompute(g.instances[at], wanted); r != success {
				err = fmt.Errorf("the GPU instance at %d of %s has no room for %+v", start, address, wanted)
			}
		}
	})
	return err
}

// Computes returns a GPU's compute instances in the order of their placement, by the start of their GPU instance.
func (d *Driver) Computes(address string) map[int][]Compute {
	all := map[int][]Compute{}
	d.updateGPU(address, func(g *gpu) {
		for _, i := range g.instances {
			for _, ci := range i.computes {
				all[i.start] = append(all[i.start], ci.Compute)
			}
			slices.SortFunc(all[i.start], func(a, b Compute) int { return a.Start - b.Start })
		}
	})
	return all
}
