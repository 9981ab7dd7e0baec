package device

import (
	"context"
	"errors"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
)

// ErrCannotStart is part of the error of a reset or a check that has learned nothing about the device, as when a
// program is missing or something has the GPU open.
var ErrCannotStart = errors.New("it cannot start")

// Site is where a session works.
type Site struct {
	Reader host.Reader
	// Machine is nil for a capture, in which nothing may be executed.
	Machine host.Machine
	// Changed asks for another scan. It never blocks.
	Changed func()
}

// Session is a vendor's work on one machine. Each scan calls EnsureHost, unless the goal is to inspect,
// and then Observe. Both must be quick while nothing changes, and must not modify gpus, which are the
// vendor's GPU functions on whichever driver. While either blocks, those GPUs count as unhealthy.
// The other methods are called beside a scan, from any goroutine.
type Session interface {
	// EnsureHost gives the host the modules and files that the goal calls for. The next Observe reports a failure.
	EnsureHost(ctx context.Context, gpus []*Function, goal HostGoal)
	// Observe says how the driver and the GPUs stand, and never writes. journalled are the faults of
	// this boot, by address, which Observe reports again until the GPU has recovered.
	Observe(ctx context.Context, gpus []*Function, goal HostGoal, journalled map[string][]Fault) Observation

	// Apply takes a step that sets a GPU's setting, and reads the setting back. For SwitchDriver it lets go of the
	// driver, and readies the host for Riser's own driver to be loaded or, if the step's value is empty, removed.
	Apply(ctx context.Context, step Step) error
	// Release lets go of some GPUs, so that they can be unbound, until resume is called. The other GPUs are
	// still watched where the driver allows that. Without addresses, Release lets go of the whole driver.
	Release(addresses ...string) (resume func())
	// Reset resets the first of some GPUs, which no job holds. The others are the rest of its ResetGroup. The
	// next observation reads them all anew. An error with ErrNeedsReboot says that these GPUs cannot be reset at all.
	Reset(ctx context.Context, gpus []*Function) error
	// Check returns an error unless a GPU, which no job holds, works. Check returns within CheckTimeout, and a
	// GPU that takes longer has failed. The next observation reads the GPU anew, and its faults count too.
	Check(ctx context.Context, gpu *Function) error
	// Measure reads a GPU that the last observation found.
	Measure(ctx context.Context, gpu *Function) (Readings, error)
	// Close ends the session, and leaves the host as it is.
	Close() error
}

// Readings are a GPU's measurements. A measurement that the driver does not give is nil.
type Readings struct {
	// Utilization is from 0 to 1, memory in bytes, Temperature in degrees Celsius, and Power in watts.
	Utilization, MemoryUsed, MemorySize, Temperature, Power *float64
}

// HostGoal is what the policies want of a host, for one vendor.
type HostGoal struct {
	Use    HostUse
	Driver DriverPhase
	// SealedEtc is true where the host's /etc is not Riser's to write, as on OpenShift.
	SealedEtc bool
	// HostPaths has its defaults filled in.
	HostPaths v1alpha1.HostPaths
	Health    v1alpha1.Health
	// Features are those that a policy asks for, or that a pod may still be using.
	Features Features
	// Tested are the addresses of the GPUs that await the pod of health.test, or have it. No pod of a pool has those.
	Tested []string
}

// HostUse says what Riser does with a vendor's GPUs on a host.
type HostUse int

// The uses.
const (
	// UseInspect changes nothing.
	UseInspect HostUse = iota
	// UseClean removes what serving has put on the host.
	UseClean
	// UseServe readies the host for containers. Only then may a session keep the driver open.
	UseServe
)

// DriverPhase says whose driver a host has.
type DriverPhase int

// The phases, in the order in which a host goes through them.
const (
	// DriverOwn is the host's own driver, or none.
	DriverOwn DriverPhase = iota
	// DriverRequested is the same, while a policy asks for Riser's driver.
	DriverRequested
	DriverInstalling
	DriverInstalled
	DriverRemoving
)

// Managed reports whether the host has been made ready for a driver that Riser installs.
func (p DriverPhase) Managed() bool { return p == DriverInstalling || p == DriverInstalled }

// Changing reports whether Riser's driver is coming or going. A session must then let go of the driver, and its GPUs are ignored.
func (p DriverPhase) Changing() bool { return p == DriverInstalling || p == DriverRemoving }

// Observation is what a vendor found.
type Observation struct {
	// Driver needs neither Vendor nor Allowed.
	Driver v1alpha1.DriverStatus
	// GPUs are by address. A GPU that is lost, or not on the vendor's driver, is left out.
	GPUs map[string]*GPU
	// Faults are by address, and include lost GPUs.
	Faults map[string][]Fault
	// Rescan asks for another scan at once, as when GPUs have been given a driver since they were discovered.
	Rescan bool
	// Stale is true for a repeat of the last observation, while a release keeps the GPUs from being read.
	Stale bool
	// Awaited are files whose change or creation may make the driver ready.
	Awaited []string
}
