package fakenvml

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The kinds of event.
const (
	eccEvents      uint64 = 0x2
	xidEvents      uint64 = 0x8
	recoveryEvents uint64 = 0x8000
)

type event struct {
	gpu  *gpu
	kind uint64
	xid  int
}

// systemCall answers the functions that take no device, and passes on the others.
func (d *Driver) systemCall(c call) answer {
	switch gpus := c.session.gpus; c.function {
	case "SystemGetDriverVersion":
		return put(c.kernel.Version)
	case "SystemGetCudaDriverVersion":
		return put(cudaVersion(c.kernel.branch()))
	case "DeviceGetCount":
		return put(uint32(len(gpus)))
	case "DeviceGetHandleByIndex":
		if c.args[0] >= uint64(len(gpus)) {
			return refuse(invalidArgument)
		}
		return c.open(int(c.args[0]))
	case "DeviceGetHandleByUUID":
		if slices.ContainsFunc(gpus, c.lost) { // As nvml.h has it, any lost GPU fails the search.
			return refuse(gpuLost)
		}
		return c.open(slices.IndexFunc(gpus, func(g *gpu) bool { return g.UUID == c.text }))
	case "PrivateReset":
		return d.reset(c)
	case "EventSetCreate":
		return put(d.newHandle())
	case "EventSetWait":
		return d.awaitEvent(c.session, time.Duration(c.args[1])*time.Millisecond)
	}
	for _, g := range c.session.gpus {
		at := slices.IndexFunc(g.instances, func(i *instance) bool { return i.owns(c.args[0]) })
		switch {
		case at < 0 && g.handle != c.args[0]:
		case c.lost(g):
			return refuse(gpuLost)
		case g.stalled:
			return refuse(resetRequired)
		case at >= 0:
			return d.instanceCall(c, g, g.instances[at])
		default:
			return d.gpuCall(c, g)
		}
	}
	return refuse(invalidArgument)
}

func (c call) open(index int) answer {
	switch {
	case index < 0 || index >= len(c.session.gpus):
		return refuse(notFound)
	case c.lost(c.session.gpus[index]):
		return refuse(gpuLost)
	default:
		return put(c.session.gpus[index].handle)
	}
}

func (c call) lost(g *gpu) bool {
	_, bound := c.kernel.Minors[g.Address]
	return g.lost || !bound
}

// branch returns the 595 of version 595.91.07.
func (k Kernel) branch() int {
	major, _, _ := strings.Cut(k.Version, ".")
	branch, _ := strconv.Atoi(major)
	return branch
}

func cudaVersion(branch int) uint32 {
	switch {
	case branch >= 595:
		return 13020
	case branch >= 580:
		return 13000
	case branch >= 570:
		return 12080
	default:
		return 12040
	}
}

func (d *Driver) awaitEvent(s *session, limit time.Duration) answer {
	expired := false
	defer time.AfterFunc(limit, func() { d.update(func() { expired = true }) }).Stop()
	for len(s.events) == 0 {
		if expired || d.closed {
			return refuse(timedOut)
		}
		d.wake.Wait()
	}
	e := s.events[0]
	s.events = s.events[1:]
	const wholeGPU uint32 = math.MaxUint32
	return put(e.gpu.handle, e.kind, uint64(e.xid), wholeGPU, wholeGPU)
}

func (d *Driver) gpuCall(c call, g *gpu) answer {
	switch c.function {
	case "DeviceGetIndex":
		return put(uint32(slices.Index(c.session.gpus, g)))
	case "DeviceGetPciInfo":
		return pciInfo(g.Address)
	case "DeviceGetUUID":
		return put(g.UUID)
	case "DeviceGetSerial":
		return put(Serial(g.UUID))
	case "DeviceGetName":
		return put("NVIDIA H100 80GB HBM3")
	case "DeviceGetComputeMode":
		return g.getComputeMode()
	case FunctionSetComputeMode:
		return g.setComputeMode(ComputeMode(c.args[1]))
	case "DeviceGetMinorNumber":
		return put(uint32(c.kernel.Minors[g.Address]))
	case "DeviceGetUtilizationRates":
		if g.mig {
			return refuse(notSupported)
		}
		return put(uint32(25), uint32(5))
	case "DeviceGetTemperature":
		return put(uint32(41))
	case "DeviceGetPowerUsage":
		return put(uint32(118_500))
	case "DeviceGetPowerManagementLimit", "DeviceGetPowerManagementLimitConstraints", FunctionSetPowerLimit:
		return g.powerCall(c)
	case "DeviceGetMemoryInfo":
		const total uint64 = 81559 << 20
		return put(total, total, uint64(0))
	case "DeviceGetArchitecture":
		const ampere, hopper uint32 = 7, 9
		if g.needsReset {
			return put(ampere)
		}
		return put(hopper)
	case "DeviceGetCudaComputeCapability":
		if g.BeforeAmpere {
			return put(uint32(7), uint32(0))
		}
		if g.needsReset {
			return put(uint32(8), uint32(0))
		}
		return put(uint32(9), uint32(0))
	case "DeviceGetNvLinkState", "DeviceGetNvLinkRemoteDeviceType", "DeviceGetNvLinkRemotePciInfo":
		return d.link(g, c.function, int(c.args[1]))
	case "DeviceGetGpuFabricInfo":
		return g.fabricInfo()
	default:
		return d.healthCall(c, g)
	}
}

func pciInfo(address string) answer {
	var domain, bus, device uint32
	if _, err := fmt.Sscanf(address, "%x:%x:%x.", &domain, &bus, &device); err != nil {
		return refuse(unknownError)
	}
	var short [16]byte
	var long [32]byte
	copy(short[:], strings.ToUpper(address))
	copy(long[:], "0000"+strings.ToUpper(address))
	const id, subsystem uint32 = 0x233010de, 0x16c110de
	return put(short, domain, bus, device, id, subsystem, long)
}

func (d *Driver) link(g *gpu, function string, link int) answer {
	const toGPU, toSwitch uint32 = 0, 2
	switch {
	case link >= nvlinks:
		return refuse(invalidArgument)
	case !g.NVSwitch && len(g.Peers) == 0:
		return refuse(notSupported)
	case function == "DeviceGetNvLinkState":
		return put(flag(d.linkUp(g, link)))
	case !d.linkUp(g, link):
		return refuse(notSupported)
	case function == "DeviceGetNvLinkRemoteDeviceType" && g.NVSwitch:
		return put(toSwitch)
	case function == "DeviceGetNvLinkRemoteDeviceType":
		return put(toGPU)
	case g.NVSwitch:
		return refuse(notSupported)
	default:
		return pciInfo(g.Peers[link%len(g.Peers)])
	}
}

// fabricInfo has no cluster UUID, as on a machine whose NVLinks stay inside it.
func (g *gpu) fabricInfo() answer {
	state, status := g.fabric, success
	switch {
	case !g.NVSwitch:
		state = 0
	case state == FabricFailed:
		state, status = FabricReady, unknownError
	case state > FabricFailed:
		state = FabricReady
	}
	return put([16]byte{}, status, uint32(0), [4]byte{byte(state)})
}

func flag(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}
