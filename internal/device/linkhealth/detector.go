package linkhealth

import (
	"slices"
	"time"
)

// detector applies one rule to one link.
type detector struct {
	*rule
	recent []events
	faulty bool
	// steadyAt is when the fault is due to end, or last did, and steadyFor how long after its last event that is.
	steadyAt  time.Time
	steadyFor time.Duration
}

// events are those that one look has found.
type events struct {
	at    time.Time
	count uint64
}

// observe takes the number of events since the last look. Only a look ends a fault, so a link that cannot be read keeps its faults.
func (d *detector) observe(now time.Time, count uint64) {
	d.recent = slices.DeleteFunc(d.recent, func(e events) bool { return now.Sub(e.at) >= d.window })
	sum := count
	for _, e := range d.recent {
		sum += e.count
	}
	if count > 0 {
		d.recent = append(d.recent, events{now, count})
	}
	if count == 0 || sum < d.threshold {
		d.faulty = d.faulty && now.Before(d.steadyAt)
		return
	}
	switch {
	case d.faulty:
	case now.Sub(d.steadyAt) < relapseWindow:
		d.steadyFor = min(2*d.steadyFor, maxSteady)
	default:
		d.steadyFor = minSteady
	}
	d.faulty, d.steadyAt = true, now.Add(d.steadyFor)
}

// resume takes over a fault that an earlier run of the agent found. Nobody watched the link in between, and its
// relapses are not on record, so it must now be steady for as long as the fault has lasted.
func (d *detector) resume(now, since time.Time) {
	d.steadyFor = minSteady
	if !since.IsZero() {
		d.steadyFor = min(max(now.Sub(since), minSteady), maxSteady)
	}
	d.faulty, d.steadyAt, d.recent = true, now.Add(d.steadyFor), []events{{now, d.threshold}}
}

// forget drops the events after a time, which have turned out to have a harmless cause.
func (d *detector) forget(after time.Time) {
	d.recent = slices.DeleteFunc(d.recent, func(e events) bool { return e.at.After(after) })
}
