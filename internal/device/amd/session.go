package amd

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
)

// pollInterval is how often the RAS counters are read when nothing else asks for a survey. The
// kernel announces no change in them.
const pollInterval = 30 * time.Second

// session implements device.Session. It keeps nothing of the driver's open.
type session struct {
	site device.Site
	// turn is held while the driver is being changed. KFD refuses two partition changes at once.
	turn chan struct{}
	// rest is zero unless a bind or modprobe has failed, and then ends at restUntil. Both go with the turn.
	rest      time.Duration
	restUntil time.Time
	// failure says why the last try did not bring the node's own driver back.
	failure atomic.Pointer[string]

	// sealed is the last survey's SealedEtc.
	sealed atomic.Bool

	// These belong to the running survey.
	last     device.Survey
	topology topology
	stamp    string

	mu sync.Mutex
	// changing are the addresses of the GPUs that the running step changes.
	changing []string
	// steps counts the steps that have begun.
	steps    int
	releases int
	poll     *time.Timer
	closed   bool
}

// Survey implements device.Session.
func (s *session) Survey(ctx context.Context, gpus []*device.Function, config device.SurveyConfig) device.Survey {
	defer s.schedulePoll(config.Serving && !config.Paused && slices.ContainsFunc(gpus, func(f *device.Function) bool { return f.Driver == driverName }))
	s.sealed.Store(config.SealedEtc)
	s.mu.Lock()
	released := s.releases > 0
	s.mu.Unlock()
	switch {
	case released:
	case config.Paused:
		s.last, s.stamp = device.Survey{Driver: s.readDriver(), Faults: config.Faults}, ""
	case s.site.Machine != nil && (config.Serving || config.Tidy) && s.resume(ctx, gpus, config):
		return s.outdated(config)
	default:
		found := s.survey(gpus, config)
		if found.Driver.Ready && s.boundSinceInventory(gpus) {
			return s.outdated(config)
		}
		s.last = found
	}
	if config.Tidy && !released && s.site.Machine != nil && s.site.Reader.Exists(idsFile) {
		_ = s.site.Machine.Files().Remove(idsFile) // The next survey tries again.
	}
	s.last.Driver.Blacklisted = config.Wanted && blacklisted(s.site.Reader)
	return s.last
}

// outdated is the survey for an inventory that shows GPUs without the driver which they now have.
func (s *session) outdated(config device.SurveyConfig) device.Survey {
	s.site.Changed()
	return device.Survey{Driver: v1alpha1.DriverStatus{Message: "the driver has only just been given its GPUs"}, Faults: config.Faults, Outdated: true}
}

// boundSinceInventory reports whether someone else, such as KMM, has just given a GPU its driver. The
// planner would otherwise bind that GPU anew, which under GIM destroys its VFs.
func (s *session) boundSinceInventory(gpus []*device.Function) bool {
	changing, _ := s.activity()
	return s.site.Machine != nil && slices.ContainsFunc(gpus, func(f *device.Function) bool {
		return f.Driver == "" && f.ReadError == "" && !slices.Contains(changing, f.Address) && s.site.Reader.Exists(pci.Path(f.Address, "driver"))
	})
}

func (s *session) schedulePoll(wanted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.poll != nil {
		s.poll.Stop()
	}
	if wanted && !s.closed {
		s.poll = time.AfterFunc(pollInterval, s.site.Changed)
	}
}

// Release implements device.Session.
func (s *session) Release() (resume func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.releases++
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.releases--
	})
}

// Close implements device.Session.
func (s *session) Close() error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.schedulePoll(false)
	return nil
}

// change notes which GPUs a step is about to change, until done is called.
func (s *session) change(addresses ...string) (done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changing = addresses
	s.steps++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.changing = nil
	}
}

// activity says which GPUs are being changed, and how many changes have begun.
func (s *session) activity() (changing []string, steps int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changing, s.steps
}
