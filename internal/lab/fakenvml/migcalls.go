package fakenvml

import (
	"fmt"
	"slices"
)

func (d *Driver) migCall(c call, g *gpu) answer {
	switch c.function {
	case "DeviceIsMigDeviceHandle":
		return put(flag(false))
	case "DeviceGetMigMode":
		return put(flag(g.mig), flag(g.pendingMIG))
	case "DeviceSetMigMode":
		return g.setMode(c, c.args[1] != 0)
	case "DeviceGetMaxMigDeviceCount":
		return put(7 * flag(g.mig))
	case "DeviceGetMigDeviceHandleByIndex":
		var computes []*compute
		for _, i := range g.instances {
			computes = append(computes, i.computes...)
		}
		if index := int(c.args[1]); index < len(computes) {
			return put(computes[index].handle)
		}
		return refuse(notFound)
	case "DeviceGetGpuInstanceProfileInfo":
		named := g.mig || c.kernel.branch() >= 550
		if p, ok := findProfile(func(p profile) bool { return uint64(p.kind) == c.args[1] }); ok && named {
			return put(p.id, flag(false), p.slices, p.max, p.engines(), p.memoryMiB)
		}
		return refuse(notSupported)
	}
	if p, ok := findProfile(func(p profile) bool { return uint64(p.id) == c.args[1] }); ok {
		return d.profileCall(c, g, p)
	}
	return refuse(invalidArgument)
}

// setMode puts out the result of the activation.
func (g *gpu) setMode(c call, enabled bool) answer {
	held := slices.Contains(c.kernel.OpenFiles, fmt.Sprint("/dev/nvidia", c.kernel.Minors[g.Address]))
	switch {
	case enabled == g.mig:
		g.pendingMIG = enabled
		return put(success)
	case held || len(g.instances) > 0:
		return refuse(inUse)
	case g.needsReset:
		g.pendingMIG = enabled
		return put(resetRequired)
	default:
		g.mig, g.pendingMIG, g.computeMode = enabled, enabled, ModeDefault
		return put(success)
	}
}

func (d *Driver) profileCall(c call, g *gpu, p profile) answer {
	switch {
	case c.function == "DeviceGetGpuInstancePossiblePlacements":
		var placements []uint32
		for _, start := range p.starts {
			placements = append(placements, uint32(start), uint32(p.size))
		}
		return put(uint32(len(p.starts)), placements)
	case !g.mig:
		return refuse(notSupported)
	case c.function == "DeviceGetGpuInstances":
		var handles []uint64
		for _, i := range g.instances {
			if i.id == p.id {
				handles = append(handles, i.handle)
			}
		}
		return put(uint32(len(handles)), handles)
	case c.function != "DeviceCreateGpuInstanceWithPlacement" || int(c.args[2]>>32) != p.size:
		return refuse(invalidArgument)
	case g.failCreations > 0:
		g.failCreations--
		return refuse(timedOut)
	}
	placed, r := d.place(g, p, int(uint32(c.args[2])))
	if r != success {
		return refuse(r)
	}
	return put(placed.handle)
}

// owns reports whether a handle is that of the GPU instance, or of one of its compute instances.
func (i *instance) owns(handle uint64) bool {
	return i.handle == handle || slices.ContainsFunc(i.computes, func(ci *compute) bool { return ci.handle == handle })
}

// instanceCall answers for a GPU instance, one of its compute instances or that one's MIG device.
func (d *Driver) instanceCall(c call, g *gpu, i *instance) answer {
	if at := slices.IndexFunc(i.computes, func(ci *compute) bool { return ci.handle == c.args[0] }); at >= 0 {
		return i.computes[at].call(c, g, i)
	}
	switch c.function {
	case "GpuInstanceGetInfo":
		return put(g.handle, uint32(i.instanceID()), i.id, uint32(i.start), uint32(i.size))
	case "GpuInstanceDestroy":
		if len(i.computes) > 0 {
			return refuse(inUse)
		}
		g.instances = slices.DeleteFunc(g.instances, func(other *instance) bool { return other == i })
		return put()
	default:
		return d.computeProfileCall(c, i)
	}
}
