package cli

import "context"

// interruptible stops waiting for work when ctx ends. Neither a parser nor a read from a terminal or a pipe can be cut short.
func interruptible[T any](ctx context.Context, work func() (T, error)) (T, error) {
	var (
		value, none T
		done        = make(chan error, 1)
	)
	go func() {
		var err error
		value, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}
