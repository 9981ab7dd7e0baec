package nvml

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"os/exec"
	"strings"
	"time"
)

// Why a child ended, other than by itself.
var (
	ErrHung   = errors.New("NVIDIA's library did not answer in time")
	ErrClosed = errors.New(Program + " was stopped")
)

// exitLimit is how long a killed child may take. A child that is stuck in the driver never exits.
const exitLimit = 30 * time.Second

// child is a running riser-nvml.
type child struct {
	rpc *rpc.Client
	// life ends, with the reason, when the child exits or is given up.
	life context.Context
	kill context.CancelCauseFunc
	// exited is closed once the process has gone.
	exited chan struct{}
	// state says how it ended, once exited is closed.
	state *os.ProcessState
}

func startChild(program string) (*child, error) {
	life, kill := context.WithCancelCause(context.Background())
	cmd := exec.CommandContext(life, program)
	var stderr head
	// The library reads variables such as CUDA_VISIBLE_DEVICES, so it gets none of the agent's.
	cmd.Env, cmd.Stderr, cmd.WaitDelay = []string{}, &stderr, time.Second
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	err := errors.Join(inErr, outErr)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		kill(err)
		return nil, err
	}
	c := &child{life: life, kill: kill, exited: make(chan struct{}), rpc: jsonrpc.NewClient(struct {
		io.Reader
		io.WriteCloser
	}{out, in})}
	go func() {
		defer close(c.exited)
		_ = cmd.Wait() // ProcessState says the same, and also covers a clean exit.
		c.state = cmd.ProcessState
		kill(fmt.Errorf("%s ended (%s)%s", Program, cmd.ProcessState, stderr.firstLine()))
	}()
	return c, nil
}

// Done is closed when the child has ended, or is being killed.
func (c *child) Done() <-chan struct{} { return c.life.Done() }

// Err says why the child ended. It is nil until then.
func (c *child) Err() error { return context.Cause(c.life) }

// Close kills the child, and waits until it has let go of the driver. It may be called again.
func (c *child) Close() error {
	c.kill(ErrClosed)
	select {
	case <-c.exited:
		return nil
	case <-time.After(exitLimit):
		return fmt.Errorf("%s is stuck in NVIDIA's driver and cannot be killed. Reboot the node", Program)
	}
}

// head keeps the start of what is written to it, which is where a crash gives its cause.
type head struct{ kept []byte }

func (h *head) Write(p []byte) (int, error) {
	const size = 300
	h.kept = append(h.kept, p[:min(len(p), size-len(h.kept))]...)
	return len(p), nil
}

// firstLine returns a suffix for a message.
func (h *head) firstLine() string {
	line, _, _ := strings.Cut(strings.TrimSpace(string(h.kept)), "\n")
	if line == "" {
		return ""
	}
	return ": " + strings.ToValidUTF8(line, "?")
}
