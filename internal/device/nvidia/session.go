package nvidia

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/flowcontrol"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/gpu"
	"riser.io/riser/internal/device/nvidia/nvml"
)

// session implements device.Session.
type session struct {
	site device.Site
	// life ends when the session is closed.
	life context.Context
	end  context.CancelFunc
	xids xidInbox

	// slicing has a *sync.Mutex for each GPU, by UUID. recording is held while the record of made slices is written, and is taken before mu.
	slicing   sync.Map
	recording sync.Mutex

	// visitors counts the checks that run. A reset takes all of it, since a check opens GPUs other than its own. It is taken before dividing.
	visitors *semaphore.Weighted
	// dividing is held for reading while a GPU is being divided, and is taken before mu.
	dividing sync.RWMutex

	// mu guards the rest, and is held throughout EnsureHost and Observe.
	mu       sync.Mutex
	ledger   ledger
	driver   *installation
	conn     *connection
	probe    *cachedProbe
	released gpu.Busy
	last     device.Observation
	// served, hostErr and justLoaded are the outcome of the last EnsureHost, which may have loaded the module.
	served     *served
	hostErr    error
	justLoaded bool
	// made is what Riser has made for claims, by UUID, and nil until it has been read. bootID is read with it.
	made   map[string]made
	bootID string
	// backoff and failures are by kind of work, and hold for the driver failedWith.
	backoff    *flowcontrol.Backoff
	failures   map[string]error
	failedWith *installation
	// onHost is the host's own driver, if it has one.
	onHost *installation
	// worked are the hostPaths under which the driver last served, if any.
	worked *v1alpha1.HostPaths
	// foreignPod is true once someone else's driver pod has been seen ready, until its root has gone.
	foreignPod bool
	// triedModeset is the driver whose nvidia_modeset was last asked for.
	triedModeset *installation
	// featureNodes are the device files of the features that the last EnsureHost provided.
	featureNodes []string
	// ordinaryNICs are the RDMA devices among which none was found to manage NVSwitches.
	ordinaryNICs []string
	rescan       *time.Timer
	// trends are by address, and trendEnds asks for a scan when the first fault that they hold is to end.
	trends    map[string]*trend
	trendEnds *time.Timer
	// contained are the GPUs whose ignored memory errors no scan has been able to count yet.
	contained []string
	// lastDivided is when a GPU's MIG layout last changed.
	lastDivided time.Time
	mps         mpsSupervisor
}

// The kinds of work that start a program.
const startingChild, loadingModules, restoringPersistence = "child", "modprobe", "persistence"

// withBackoff calls attempt, or repeats its error if it has just failed with the same driver. The
// agent's polling would otherwise start a failing program again and again.
func (s *session) withBackoff(work string, attempt func() error) error {
	if !s.failedWith.same(s.driver) {
		s.backoff, s.failures, s.failedWith = flowcontrol.NewBackOff(time.Second, 30*time.Second), map[string]error{}, s.driver
	}
	began := time.Now()
	if s.backoff.IsInBackOffSinceUpdate(work, began) {
		return s.failures[work]
	}
	err := attempt()
	if s.failures[work] = err; err == nil || errors.Is(err, context.Canceled) {
		s.backoff.Reset(work)
	} else {
		s.backoff.Next(work, began)
	}
	return err
}

// bind returns a context that also ends with the session.
func (s *session) bind(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.life, cancel)
	return ctx, func() { stop(); cancel() }
}

// start starts a child for the driver that the last scan found.
func (s *session) start(ctx context.Context, onXID func(nvml.XID), onChange func()) (*nvml.Client, error) {
	return s.startFor(ctx, s.driver, onXID, onChange)
}

// startFor starts a child for a driver. It does not need mu.
func (s *session) startFor(ctx context.Context, driver *installation, onXID func(nvml.XID), onChange func()) (*nvml.Client, error) {
	if err := s.life.Err(); err != nil {
		return nil, err
	}
	m := s.site.Machine
	return nvml.Start(ctx, nvml.Options{Machine: m, Files: m.Files(), Library: driver.library, OnXID: onXID, OnChange: onChange})
}

// connect makes sure that a child has the driver open, and sees the GPUs that are bound to it.
func (s *session) connect(ctx context.Context, bound []string) error {
	if c := s.conn; c != nil && c.Err() == nil && c.driver.same(s.driver) && slices.Equal(c.bound, bound) {
		return nil
	}
	if err := s.disconnect(); err != nil {
		return err
	}
	c, version := &connection{driver: s.driver, bound: bound, started: time.Now(), suspicions: make(chan struct{}, 1)}, loadedVersion(s.site.Reader)
	var err error
	if c.hook, err = installHook(s.site.Machine); err != nil {
		return err
	}
	c.Client, err = s.start(ctx, func(xid nvml.XID) {
		if s.xids.receive(xid, version) {
			// The scan goes by the last reading, so that the XID does not wait for a survey of a sick GPU.
			s.site.Changed()
			c.suspect()
		}
	}, c.suspect)
	if err != nil {
		return err
	}
	s.conn = c
	go c.watch(s.life, s.site)
	return nil
}

// disconnect ends the child, if there is one. A child that cannot be killed is kept, so that no others pile up behind it.
func (s *session) disconnect() error {
	if s.conn == nil {
		return nil
	}
	if err := s.conn.Close(); err != nil {
		return err
	}
	s.conn = nil
	return nil
}

// forgetReadings makes the next scan read the GPUs anew.
func (s *session) forgetReadings() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.probe = nil; s.conn != nil {
		s.conn.seen.Store(nil)
	}
}

// Measure implements device.Session. It has nothing to say while no child has the driver open.
func (s *session) Measure(ctx context.Context, f *device.Function) (device.Readings, error) {
	s.mu.Lock()
	conn := s.conn
	s.mu.Unlock()
	if conn == nil {
		return device.Readings{}, nil
	}
	// A deadline would kill the child, and with it the node's GPUs, over a slow scrape.
	readings, err := conn.Measure(context.WithoutCancel(ctx), f.GPU.ID)
	return device.Readings(readings), err
}

// Release implements device.Session. NVML opens every GPU that it can, and cannot close just one, so the child
// must end. The kernel drops a GPU's driver link, and refuses new opens of that GPU, before it waits for the
// GPU's users. From then on a new child can watch the other GPUs, however long the unbind blocks.
func (s *session) Release(addresses ...string) (resume func()) {
	s.dividing.Lock()
	defer s.dividing.Unlock()
	return s.release(addresses)
}

// release is Release for a caller that holds dividing.
func (s *session) release(addresses []string) (resume func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	done := s.released.Add(addresses...)
	_ = s.disconnect() // The first scan after resume meets the same error, and reports it.
	// A blocked unbind raises no event.
	polling, stop := context.WithCancel(s.life)
	go wait.Until(s.site.Changed, watchInterval, polling.Done())
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		stop()
		done()
		s.failedWith = nil // What failed during the release is tried again at once.
		s.site.Changed()
	}
}

// mustStayClosed reports whether a child would open what a step needs closed.
func (s *session) mustStayClosed(bound []string) bool {
	released := s.released.Now()
	return released.WholeDriver || slices.ContainsFunc(bound, func(address string) bool { return slices.Contains(released.Addresses, address) })
}

// Close implements device.Session.
func (s *session) Close() error {
	s.end()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.disconnect()
}
