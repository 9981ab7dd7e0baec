package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/holders"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/plan"
)

// The rest before a step is taken again doubles from minRest to maxRest. That holds for one that
// succeeded too, so that Riser does not spin in a fight with something else on the host.
const minRest, maxRest = 250 * time.Millisecond, 30 * time.Second

// rebootRest is how long a host is given to go down before it is asked again.
const rebootRest = 10 * time.Minute

// errHeld stops a step whose function was taken after it was planned.
var errHeld = errors.New("it has a holder")

// runner takes steps in the background, a goroutine to a card, so that one which the kernel
// blocks stops neither the loop nor the other cards.
type runner struct {
	machine   host.Machine
	processes *holders.ProcessFinder
	// session returns the session with the vendor of a GPU or of a driver, or nil.
	session func(*device.Function) device.Session
	wake    func()

	mu         sync.Mutex
	generation int64
	batches    map[*batch]bool
	// tries is by the steps' keys.
	tries map[string]try
}

type batch struct {
	steps []device.Step
	// overtaken is true once there is a newer spec than the one that the steps are for.
	overtaken bool
}

type try struct {
	failure string
	// overdue is true while the step runs past its time limit.
	overdue bool
	rest    time.Duration
	until   time.Time
}

func newRunner(machine host.Machine, processes *holders.ProcessFinder, session func(*device.Function) device.Session, wake func()) *runner {
	return &runner{machine: machine, processes: processes, session: session, wake: wake, batches: map[*batch]bool{}, tries: map[string]try{}}
}

// state returns the steps that are under way, and how earlier ones fared. A new generation of
// the spec stops each batch after its current step, and gives every step a fresh try.
func (r *runner) state(generation int64) ([]device.Step, map[string]plan.Attempt) {
	r.mu.Lock()
	defer r.mu.Unlock()
	newSpec := generation != r.generation
	r.generation = generation

	var running []device.Step
	for b := range r.batches {
		b.overtaken = b.overtaken || newSpec
		running = append(running, b.steps...)
	}
	attempts := map[string]plan.Attempt{}
	for key, t := range r.tries {
		if newSpec && t.rest <= maxRest {
			t = try{failure: t.failure, overdue: t.overdue}
			r.tries[key] = t
		}
		attempts[key] = plan.Attempt{Failure: t.failure, BackingOff: time.Now().Before(t.until)}
	}
	return running, attempts
}

// blockedVendors returns those whose GPUs nobody watches, because a step that has released them is overdue.
func (r *runner) blockedVendors(vendors device.Vendors) map[v1alpha1.Vendor]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	blocked := map[v1alpha1.Vendor]bool{}
	for b := range r.batches {
		for _, step := range b.steps {
			if !r.tries[step.Key()].overdue || step.Action == device.ActionReboot || step.Spec.DividesGPU() {
				continue
			}
			if vendor := vendors.Of(step.Function); vendor != nil {
				blocked[vendor.Name()] = true
			}
		}
	}
	return blocked
}

// start begins a plan's batches, and forgets the steps that have stopped coming up.
func (r *runner) start(ctx context.Context, p *plan.Plan) {
	r.mu.Lock()
	defer r.mu.Unlock()
	planned := map[string]bool{}
	for _, step := range slices.Concat(p.Steps, p.Active) {
		planned[step.Key()] = true
	}
	for b := range r.batches {
		for _, step := range b.steps {
			planned[step.Key()] = true
		}
	}
	maps.DeleteFunc(r.tries, func(key string, t try) bool {
		return !planned[key] && (t.failure != "" || time.Since(t.until) > t.rest)
	})
	for _, steps := range p.Batches {
		b := &batch{steps: steps}
		r.batches[b] = true
		go r.run(ctx, b)
	}
}

func (r *runner) run(ctx context.Context, b *batch) {
	var holdup device.BlockedSteps
	for _, step := range b.steps {
		r.mu.Lock()
		overtaken := b.overtaken
		r.mu.Unlock()
		if overtaken || ctx.Err() != nil {
			break
		}
		if holdup.Blocks(step) || !r.attempt(ctx, step) {
			holdup.Add(step)
		}
	}
	r.mu.Lock()
	delete(r.batches, b)
	r.mu.Unlock()
	r.wake()
}

// attempt takes a step, records how that went, and reports whether it is done.
func (r *runner) attempt(ctx context.Context, step device.Step) bool {
	limit := step.Timeout()
	returned := false
	watchdog := time.AfterFunc(limit, func() {
		r.update(step, func(t *try) {
			if t.overdue = !returned; t.overdue {
				t.failure = fmt.Sprintf("the kernel has not returned after %s. Look in the node's kernel log (dmesg) for a stuck driver", limit)
			}
		})
		r.wake()
	})
	err := r.apply(ctx, step)
	watchdog.Stop()

	r.update(step, func(t *try) {
		returned, t.overdue = true, false
		t.failure, t.rest = "", min(max(2*t.rest, minRest), maxRest)
		switch {
		case err != nil && !errors.Is(err, errHeld):
			t.failure = err.Error()
		case err == nil && step.Action == device.ActionReboot:
			t.rest = rebootRest
		}
		t.until = time.Now().Add(t.rest)
		time.AfterFunc(t.rest, r.wake)
	})
	if err != nil {
		slog.Warn("Step not taken", "step", step.String(), "error", err)
	}
	return err == nil
}

func (r *runner) update(step device.Step, change func(*try)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.tries[step.Key()]
	change(&t)
	r.tries[step.Key()] = t
}
