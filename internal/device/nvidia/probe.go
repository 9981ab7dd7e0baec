package nvidia

import (
	"context"
	"errors"
	"slices"
	"time"

	"riser.io/riser/internal/device/nvidia/nvml"
)

// probeLife is how long a probe is good for. Opening the driver can take seconds.
const probeLife = time.Minute

// cachedProbe is a reading through a child that was ended again at once.
type cachedProbe struct {
	driver *installation
	bound  []string
	survey nvml.Survey
	until  time.Time
}

// probeOnce reads the GPUs without keeping the driver open.
func (s *session) probeOnce(ctx context.Context, bound []string) (survey nvml.Survey, err error) {
	if p := s.probe; p != nil && p.driver.same(s.driver) && slices.Equal(p.bound, bound) && time.Now().Before(p.until) {
		return p.survey, nil
	}
	err = s.withBackoff(startingChild, func() error {
		client, err := s.start(ctx, nil)
		if err != nil {
			return err
		}
		if survey, err = client.Survey(ctx); err == nil {
			s.probe = &cachedProbe{driver: s.driver, bound: bound, survey: survey, until: time.Now().Add(probeLife)}
		}
		return errors.Join(err, client.Close())
	})
	return survey, err
}
