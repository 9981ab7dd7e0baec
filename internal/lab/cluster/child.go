package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/process"
)

const (
	// stopGrace is how long a child has to stop in order.
	stopGrace = 10 * time.Second
	// crashBackOff is the pause before a child that ended by itself is started again.
	crashBackOff = time.Second
)

// Child is an operator or an agent. Like a container, it is started again whenever it ends.
type Child struct {
	// Log is the file that holds the output of all its runs.
	Log string

	mu sync.Mutex
	// process is nil while the child is down, and from the moment that the lab ends it.
	process  *process.Process
	held     bool
	released chan struct{}
	starts   int
	crashes  []error
	// program, if set, runs in place of this executable's subcommand.
	program string
}

func newChild(log string) *Child { return &Child{Log: log, released: make(chan struct{}, 1)} }

// Kill sends SIGKILL, and returns once the process is gone. Another then takes its place.
func (c *Child) Kill() { c.take(false).Kill() }

// Hold is Kill, but keeps the child down until Release.
func (c *Child) Hold() { c.take(true).Kill() }

// Stop is Hold with SIGTERM.
func (c *Child) Stop() { c.take(true).Stop(stopGrace) }

// Release lets a child that was held or stopped start again.
func (c *Child) Release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = false
	select {
	case c.released <- struct{}{}:
	default:
	}
}

// Replace kills the child, and from then on runs a program that takes the same flags.
func (c *Child) Replace(program string) {
	c.mu.Lock()
	c.program = program
	c.mu.Unlock()
	c.Kill()
}

// Signal sends a signal, such as SIGSTOP, if the child is running.
func (c *Child) Signal(signal os.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.process != nil {
		c.process.Signal(signal)
	}
}

// Usage returns what the running child has taken.
func (c *Child) Usage() (process.Usage, error) { return c.measure((*process.Process).Usage) }

// ChildUsage is Usage for the programs that it runs in turn.
func (c *Child) ChildUsage() (process.Usage, error) { return c.measure((*process.Process).ChildUsage) }

func (c *Child) measure(read func(*process.Process) (process.Usage, error)) (process.Usage, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.process == nil {
		return process.Usage{}, errors.New("the child is not running")
	}
	return read(c.process)
}

// Starts returns how often the child has been started.
func (c *Child) Starts() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.starts
}

// Crashes says how each run ended that the lab did not end.
func (c *Child) Crashes() []error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.crashes)
}

// take returns the running process, if any, to a caller that is about to end it.
func (c *Child) take(hold bool) *process.Process {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken := c.process
	c.process, c.held = nil, c.held || hold
	return taken
}

// supervise runs this executable with args until ctx ends, and reports through setUp whether it is running.
func (c *Child) supervise(ctx context.Context, args []string, setUp func(bool)) {
	for ctx.Err() == nil {
		running, err := c.start(args)
		if running == nil && err == nil {
			select {
			case <-c.released:
			case <-ctx.Done():
			}
			continue
		}
		if err == nil {
			setUp(true)
			err = c.await(ctx, running)
			setUp(false)
		}
		if err != nil {
			c.crashed(err)
			select {
			case <-time.After(crashBackOff):
			case <-ctx.Done():
			}
		}
	}
}

// start returns nil while the child is held.
func (c *Child) start(args []string) (*process.Process, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held {
		return nil, nil
	}
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("finding this program: %w", err)
	}
	cmd := exec.Command(self, args...)
	if c.program != "" {
		cmd = exec.Command(c.program, args[1:]...)
	}
	// Riser's image holds no other program.
	cmd.Env = process.BareEnvironment()
	c.starts++
	c.process, err = process.Start(cmd, c.Log)
	return c.process, err
}

// await returns once the process is gone, with an error if it ended by itself.
func (c *Child) await(ctx context.Context, running *process.Process) error {
	select {
	case <-running.Done():
		if c.take(false) != nil {
			return running.Err()
		}
	case <-ctx.Done():
		c.take(false)
		if errors.Is(context.Cause(ctx), kubelet.ErrPowerOff) {
			running.Kill()
		}
		running.Stop(stopGrace)
	}
	return nil
}

func (c *Child) crashed(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.crashes = append(c.crashes, err)
}
