package gpu

import (
	"slices"
	"sync"
)

// Busy holds the GPUs that steps are working on. Its zero value is empty, and it is safe for concurrent use.
type Busy struct {
	mu sync.Mutex
	// steps points to each step's addresses.
	steps []*[]string
	begun int
}

// Add notes a step on some GPUs, until done is called.
func (b *Busy) Add(addresses ...string) (done func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.steps, b.begun = append(b.steps, &addresses), b.begun+1
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.steps = slices.DeleteFunc(b.steps, func(step *[]string) bool { return step == &addresses })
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
		now.Addresses, now.WholeDriver = append(now.Addresses, *addresses...), now.WholeDriver || len(*addresses) == 0
	}
	return now
}
