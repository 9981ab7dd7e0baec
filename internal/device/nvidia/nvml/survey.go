package nvml

import (
	"cmp"
	"fmt"
)

// Survey is what the library says of the driver and its GPUs.
type Survey struct {
	// DriverVersion is such as 595.91.07, and CUDAVersion such as 13.2.
	DriverVersion, CUDAVersion string
	// GPUs are those that the driver had when the child started, and that answer.
	GPUs []GPU
	// Failures are the others.
	Failures []Failure
}

// Failure is a GPU that cannot be read.
type Failure struct {
	// Address is empty unless the GPU has answered this child before.
	Address string
	// Lost is true if the GPU has fallen off the bus.
	Lost bool
	// NeedsReset is true if the driver gives that as its reason.
	NeedsReset bool
	Message    string
}

// GPU is a whole GPU.
type GPU struct {
	// Address is as in sysfs: 0000:18:00.0.
	Address    string
	UUID, Name string
	// Serial is empty if the GPU has none.
	Serial string
	// Minor is the N of /dev/nvidiaN.
	Minor     int
	MemoryMiB int
	// Architecture is as in the label gpu.family: ampere, ada-lovelace, hopper, or unknown.
	Architecture               string
	ComputeMajor, ComputeMinor int

	// Peers are the addresses of the GPUs at the other end of its active NVLinks.
	Peers []string
	// NVSwitch is true if an active NVLink leads to a switch.
	NVSwitch bool
	// LinksUp counts its NVLinks that are active or asleep, and LinkErrors their replays and recoveries.
	LinksUp    int
	LinkErrors uint64
	Fabric     Fabric

	// ComputeMode is empty if the driver does not tell it.
	ComputeMode ComputeMode

	// MIG is nil if the GPU cannot be divided.
	MIG *MIG
	// Power is nil if it could not be read, and zero if the GPU takes no limit.
	Power *Power

	// UncorrectableECC counts such memory errors since the driver was loaded or the GPU reset.
	UncorrectableECC uint64
	Memory           Memory
	Recovery         Recovery
	// Slowed is true while the hardware cuts the GPU's clock to half or less. The power cap is no such slowdown.
	Slowed bool
}

// Memory is the state of the spares with which a GPU replaces its bad parts.
type Memory struct {
	// RepairPending is true if a row, page or unit will be replaced at the next reset.
	RepairPending bool
	// RowsKnown is false for a GPU that remaps no rows, and can be while a GPU has MIG instances.
	RowsKnown, RemapFailed bool
	// WornOut says, as a phrase about the GPU, which other limit it has passed for good.
	WornOut string
}

// Slices returns the GPU's MIG devices, if it has any.
func (g GPU) Slices() []Slice { return cmp.Or(g.MIG, &MIG{}).Slices }

// Fabric is a GPU's registration with Fabric Manager. It is zero for a GPU that needs none.
type Fabric struct {
	State FabricState
	// Error says why a registration failed.
	Error string
	// Clique is <cluster UUID>.<clique ID> where NVLink spans several machines.
	Clique string
	// Health is empty unless the driver tells of trouble.
	Health FabricHealth
}

// FabricHealth is what is wrong with the fabric of a GPU that has registered.
type FabricHealth string

// The kinds of trouble.
const (
	FabricUnhealthy FabricHealth = "Unhealthy"
	FabricLimited   FabricHealth = "Limited"
)

// FabricState is how far a registration has come.
type FabricState string

// The states of a registration.
const (
	FabricNotStarted FabricState = "NotStarted"
	FabricInProgress FabricState = "InProgress"
	FabricReady      FabricState = "Ready"
	FabricFailed     FabricState = "Failed"
)

// Recovery is what the driver says that a GPU needs. It is empty if the driver does not say, as
// before version 570.
type Recovery string

// What a GPU can need.
const (
	RecoveryNone          Recovery = "None"
	RecoveryReset         Recovery = "Reset"
	RecoveryReboot        Recovery = "Reboot"
	RecoveryDrainP2P      Recovery = "DrainP2P"
	RecoveryDrainAndReset Recovery = "DrainAndReset"
	// RecoveryIMEX is for the IMEX daemons of the NVLink domain, and no reset gives it.
	RecoveryIMEX Recovery = "RecoverIMEXDomain"
	// RecoveryOther is an action that is newer than Riser.
	RecoveryOther Recovery = "Other"
)

// MIG is how a GPU can be divided, and how it is.
type MIG struct {
	Layout
	// PendingEnabled is the mode after the next reset.
	PendingEnabled bool
	// Profiles may be unknown while the mode is off.
	Profiles []Profile
	// Slices are in the order of their placement.
	Slices []Slice
}

// Profile is a kind of GPU instance.
type Profile struct {
	// Name is such as 1g.10gb or 1g.10gb+me.
	Name string
	// Max is how many of them a GPU can have.
	Max int
	// Size is how many memory slices each takes, from one of Starts on. No two instances overlap.
	Size   int
	Starts []int
	// MemoryMiB and Engines are what each has.
	MemoryMiB int
	Engines   Engines
}

// Slice is a MIG device: a compute instance in a GPU instance.
type Slice struct {
	UUID string
	// Profile is that of its GPU instance, with a prefix such as "1c." if it has only part of that.
	Profile string
	Start   int
	// InstanceID and ComputeID identify the GPU instance, and the compute instance within it.
	InstanceID, ComputeID int
	// CapMinors are the N of its two files /dev/nvidia-caps/nvidia-capN. Loading the driver does
	// not make those.
	CapMinors []int

	MemoryMiB, Multiprocessors int
	GPUSlices, ComputeSlices   int
}

// GPUNode returns the device file of the GPU with a minor number.
func GPUNode(minor int) string { return fmt.Sprint("/dev/nvidia", minor) }

// CapNode returns the device file for one of a slice's CapMinors.
func CapNode(minor int) string { return fmt.Sprint("/dev/nvidia-caps/nvidia-cap", minor) }
