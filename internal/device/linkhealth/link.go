package linkhealth

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"riser.io/riser/internal/device"
)

// reading is what one look at a link's files has found.
type reading struct {
	counters []counter
	// narrow says whether a PCI Express link has lost lanes, or is nil if that cannot be told now.
	narrow *bool
}

// counter is a count of events that only rises, until it is cleared.
type counter struct {
	rule *rule
	// name tells the counter from the link's others.
	name  string
	value uint64
	// setup is what else was true of the link. A rise between two looks with different setups is put down to that change.
	setup string
}

// link is a card's PCI Express link, or a NIC's port.
type link struct {
	// key tells the link from all others.
	key string
	// disturbances counts the steps that are under way on the link, and disturbed is true if one has ended since the last look.
	disturbances atomic.Int32
	disturbed    atomic.Bool

	// mu is held for a whole look, so that no reading is overtaken by a later one.
	mu sync.Mutex
	// read may block, and is replaced by each scan.
	read      func() reading
	last      map[string]counter
	detectors []detector
}

func newLink(key string, rules []*rule, now time.Time, journalled []device.Fault) *link {
	l := &link{key: key, detectors: make([]detector, len(rules))}
	for i, r := range rules {
		l.detectors[i].rule = r
		if j := slices.IndexFunc(journalled, func(f device.Fault) bool { return f.Code == r.code && f.Degraded == r.degraded }); j >= 0 {
			l.detectors[i].resume(now, journalled[j].Since)
		}
	}
	return l
}

// setupLag is how long before a change shows in a link's setup it may have taken the link down.
const setupLag = 5 * time.Second

// observe needs the lock. A counter that is new, or has been cleared, only sets the baseline.
func (l *link) observe(now time.Time, found reading) {
	// A step's end is marked before it is uncounted, so this order misses none.
	excused := l.disturbances.Load() > 0
	excused = l.disturbed.Swap(false) || excused
	rises, changed, last := map[*rule]uint64{}, map[*rule]bool{}, l.last
	l.last = make(map[string]counter, len(found.counters))
	for _, c := range found.counters {
		l.last[c.name] = c
		switch before, known := last[c.name]; {
		case !known || excused:
		case before.setup != c.setup:
			changed[c.rule] = true
		case c.value > before.value:
			rises[c.rule] += c.value - before.value
		}
	}
	for i := range l.detectors {
		d := &l.detectors[i]
		if changed[d.rule] {
			d.forget(now.Add(-setupLag))
		}
		switch {
		case d.rule != narrowLink:
			d.observe(now, rises[d.rule])
		case found.narrow == nil || excused:
		case *found.narrow:
			d.observe(now, 1)
		default:
			d.observe(now, 0)
		}
	}
}

// faults needs the lock, and returns at most one fault for each code.
func (l *link) faults() (faults []device.Fault) {
	for _, d := range l.detectors {
		if d.faulty && !slices.ContainsFunc(faults, func(f device.Fault) bool { return f.Code == d.code }) {
			faults = append(faults, d.fault())
		}
	}
	return faults
}
