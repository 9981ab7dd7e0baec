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

// The rest before a failed bind or modprobe is tried again doubles from minRest to maxRest.
// With no policy left, the try that follows lastRest is the last.
const minRest, lastRest, maxRest = time.Second, 4 * time.Second, 5 * time.Minute

// resume does what earlier steps have left to do, and reports whether that may have changed the
// GPUs. What has failed before is tried in the background: a broken GPU can take long to refuse
// its driver, and a survey that waited for it would count all the others as unhealthy.
func (s *session) resume(ctx context.Context, gpus []*device.Function, config device.SurveyConfig) (changed bool) {
	select {
	case s.turn <- struct{}{}:
	default:
		return false
	}
	if s.rest == 0 || time.Now().Before(s.restUntil) {
		defer func() { <-s.turn }()
		return s.rest == 0 && s.finish(ctx, gpus, config)
	}
	go func() {
		s.finish(ctx, gpus, config)
		<-s.turn
		s.site.Changed()
	}()
	return false
}

// finish makes one try at what is left to do, and arranges for the next if that was not enough. It needs the turn.
func (s *session) finish(ctx context.Context, gpus []*device.Function, config device.SurveyConfig) (changed bool) {
	m, ownDriver := s.site.Machine, !config.Managed && !config.Wanted
	var err error
	if ownDriver && slices.ContainsFunc([]string{savedFirmwareIndex, savedFirmwareDir}, m.Exists) {
		err = handBackFirmware(m, gpus, config.SealedEtc)
	}
	if ownDriver && m.Exists(blacklistFile) {
		err = cmp.Or(err, liftStrayBlacklist(m))
	}
	// The planner would bind only those GPUs that a pool selects.
	if addresses := slices.Concat(reloading(m)...); len(addresses) > 0 {
		done := s.change(slices.DeleteFunc(slices.Clone(addresses), func(address string) bool { return onDriver(m, address) })...)
		err = cmp.Or(err, bindAll(m, addresses))
		done()
		changed = true
	}
	if ownDriver && m.Exists(handBackFile) && !m.Exists(savedFirmwareIndex) {
		loaded, loadErr := handBack(ctx, m)
		changed, err = changed || loaded, cmp.Or(err, loadErr)
	}
	forgetMetRequests(m)

	switch {
	case err == nil:
		s.rest = 0
	case !config.Serving && s.rest >= lastRest && !m.Exists(savedFirmwareIndex):
		s.giveUp(err)
	default:
		slog.Warn("Cannot give the GPUs back to amdgpu yet", "error", err)
		s.failure.Store(new(fmt.Sprintf("Riser failed in %v. It will try again", err)))
		s.retryAfter(min(max(2*s.rest, minRest), maxRest))
	}
	return changed
}

// giveUp ends the tries for good, as no policy asks for the GPUs. It needs the turn.
func (s *session) giveUp(cause error) {
	files := s.site.Machine.Files()
	if errors.Join(files.Remove(handBackFile), files.Remove(reloadFile)) != nil {
		s.retryAfter(maxRest)
		return
	}
	s.rest = 0
	s.failure.Store(new(fmt.Sprintf("Riser failed in %v. With no policy left, it has stopped trying. Repair the node's driver, and run modprobe amdgpu", cause)))
	slog.Warn("Giving up on the node's own amdgpu, as no policy is left", "error", cause)
}

// retryAfter keeps resume from trying anything for a while. It needs the turn.
func (s *session) retryAfter(rest time.Duration) {
	s.rest, s.restUntil = rest, time.Now().Add(rest)
	time.AfterFunc(rest, s.site.Changed)
}
