package fakenvml

import (
	"encoding/binary"
	"slices"
	"strings"
)

// Computing is how a GPU runs kernels.
type Computing int

// The ways to run a kernel.
const (
	ComputesRight Computing = iota
	// ComputesWrong flips one bit of the last word.
	ComputesWrong
	// ComputingHangs never ends a kernel.
	ComputingHangs
	// CUDAFails fails cuInit.
	CUDAFails
	// ComputingProhibited is the compute mode PROHIBITED, in which making a context fails with an unknown error.
	ComputingProhibited
	// ComputingUnsupported refuses a context, as some vGPU profiles do.
	ComputingUnsupported
)

// SetComputing sets how a GPU and its slices compute, whatever resets or reboots it gets.
func (d *Driver) SetComputing(address string, computing Computing) {
	d.updateGPU(address, func(g *gpu) { g.computing = computing })
}

// SetComputingUnder sets how every GPU computes while the driver of a version is loaded.
func (d *Driver) SetComputingUnder(version string, computing Computing) {
	d.update(func() { d.computing[version] = computing })
}

func (d *Driver) computingOf(g *gpu, k Kernel) Computing {
	if g.has(DefectXID) || g.has(DefectECC) {
		return max(g.computing, d.computing[k.Version], ComputesWrong)
	}
	return max(g.computing, d.computing[k.Version])
}

// CUDA's results.
const (
	cudaInvalidValue   result = 1
	cudaNotInitialized result = 3
	cudaNoDevice       result = 100
	cudaInvalidDevice  result = 101
	cudaInvalidContext result = 201
	cudaInvalidPTX     result = 218
	cudaNotFound       result = 500
	cudaIllegalAddress result = 700
	cudaNotSupported   result = 801
	cudaSystemNotReady result = 802
	cudaDriverMismatch result = 803
)

// cudaState is what a process has made through libcuda: at most one context, module and allocation.
type cudaState struct {
	context, module, function uint64
	kernel                    *ptxKernel
	memory                    memory
	// failure is that of the last kernel, which only a later call reports.
	failure result
}

// cudaInit gets the name of the library's file and CUDA_VISIBLE_DEVICES, which must be one UUID, as its text.
func (d *Driver) cudaInit(pid uint64, c call) answer {
	library, visible, _ := strings.Cut(c.text, " ")
	if library != cudaName+c.kernel.Version {
		return refuse(cudaDriverMismatch)
	}
	at := slices.IndexFunc(d.gpus, func(g *gpu) bool { return !c.lost(g) && g.offers(visible) })
	if at < 0 {
		return refuse(cudaNoDevice)
	}
	switch g := d.gpus[at]; {
	case d.computingOf(g, c.kernel) == CUDAFails:
		return refuse(unknownError)
	case g.NVSwitch && !g.mig && slices.Contains([]FabricState{FabricNotStarted, FabricInProgress, FabricFailed}, g.fabric):
		return refuse(cudaSystemNotReady)
	default:
		d.sessions[pid] = &session{gpus: []*gpu{g}, cuda: &cudaState{}}
		return put()
	}
}

// offers reports whether CUDA finds a UUID on the GPU. Under MIG it finds only the slices.
func (g *gpu) offers(uuid string) bool {
	if !g.mig {
		return g.UUID == uuid
	}
	return slices.ContainsFunc(g.instances, func(i *instance) bool {
		return slices.ContainsFunc(i.computes, func(ci *compute) bool { return ci.uuid(g, i) == uuid })
	})
}

func (d *Driver) cudaCall(pid uint64, c call) answer {
	switch {
	case c.function == "cuInit":
		return d.cudaInit(pid, c)
	case c.session == nil || c.session.cuda == nil:
		return refuse(cudaNotInitialized)
	case c.lost(c.session.gpus[0]):
		return refuse(unknownError)
	case slices.Contains([]string{"cuDeviceGet", "cuDeviceGetAttribute", "cuCtxCreate"}, c.function):
		return d.deviceCall(c)
	default:
		return d.contextCall(c, c.session.cuda)
	}
}

// deviceCall answers the functions whose second argument is a device. The only attribute it knows is the compute mode.
func (d *Driver) deviceCall(c call) answer {
	const computeMode = 20
	const modeDefault, modeProhibited int32 = 0, 2
	switch computing := d.computingOf(c.session.gpus[0], c.kernel); {
	case c.args[1] != 0:
		return refuse(cudaInvalidDevice)
	case c.function == "cuDeviceGet":
		return put(int32(0))
	case c.function == "cuDeviceGetAttribute" && c.args[2] != computeMode:
		return refuse(cudaInvalidValue)
	case c.function == "cuDeviceGetAttribute" && computing == ComputingProhibited:
		return put(modeProhibited)
	case c.function == "cuDeviceGetAttribute":
		return put(modeDefault)
	case computing == ComputingProhibited, !c.session.gpus[0].computeMode.Admits(slices.Contains(c.kernel.Contexts, c.session.gpus[0].Address)):
		return refuse(unknownError)
	case computing == ComputingUnsupported:
		return refuse(cudaNotSupported)
	default:
		c.session.cuda.context = d.newHandle()
		return put(c.session.cuda.context)
	}
}

// contextCall answers the functions whose first argument is the calling thread's context.
func (d *Driver) contextCall(c call, s *cudaState) answer {
	if s.context == 0 || c.args[0] != s.context {
		return refuse(cudaInvalidContext)
	}
	switch g := c.session.gpus[0]; c.function {
	case "cuModuleLoadData":
		var err error
		if s.kernel, err = parsePTX(c.text); err != nil {
			return refuse(cudaInvalidPTX)
		}
		s.module = d.newHandle()
		return put(s.module)
	case "cuModuleGetFunction":
		if s.kernel == nil || c.args[1] != s.module || c.text != s.kernel.name {
			return refuse(cudaNotFound)
		}
		s.function = d.newHandle()
		return put(s.function)
	case "cuMemAlloc":
		s.memory = make(memory, c.args[1])
		return put(memoryBase)
	case "cuMemcpyHtoD", "cuMemcpyDtoH":
		bytes := s.memory.at(c.args[1], c.args[2])
		if bytes == nil {
			return refuse(cudaInvalidValue)
		}
		if copy(bytes, c.text) > 0 {
			return put()
		}
		return answer{s.failure, slices.Clone(bytes)}
	case FunctionLaunch:
		return s.launch(c, d.computingOf(g, c.kernel))
	case "cuCtxSynchronize":
		for d.computingOf(g, c.kernel) == ComputingHangs && !d.closed {
			d.wake.Wait()
		}
		return refuse(s.failure)
	default:
		return refuse(cudaInvalidValue)
	}
}

// launch runs a kernel of one dimension.
func (s *cudaState) launch(c call, computing Computing) answer {
	const mostThreads = 1024
	var shape struct{ Grid, Block [3]uint32 }
	_, err := binary.Decode([]byte(c.text), binary.NativeEndian, &shape)
	flat := shape.Grid[1]*shape.Grid[2]*shape.Block[1]*shape.Block[2] == 1
	if err != nil || !flat || shape.Block[0] > mostThreads || s.function == 0 || c.args[1] != s.function {
		return refuse(cudaInvalidValue)
	}
	if !s.kernel.run(shape.Grid[0], shape.Block[0], c.args[2], s.memory) {
		s.failure = cudaIllegalAddress
	}
	if computing == ComputesWrong && len(s.memory) > 0 {
		s.memory[len(s.memory)-1] ^= 1
	}
	return put()
}
