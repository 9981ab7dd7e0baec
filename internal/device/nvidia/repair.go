package nvidia

import (
	"context"

	"riser.io/riser/internal/device"
)

// Reset implements device.Session.
func (s *session) Reset(context.Context, []*device.Function) error { return device.ErrNeedsReboot }

// Check implements device.Session.
func (s *session) Check(context.Context, *device.Function) error { return device.ErrCannotStart }
