package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"riser.io/riser/internal/host"
)

const (
	// stuckAfter is longer than a pass takes that runs into its time limits.
	stuckAfter   = 3 * time.Minute
	probeTimeout = 10 * time.Second
	alive        = "ok"
)

// liveness tells a probe whether the loop is stuck. Steps and the API server are outside the loop,
// and have no say: a restart would mend neither.
type liveness struct {
	// began is when the running pass began, or nil between passes.
	began atomic.Pointer[time.Time]
}

func (l *liveness) beginPass() { l.began.Store(new(time.Now())) }

func (l *liveness) endPass() { l.began.Store(nil) }

func (l *liveness) verdict() string {
	if began := l.began.Load(); began != nil && time.Since(*began) > stuckAfter {
		return fmt.Sprintf("the agent's main loop has been stuck for %s", time.Since(*began).Round(time.Second))
	}
	return alive
}

// serve gives each connection the verdict, until ctx ends.
func (l *liveness) serve(ctx context.Context, listener net.Listener) {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(minPoll) // The process may be out of descriptors for a moment.
			continue
		}
		_, _ = io.WriteString(conn, l.verdict()) // A probe that has gone has failed by itself.
		_ = conn.Close()
	}
}

// Probe returns an error unless the agent that listens on a socket is alive. The probe uses a socket
// because any port on the host's network may be taken.
func Probe(ctx context.Context, socket string) error {
	conn, err := host.NewRoot("/").Dial(ctx, socket)
	if err != nil {
		return fmt.Errorf("the agent does not listen: %w", err)
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(probeTimeout)); err != nil {
		return err
	}
	verdict, err := io.ReadAll(conn)
	switch {
	case err != nil:
		return fmt.Errorf("the agent does not answer: %w", err)
	case string(verdict) != alive:
		return errors.New(string(verdict))
	}
	return nil
}
