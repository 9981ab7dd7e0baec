package gpu

import (
	"slices"
	"sync"
)

// Busy holds the GPUs that steps are working on. Its zero value is empty, and it is safe for concurrent use.
type Busy struct {
	mu sync.Mutex
	// steps has each step's addresses, by the step's number.
	steps map[int][]string
	begun int
}

// Add notes a step on some GPUs, until done is called.
func (b *Busy) Add(addresses ...string) (done func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.begun++; b.steps == nil {
		b.steps = map[int][]string{}
	}
	step := b.begun
	b.steps[step] = addresses
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.steps, step)
	}
}

// Activity is the state of a Busy at one moment.
type Activity struct {
	Addresses []string
	// WholeDriver is true while a step that names no GPU is running.
	WholeDriver bool
	// Running counts the steps that are not done, and Begun all steps so far.
	Running, Begun int
}

// Now returns the present activity.
func (b *Busy) Now() Activity {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := Activity{Running: len(b.steps), Begun: b.begun}
	for _, addresses := range b.steps {
		now.Addresses, now.WholeDriver = slices.Concat(now.Addresses, addresses), now.WholeDriver || len(addresses) == 0
	}
	return now
}
