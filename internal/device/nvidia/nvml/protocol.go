// Package nvml talks to NVIDIA's management library, which the program riser-nvml loads in a
// process of its own. The library can hang or crash, and pins the driver for as long as it is
// loaded. A child process can be killed.
//
// The child serves JSON-RPC on its standard input and output, and exits when its input ends.
package nvml

import (
	specs "tags.cncf.io/container-device-interface/specs-go"

	"riser.io/riser/internal/device/mig"
)

// The programs that come with Riser for NVIDIA's GPUs.
const (
	// Program loads the library.
	Program = "riser-nvml"
	// HookProgram is what a container runtime executes, on the host, for the hooks in Edits.
	HookProgram = "nvidia-cdi-hook"
)

// Service is the name under which the child serves its methods.
const Service = "NVML"

// OpenRequest is the first call. Its paths are as the child sees them.
type OpenRequest struct {
	// Root is the host's root directory.
	Root    string
	Library string
}

// XID is an error that the driver reported.
type XID struct {
	// Address is that of the whole GPU.
	Address string
	Code    int
}

// Event is what the child has noticed while it waited, which may be nothing.
type Event struct {
	XID *XID
	// Changed is true if a survey is likely to find something new.
	Changed bool
}

// PersistenceRequest sets a GPU's persistence mode.
type PersistenceRequest struct {
	Address string
	On      bool
}

// ComputeRequest asks for a kernel to be run. Its paths are as the child sees them.
type ComputeRequest struct {
	// UUID is that of a GPU or of a slice.
	UUID string
	// Library is libcuda, and Needs are the libraries that it loads by name, each after those that it needs itself.
	Library string
	Needs   []string
}

// Readings are a GPU's measurements. A measurement that the library does not give, as under MIG, is nil.
type Readings struct {
	// Utilization is from 0 to 1, memory in bytes, Temperature in degrees Celsius, and Power in watts.
	Utilization, MemoryUsed, MemorySize, Temperature, Power *float64
}

// Paths say where a driver's files are.
type Paths struct {
	// DriverRoot holds the libraries and programs, and DevRoot the dev directory.
	DriverRoot, DevRoot string
	// Hook is the host's copy of HookProgram.
	Hook string
	// Ldconfig is the host's ldconfig. If it is empty, the hook uses /sbin/ldconfig.
	Ldconfig string
}

// EditsRequest asks for CDI edits. DriverRoot and DevRoot are as the child sees them.
type EditsRequest struct {
	Paths Paths
	UUIDs []string
}

// Edits are what containers need in order to use GPUs. Their paths are the host's.
type Edits struct {
	// Common are the control nodes, the driver's files, the hooks and the environment.
	Common specs.ContainerEdits
	// Devices are by the UUID of a GPU or of a slice.
	Devices map[string]specs.ContainerEdits
	// Failures say, by UUID, why a device has no edits.
	Failures map[string]string
}

// Layout is how a GPU is divided.
type Layout struct {
	// Enabled is the MIG mode. Without it there can be no instances.
	Enabled   bool
	Instances []mig.Instance
}

// MIGRequest asks for a GPU to be divided.
type MIGRequest struct {
	UUID   string
	Layout Layout
}
