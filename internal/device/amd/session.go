package amd

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/flowcontrol"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/gpu"
	"riser.io/riser/internal/device/pci"
)

// pollInterval is how often the GPUs' health is read when nothing else asks for a scan. The kernel
// announces no error, though a newer one sends a uevent after the reset that a fatal error brings.
const pollInterval = 30 * time.Second

// session implements device.Session. It keeps nothing of the driver's open.
type session struct {
	site device.Site
	// poll asks for the next scan while GPUs are served.
	poll *time.Timer
	// driverLock is held while the driver is being changed. KFD refuses two partition changes at once.
	driverLock chan struct{}
	// backoff has an entry for driverName after a bind or a modprobe has failed.
	backoff *flowcontrol.Backoff
	// failure says why the last try did not bring the node's own driver back.
	failure atomic.Pointer[string]
	// sealed is the last goal's SealedEtc.
	sealed atomic.Bool
	// changing has the GPUs that are being divided, and released those that a family's step is working on.
	changing, released gpu.Busy
	// resets has the GPUs that Reset is waiting for, and recovering is true until the kernel has let go of that call.
	resets     gpu.Busy
	recovering atomic.Bool
	// age is read once for each topology, since the kernel's list of symbols takes megabytes.
	age atomic.Pointer[age]
	// leaving has the GPUs whose steps lock KFD, and unlocking is true during the reload for that.
	leaving   addressSet
	unlocking atomic.Bool

	// The fields below belong to the running scan.
	last     device.Observation
	topology topology
	stamp    string
	ids      partitionIDs
	// suspicions has the time since which every scan has seen each, and heat is by address.
	suspicions map[suspicion]time.Time
	heat       map[string]*heat
}

// lockDriver takes driverLock, unless ctx ends first.
func (s *session) lockDriver(ctx context.Context) error {
	select {
	case s.driverLock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *session) unlockDriver() { <-s.driverLock }

// forgetDriver drops what was read once for a driver that may be replaced.
func (s *session) forgetDriver() {
	s.stamp, s.suspicions = "", nil
	s.age.Store(nil)
}

// EnsureHost implements device.Session.
func (s *session) EnsureHost(ctx context.Context, gpus []*device.Function, goal device.HostGoal) {
	s.sealed.Store(goal.SealedEtc)
	s.ids.store(s.site.Machine, goal.Use)
	forgetLock(s.site.Machine)
	// Resuming could bind a GPU that a step has just unbound.
	if !goal.Driver.Changing() && s.released.Now().Running == 0 {
		s.resume(ctx, gpus, goal)
	}
}

// Observe implements device.Session.
func (s *session) Observe(_ context.Context, gpus []*device.Function, goal device.HostGoal, journalled map[string][]device.Fault) device.Observation {
	serving := goal.Use == device.UseServe && !goal.Driver.Changing()
	if s.poll.Stop(); serving && slices.ContainsFunc(gpus, func(f *device.Function) bool { return f.Driver == driverName }) {
		defer func() { s.poll.Reset(s.nextPoll()) }()
	}
	switch {
	case s.released.Now().WholeDriver:
		stale := s.last
		stale.Stale, stale.Rescan = true, false
		return stale
	case goal.Driver.Changing():
		s.forgetDriver()
		s.last = device.Observation{Driver: s.readDriver(), Faults: journalled}
	default:
		found := s.observe(gpus, goal, journalled)
		if found.Driver.Ready && s.boundSinceInventory(gpus) {
			s.site.Changed()
			return device.Observation{Driver: v1alpha1.DriverStatus{Message: "the driver has only just been given its GPUs"}, Faults: journalled, Rescan: true}
		}
		s.last = found
	}
	s.last.Driver.Blacklisted = goal.Driver != device.DriverOwn && blacklisted(s.site.Reader)
	return s.last
}

// boundSinceInventory reports whether EnsureHost, or someone else such as KMM, has just given a GPU its
// driver. The planner would otherwise bind that GPU anew, which under GIM destroys its VFs.
func (s *session) boundSinceInventory(gpus []*device.Function) bool {
	busy, _ := s.activity()
	return s.site.Machine != nil && slices.ContainsFunc(gpus, func(f *device.Function) bool {
		byStep := slices.Contains(busy, f.Address) || slices.Contains(busy, f.Ref().Device())
		return f.Driver == "" && f.ReadError == "" && !byStep && s.site.Reader.Exists(pci.Path(f.Address, "driver"))
	})
}

// Release implements device.Session.
func (s *session) Release(addresses ...string) (resume func()) {
	done := s.released.Add(addresses...)
	return func() {
		if s.leaving.remove(addresses) {
			s.retrySoon() // The reload waits a moment, as the next GPU may be about to leave.
		}
		done()
	}
}

// Close implements device.Session.
func (s *session) Close() error {
	s.poll.Stop()
	return nil
}
