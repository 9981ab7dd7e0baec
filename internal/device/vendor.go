package device

import (
	"context"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
)

// Vendor is what Riser knows about one maker's GPUs. All but Open is pure, and uses only what a
// DeviceNode's status also holds, so that `riser plan` can plan from afar.
type Vendor interface {
	Name() v1alpha1.Vendor
	Traits() *Traits

	// Divides reports whether a request is one to divide the vendor's GPUs by, and not just to pick among their slices.
	Divides(DivisionRequest) bool
	// Fits reports whether a GPU or a slice is what a request asks for.
	Fits(DivisionRequest, *Function) bool

	// Divide decides the settings of the GPUs that pools ask to divide, which all have GPU set.
	// gpus are all the vendor's GPUs, since one may have to follow another. asks is by address, and
	// in order of precedence. found gives a GPU's settings as they were before Riser changed them.
	Divide(gpus []*Function, asks map[string][]DivisionRequest, found func(*Function) map[Setting]string) map[string]Decision

	// Slices says what a GPU will be with other settings than it has.
	Slices(f *Function, settings map[Setting]string) Prediction

	// Labels returns the vendor's Node labels for the GPUs and slices that are in pools. Every key
	// and value must be valid.
	Labels(driver v1alpha1.DriverStatus, members []Member) map[string]string

	// Open returns a session with the vendor's driver. It does no work until it is used.
	Open(Site) Session
}

// Decision is how one GPU is to be divided.
type Decision struct {
	// Settings are those that the pools decide. One that is left out stays as Riser found it.
	Settings map[Setting]string
	// Rank is that of the first ask that got its way, on this GPU or on one that it must follow.
	Rank int
	// Refusals are by the rank of each ask on this GPU that does not get its way.
	Refusals map[int]Refusal
	// Partial is true if the asks can be decided only once Settings are in force.
	Partial bool
}

// Refusal is why an ask is not met.
type Refusal struct {
	// Why is a phrase, and the way out: "it has no profile 9g.1gb. Choose one of …".
	Why string
	// Winner is the rank of the ask that came first, or nil if the GPU cannot do it at all.
	Winner *int
}

// Prediction is what a GPU will be.
type Prediction struct {
	Divided bool
	// Profiles has one entry for each slice.
	Profiles []string
	// Unknown is true if the slices cannot be known beforehand.
	Unknown bool
}

// Member is a GPU or a slice, which has GPU set, with its pool's claim.
type Member struct {
	*Function
	Assignment PoolAssignment
}

// Site is where a session works.
type Site struct {
	Reader host.Reader
	// Machine is nil for a capture, in which nothing may be executed.
	Machine host.Machine
	// Changed asks for another survey. It never blocks.
	Changed func()
}

// Session is a vendor's work on one machine. Only one Survey runs at a time, but Apply is called
// beside it, from a goroutine for each card.
type Session interface {
	// Survey says how the driver and the GPUs stand. gpus are the vendor's GPU functions, on
	// whichever driver, and must not be modified. It is called on every pass, so it must be quick
	// while nothing changes. If it blocks, the vendor's GPUs count as unhealthy until it returns.
	Survey(ctx context.Context, gpus []*Function, config SurveyConfig) Survey

	// Apply takes a step that sets a GPU's setting, and reads it back; if it is already so, it does
	// nothing. For SwitchDriver it lets go of the driver, and readies the host for the step's value:
	// for Riser's own driver to be loaded or, if that is empty, to be removed.
	Apply(ctx context.Context, step Step) error

	// Measure reads a GPU that the last survey found. It may be called from any goroutine.
	Measure(ctx context.Context, gpu *Function) (Readings, error)
	// Release lets go of the GPUs, so that one can be unbound, until resume is called. Surveys
	// meanwhile repeat the last one.
	Release() (resume func())

	// Close ends the session, and leaves the host as it is.
	Close() error
}

// Readings are a GPU's measurements. One that its driver does not give is nil.
type Readings struct {
	// Utilization is from 0 to 1, memory in bytes, Temperature in degrees Celsius, and Power in watts.
	Utilization, MemoryUsed, MemorySize, Temperature, Power *float64
}

// SurveyConfig is what the policies and the journal say to a survey.
type SurveyConfig struct {
	// Serving is true if Riser serves or installs something of this vendor's. Only then may a
	// survey write to the host or keep the driver open. Otherwise it only looks.
	Serving bool
	// Tidy is true if a survey that is not Serving should remove what an earlier one wrote.
	Tidy bool
	// Managed is true if the driver is one that Riser installs.
	Managed bool
	// Wanted is true if a policy asks for such a driver, whether or not it has been installed.
	Wanted bool
	// Paused is true while that driver is coming or going. A survey must then let go of it, and
	// its GPUs are ignored.
	Paused bool

	// SealedEtc is true where the host's /etc is not Riser's to write, as on OpenShift.
	SealedEtc bool
	// HostPaths has its defaults filled in.
	HostPaths v1alpha1.HostPaths
	Health    v1alpha1.Health
	// Faults are those that earlier surveys reported in this boot, by address. They outlive the
	// agent. A survey reports one again for as long as the GPU has not recovered.
	Faults map[string][]Fault
}

// Survey is what a vendor found.
type Survey struct {
	// Driver needs neither Vendor nor Allowed.
	Driver v1alpha1.DriverStatus
	// GPUs are by address. One that is lost, or not on the vendor's driver, is left out.
	GPUs map[string]*GPU
	// Faults are by address, and include lost GPUs.
	Faults map[string][]Fault
	// Outdated is true if the survey itself has given GPUs a driver, so that they must be discovered anew.
	Outdated bool
	// Awaited are files of which a change, or the coming, may make the driver ready.
	Awaited []string
}
