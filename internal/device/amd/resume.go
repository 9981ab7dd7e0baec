package amd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"riser.io/riser/internal/device"
)

// The wait before a failed bind or modprobe is tried again doubles from minBackoff to maxBackoff.
// With no policy left, the try that follows lastBackoff is the last.
const minBackoff, lastBackoff, maxBackoff = time.Second, 4 * time.Second, 5 * time.Minute

// resume does what earlier steps have left to do. A reload of the module, and what has failed before, are tried in the
// background: a broken GPU can take long to refuse its driver, and a scan that waited would count all the other GPUs as unhealthy.
func (s *session) resume(ctx context.Context, gpus []*device.Function, goal device.HostGoal) {
	select {
	case s.driverLock <- struct{}{}:
	default:
		return
	}
	switch {
	case s.backoff.Get(driverName) == 0 && !s.unlockIsDue():
		s.finish(ctx, gpus, goal)
	case !s.backoff.IsInBackOffSinceUpdate(driverName, time.Now()):
		go func() {
			s.finish(ctx, gpus, goal)
			s.unlockDriver()
			s.site.Changed()
		}()
		return
	}
	s.unlockDriver()
}

// finish makes one try at what is left to do, and arranges for the next if that was not enough. The caller holds driverLock.
func (s *session) finish(ctx context.Context, gpus []*device.Function, goal device.HostGoal) {
	m, ownDriver := s.site.Machine, goal.Driver == device.DriverOwn
	var err error
	if ownDriver && slices.ContainsFunc([]string{savedFirmwareIndex, savedFirmwareDir}, m.Exists) {
		err = restoreOwnFirmware(m, gpus, goal.SealedEtc)
	}
	if ownDriver && m.Exists(blacklistFile) {
		err = cmp.Or(err, removeStrayBlacklist(m))
	}
	// The planner would bind only those GPUs that a pool selects.
	if addresses := slices.Concat(reloading(m)...); len(addresses) > 0 {
		done := s.changing.Add(slices.DeleteFunc(slices.Clone(addresses), func(address string) bool { return onDriver(m, address) })...)
		err = cmp.Or(err, bindAll(m, addresses))
		done()
	}
	if ownDriver && m.Exists(loadOwnDriverFile) && !m.Exists(savedFirmwareIndex) {
		err = cmp.Or(err, loadOwnDriver(ctx, m))
	}
	if s.unlockIsDue() {
		err = cmp.Or(err, s.unlock(ctx))
	}
	forgetMetRequests(m)

	switch {
	case err == nil:
		s.backoff.Reset(driverName)
	case goal.Use != device.UseServe && s.backoff.Get(driverName) >= lastBackoff && !m.Exists(savedFirmwareIndex):
		s.giveUp(err)
	default:
		slog.Warn("Cannot give the GPUs back to amdgpu yet", "error", err)
		s.failure.Store(new(fmt.Sprintf("Riser failed in %v. It will try again", err)))
		s.retryLater()
	}
}

// giveUp ends the tries for good, as no policy asks for the GPUs. The caller holds driverLock.
func (s *session) giveUp(cause error) {
	files := s.site.Machine.Files()
	if errors.Join(files.Remove(loadOwnDriverFile), files.Remove(reloadFile), files.Remove(lockedFile)) != nil {
		s.retryLater()
		return
	}
	s.backoff.Reset(driverName)
	s.failure.Store(new(fmt.Sprintf("Riser failed in %v. With no policy left, it has stopped trying. Repair the node's driver, and run modprobe amdgpu", cause)))
	slog.Warn("Giving up on the node's own amdgpu, as no policy is left", "error", cause)
}

// retryLater keeps resume from trying anything for twice as long as the last time.
func (s *session) retryLater() {
	s.backoff.Next(driverName, time.Now())
	time.AfterFunc(s.backoff.Get(driverName), s.site.Changed)
}

// retrySoon keeps resume from trying anything for minBackoff.
func (s *session) retrySoon() {
	s.backoff.Reset(driverName)
	s.retryLater()
}
