// Package timelimit bounds the wait for calls that cannot be cancelled, such as a read behind a
// stuck driver or a write to a disk that hangs.
package timelimit

import (
	"fmt"
	"sync"
	"time"
)

// Limit gives up on calls that take too long, and is safe for concurrent use.
type Limit struct {
	timeout time.Duration

	mu sync.Mutex
	// stuck counts, by key, the calls that were given up on and have not returned.
	stuck map[string]int
}

// New returns a limit of timeout for each call.
func New(timeout time.Duration) *Limit { return &Limit{timeout: timeout, stuck: map[string]int{}} }

// Call returns what call does, or an error once the time is up, and leaves call running. Until call
// has returned, every call with the same key fails at once, so that none piles up or overtakes the stuck call.
func Call[T any](l *Limit, key string, call func() (T, error)) (T, error) {
	var none T
	if l.count(key, 0) > 0 {
		return none, l.exceeded()
	}
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-time.After(l.timeout):
	}
	l.count(key, +1)
	go func() {
		<-done
		l.count(key, -1)
	}()
	return none, l.exceeded()
}

// Do is Call for a call without a result.
func (l *Limit) Do(key string, call func() error) error {
	_, err := Call(l, key, func() (struct{}, error) { return struct{}{}, call() })
	return err
}

func (l *Limit) exceeded() error { return fmt.Errorf("no answer within %s", l.timeout) }

// count adds to the number of stuck calls with a key, and returns the sum.
func (l *Limit) count(key string, delta int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	sum := l.stuck[key] + delta
	if l.stuck[key] = sum; sum == 0 {
		delete(l.stuck, key)
	}
	return sum
}
