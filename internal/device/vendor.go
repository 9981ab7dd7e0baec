package device

import "riser.io/riser/api/v1alpha1"

// Vendor is what Riser knows about one maker's GPUs. All but Open is pure, and uses only what a
// DeviceNode's status also holds, so that `riser plan` can plan from afar.
type Vendor interface {
	Name() v1alpha1.Vendor
	Traits() *Traits

	// Divides reports whether a request divides the vendor's GPUs, and does not just pick among their slices.
	Divides(DivisionRequest) bool
	// Fits reports whether a GPU or a slice is what a request asks for.
	Fits(DivisionRequest, *Function) bool

	// Divide decides the settings of the GPUs that pools ask to divide, which all have GPU set.
	// gpus are all the vendor's GPUs, since GPUs can share a setting. requests is by address, and
	// in order of precedence. found gives a GPU's settings as they were before Riser changed them.
	Divide(gpus []*Function, requests map[string][]DivisionRequest, found func(*Function) map[Setting]string) map[string]Decision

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
	// Settings are what the pools decide. A setting that is left out stays as Riser found it.
	Settings map[Setting]string
	// Rank belongs to the first request that was met, on this GPU or on a GPU that shares a setting with it.
	Rank int
	// Refusals are by the rank of each request on this GPU that is not met.
	Refusals map[int]Refusal
	// Partial is true if the requests can be decided only once Settings are in force.
	Partial bool
}

// Refusal is why a request is not met.
type Refusal struct {
	// Why is a phrase, and the way out: "it has no profile 9g.1gb. Choose one of …".
	Why string
	// Winner is the rank of the request that came first, or nil if the GPU cannot do it at all.
	Winner *int
	// Taken is true if the winner has all of this very GPU, so that the request merely comes too late for it.
	Taken bool
}

// Prediction is what a GPU will be.
type Prediction struct {
	Divided bool
	// Profiles has one entry for each slice.
	Profiles []string
	// Unknown is true if the slices cannot be known beforehand.
	Unknown bool
}

// Member is a GPU or a slice, which has GPU set, with its assignment to a pool.
type Member struct {
	*Function
	Assignment PoolAssignment
}
