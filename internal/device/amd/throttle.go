package amd

import (
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

const (
	// A GPU is throttled if heat has held it back for one tick in hotShare, over at least minTicks.
	hotShare, minTicks = 10, 5000
	// coolDown is how long the fault outlasts the heat, so that a GPU at its limit does not churn the status.
	coolDown = 5 * time.Minute
)

// heat follows one GPU's throttling from scan to scan.
type heat struct {
	base    metrics
	lastHot time.Time
}

// faults takes a new reading, and returns the fault of a GPU that was throttled lately.
func (h *heat) faults(now metrics) []device.Fault {
	hot := now.hot
	switch ticks := now.ticks - h.base.ticks; {
	case now.ticks == 0:
	case h.base.ticks == 0, now.ticks < h.base.ticks, now.hotTicks < h.base.hotTicks: // The counters have started again.
		h.base = now
	case ticks >= minTicks:
		hot, h.base = now.hotTicks-h.base.hotTicks >= ticks/hotShare, now
	}
	if hot {
		h.lastHot = time.Now()
	}
	if h.lastHot.IsZero() || time.Since(h.lastHot) >= coolDown {
		return nil
	}
	return []device.Fault{{
		Code: FaultThrottled, Recovery: v1alpha1.RecoveryNone, Degraded: true,
		Detail: "heat is slowing it down. Check the node's cooling",
	}}
}
