package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/util/flowcontrol"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/holders"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/device/linkhealth"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/plan"
	"riser.io/riser/internal/plan/model"
)

// The wait before a step is taken again doubles from minBackoff to maxBackoff. The wait applies to a step
// that succeeded too, so that Riser does not spin in a fight with something else on the host.
const minBackoff, maxBackoff = 250 * time.Millisecond, 30 * time.Second

// rebootWait is how long a host is given to go down before it is asked again.
const rebootWait = 10 * time.Minute

// errHeld stops a step whose function was taken after the step was planned.
var errHeld = errors.New("it has a holder")

// runner takes steps in the background, a goroutine to a card, so that a step which the kernel
// blocks stops neither the loop nor the other cards.
type runner struct {
	machine   host.Machine
	processes *holders.ProcessFinder
	// session returns the session with a vendor, or nil.
	session func(v1alpha1.Vendor) device.Session
	links   *linkhealth.Monitor
	wake    func()

	mu         sync.Mutex
	generation int64
	batches    map[*batch]bool
	// failures has the key of each step that was tried lately, with why that failed, if it did.
	failures map[string]plan.Attempt
	// backoff and reboots are by the same keys. A new spec resets only backoff.
	backoff, reboots *flowcontrol.Backoff
}

type batch struct {
	steps []device.Step
	// superseded is true once the spec that the steps were planned for has been replaced.
	superseded bool
	// overdue is the step that is running past its time limit, if any.
	overdue *device.Step
}

func newRunner(machine host.Machine, processes *holders.ProcessFinder, scanner *inventory.Scanner, wake func()) *runner {
	return &runner{
		machine: machine, processes: processes, session: scanner.Session, links: scanner.Links(), wake: wake,
		batches: map[*batch]bool{}, failures: map[string]plan.Attempt{},
		backoff: flowcontrol.NewBackOff(minBackoff, maxBackoff), reboots: flowcontrol.NewBackOff(rebootWait, rebootWait),
	}
}

func (r *runner) backingOff(key string) bool {
	return r.backoff.IsInBackOffSinceUpdate(key, time.Now()) || r.reboots.IsInBackOffSinceUpdate(key, time.Now())
}

// state returns the steps that are under way, and how earlier steps fared. A new generation of
// the spec stops each batch after its current step, and gives every step a fresh try.
func (r *runner) state(generation int64) ([]device.Step, map[string]plan.Attempt) {
	r.mu.Lock()
	defer r.mu.Unlock()
	newSpec := generation != r.generation
	if r.generation = generation; newSpec {
		r.backoff = flowcontrol.NewBackOff(minBackoff, maxBackoff)
	}
	var running []device.Step
	for b := range r.batches {
		b.superseded = b.superseded || newSpec
		running = append(running, b.steps...)
	}
	attempts := map[string]plan.Attempt{}
	for key, attempt := range r.failures {
		attempt.BackingOff = r.backingOff(key)
		attempts[key] = attempt
	}
	return running, attempts
}

// blockedVendors returns the vendors that have released something for a step which is overdue.
func (r *runner) blockedVendors() map[v1alpha1.Vendor]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	blocked := map[v1alpha1.Vendor]bool{}
	for b := range r.batches {
		if b.overdue != nil && !b.overdue.Spec.NeedsGPUDriver() && b.overdue.Action != device.ActionCheck {
			blocked[b.overdue.Vendor] = true
		}
	}
	return blocked
}

// start begins a plan's batches, and forgets the steps that have stopped coming up.
func (r *runner) start(ctx context.Context, p *plan.Plan) {
	r.mu.Lock()
	defer r.mu.Unlock()
	steps := slices.Concat(p.Steps, p.Active)
	for b := range r.batches {
		steps = append(steps, b.steps...)
	}
	planned := model.KeysOf(steps)
	for key, attempt := range r.failures {
		// A step that succeeded is remembered for twice its backoff, in case something on the host undoes it.
		recent := r.backoff.IsInBackOffSinceUpdate(key, time.Now().Add(-r.backoff.Get(key))) || r.backingOff(key)
		if mayReturn := attempt.Failure == "" && recent; !planned.Has(key) && !mayReturn {
			delete(r.failures, key)
			r.backoff.Reset(key)
		}
	}
	for _, steps := range p.Batches {
		b := &batch{steps: steps}
		r.batches[b] = true
		go r.run(ctx, b)
	}
}

func (r *runner) run(ctx context.Context, b *batch) {
	var blocked device.BlockedSteps
	for _, step := range b.steps {
		r.mu.Lock()
		superseded := b.superseded
		r.mu.Unlock()
		if superseded || ctx.Err() != nil {
			break
		}
		if blocked.Blocks(step) || !r.attempt(ctx, b, step) {
			blocked.Add(step)
		}
	}
	r.mu.Lock()
	delete(r.batches, b)
	r.mu.Unlock()
	r.wake()
}

// attempt takes one of a batch's steps, records how that went, and reports whether the step is done.
func (r *runner) attempt(ctx context.Context, b *batch, step device.Step) bool {
	log, began := slog.With("step", step.String(), "device", step.Device(), "policy", step.Policy), time.Now()
	log.Info("Taking a step")
	result := make(chan error, 1)
	go func() { result <- r.apply(ctx, step) }()
	var err error
	select {
	case err = <-result:
	case <-time.After(step.Timeout()):
		log.Warn("Step is overdue", "timeout", step.Timeout())
		r.mu.Lock()
		b.overdue = &step
		r.failures[step.Key()] = plan.Attempt{
			Failure: fmt.Sprintf("the kernel has not returned after %s. Look in the node's kernel log (dmesg) for a stuck driver", step.Timeout()),
		}
		r.mu.Unlock()
		r.wake()
		err = <-result
	}
	if err != nil {
		log.Warn("Step not taken", "error", err)
	} else {
		log.Info("Step done", "took", time.Since(began).Round(time.Millisecond))
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	key, backoff := step.Key(), r.backoff
	b.overdue, r.failures[key] = nil, plan.Attempt{Done: err == nil}
	if err != nil && !errors.Is(err, errHeld) {
		r.failures[key] = plan.Attempt{Failure: err.Error(), NeedsReboot: errors.Is(err, device.ErrNeedsReboot), CannotStart: errors.Is(err, device.ErrCannotStart)}
	} else if err == nil && step.Action == device.ActionReboot {
		backoff = r.reboots
	}
	backoff.Next(key, began)
	time.AfterFunc(backoff.Get(key), r.wake)
	return err == nil
}
