package nvidia

import (
	"context"
	"slices"
	"sync"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia/nvml"
)

// session implements device.Session.
type session struct {
	site device.Site
	// life ends when the session is closed.
	life context.Context
	end  context.CancelFunc
	xids xidInbox

	// dividing is held for reading while a GPU is being divided, and is taken before mu.
	dividing sync.RWMutex

	// mu guards the rest, and is held throughout a survey.
	mu       sync.Mutex
	ledger   ledger
	driver   *installation
	conn     *connection
	glance   *glance
	releases int
	last     device.Survey
	// children paces the starting of children, and modprobes the loading of the host's modules.
	children, modprobes pacer
	// onHost is the host's own driver, if it has one.
	onHost *installation
	// worked are the hostPaths under which the driver last served, if any. workedStored is true once they are on disk.
	worked       *v1alpha1.HostPaths
	workedStored bool
	// foreignPod is true once someone else's driver pod has been seen ready, until its root has gone.
	foreignPod bool
}

// bind returns a context that also ends with the session.
func (s *session) bind(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.life, cancel)
	return ctx, func() { stop(); cancel() }
}

// start starts a child for the driver that the last survey found.
func (s *session) start(ctx context.Context, onXID func(nvml.XID)) (*nvml.Client, error) {
	if err := s.life.Err(); err != nil {
		return nil, err
	}
	m := s.site.Machine
	return nvml.Start(ctx, nvml.Options{Machine: m, Files: m.Files(), Library: s.driver.library, OnXID: onXID})
}

// connect makes sure that a child has the driver open, and sees the GPUs that are bound to it.
func (s *session) connect(ctx context.Context, bound []string, version string) error {
	if c := s.conn; c != nil && c.Err() == nil && c.driver.same(s.driver) && slices.Equal(c.bound, bound) {
		return nil
	}
	if err := s.disconnect(); err != nil {
		return err
	}
	c := &connection{driver: s.driver, bound: bound}
	var err error
	if c.hook, err = installHook(s.site.Machine); err != nil {
		return err
	}
	c.Client, err = s.start(ctx, func(xid nvml.XID) {
		if s.xids.receive(xid, version) {
			c.seen.Store(nil)
			s.site.Changed()
		}
	})
	if err != nil {
		return err
	}
	s.conn = c
	go c.watch(s.life, s.site)
	return nil
}

// disconnect ends the child, if there is one. One that cannot be killed is kept, so that no others pile up behind it.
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

// Measure implements device.Session. It has nothing to say while no child has the driver open.
func (s *session) Measure(ctx context.Context, gpu *device.Function) (device.Readings, error) {
	s.mu.Lock()
	conn := s.conn
	s.mu.Unlock()
	if conn == nil {
		return device.Readings{}, nil
	}
	// A deadline would kill the child, and with it the node's GPUs, over a slow scrape.
	readings, err := conn.Measure(context.WithoutCancel(ctx), gpu.GPU.ID)
	return device.Readings(readings), err
}

// Release implements device.Session.
func (s *session) Release() (resume func()) {
	s.dividing.Lock()
	defer s.dividing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.releases++
	_ = s.disconnect() // The next survey after resume meets the same error, and reports it.
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.releases--
		s.site.Changed()
	})
}

// Close implements device.Session.
func (s *session) Close() error {
	s.end()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.disconnect()
}
