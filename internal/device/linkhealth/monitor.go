// Package linkhealth finds the faults of PCI Express links and of NICs' ports, from the counters in sysfs.
package linkhealth

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/timelimit"
)

// Monitor watches a machine's links. Scan is for one goroutine, and the other methods for any.
type Monitor struct {
	host  host.Reader
	clock clock.Clock
	limit *timelimit.Limit
	// inGuest reads the processor once, which is slow on a machine with hundreds of cores.
	inGuest func() bool

	mu sync.Mutex
	// links is by key, and byAddress by the addresses of the functions that depend on them. Scan replaces both, and nothing edits them.
	links     map[string]*link
	byAddress map[string][]*link
}

// New returns a monitor that gives up on reading a link after timeout.
func New(r host.Reader, clock clock.Clock, timeout time.Duration) *Monitor {
	return &Monitor{host: r, clock: clock, limit: timelimit.New(timeout), inGuest: sync.OnceValue(func() bool { return host.InGuest(r) })}
}

// source says how to read one link, and which functions depend on it.
type source struct {
	key       string
	rules     []*rule
	functions []*device.Function
	read      func() reading
}

// readers is how many links a scan reads at once, and so how many stuck links cost one wait.
const readers = 64

// Scan reads the links of a machine's devices, whose VFs must be under them, and sets their LinkFaults.
// journalled has the faults of this boot by address. A link that is seen for the first time takes over its own.
func (m *Monitor) Scan(ctx context.Context, devices []*device.Function, journalled map[string][]device.Fault) {
	sources := m.pcieSources(devices)
	for _, f := range devices {
		if f.Kind == v1alpha1.KindNIC {
			sources = append(sources, source{"port " + f.Address, portRules, []*device.Function{f}, portOf(m.host, f).read})
		}
	}
	links, byAddress := map[string]*link{}, map[string][]*link{}
	for _, s := range sources {
		l := m.links[s.key]
		if l == nil {
			var faults []device.Fault
			for _, f := range s.functions {
				faults = append(faults, journalled[f.Address]...)
			}
			l = newLink(s.key, s.rules, m.clock.Now(), faults)
		}
		links[s.key] = l
		for _, f := range s.functions {
			byAddress[f.Address] = append(byAddress[f.Address], l)
		}
	}
	faults := make([][]device.Fault, len(sources))
	workqueue.ParallelizeUntil(ctx, readers, len(sources), func(i int) {
		l := links[sources[i].key]
		l.mu.Lock()
		defer l.mu.Unlock()
		l.read = sources[i].read
		m.look(l)
		faults[i] = l.faults()
	})
	if ctx.Err() != nil {
		return
	}
	for i, s := range sources {
		for _, f := range s.functions {
			f.LinkFaults = append(f.LinkFaults, faults[i]...)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.links, m.byAddress = links, byAddress
}

// look needs the link's lock.
func (m *Monitor) look(l *link) {
	read := l.read
	if found, err := timelimit.Call(m.limit, l.key, func() (reading, error) { return read(), nil }); err == nil {
		l.observe(m.clock.Now(), found)
	}
}

// Watch polls the links of the last scan until ctx ends, and calls changed when a fault has begun or ended.
func (m *Monitor) Watch(ctx context.Context, changed func()) {
	for wait := pollInterval; ; wait = m.poll(changed) {
		select {
		case <-ctx.Done():
			return
		case <-m.clock.After(wait):
		}
	}
}

// poll looks at every link, and returns how soon to do so again.
func (m *Monitor) poll(changed func()) time.Duration {
	m.mu.Lock()
	links := slices.Collect(maps.Values(m.links))
	m.mu.Unlock()
	next := m.clock.Now().Add(pollInterval)
	for _, l := range links {
		l.mu.Lock()
		before := l.faults()
		m.look(l)
		differs := !slices.Equal(before, l.faults())
		for _, d := range l.detectors {
			if d.faulty && d.steadyAt.After(m.clock.Now()) && d.steadyAt.Before(next) {
				next = d.steadyAt
			}
		}
		l.mu.Unlock()
		if differs {
			changed()
		}
	}
	return next.Sub(m.clock.Now())
}

// Disturb says that Riser is about to take a step, which may reset or reconfigure a card. What that card's
// links count from now until the first look after done is no fault. A check only loads a link, and excuses nothing.
func (m *Monitor) Disturb(step device.Step) (done func()) {
	var links []*link
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, f := range append(slices.Clip(step.Affects), step.Function) {
		if f != nil && step.Action != device.ActionCheck && !step.Spec.Live {
			links = append(links, m.byAddress[f.Address]...)
		}
	}
	for _, l := range links {
		l.disturbances.Add(+1)
	}
	return func() {
		for _, l := range links {
			l.disturbed.Store(true)
			l.disturbances.Add(-1)
		}
	}
}
