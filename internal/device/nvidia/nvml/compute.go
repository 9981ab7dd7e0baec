package nvml

import (
	"context"
	"errors"
	"fmt"
	"syscall"
)

// Compute runs a small kernel in a child of its own, which program is, and returns an error unless every word is right.
// It returns an obstacle instead if it has learned nothing about the GPU. ctx must have a deadline, which kills the child.
func Compute(ctx context.Context, program string, request ComputeRequest) (obstacle string, err error) {
	started, err := startChild(program)
	if err != nil {
		return fmt.Sprintf("starting %s: %v", Program, err), nil
	}
	obstacle, err = call[string](ctx, &Client{child: started}, changeLimit, "Compute", request)
	if errors.Is(err, ErrHung) { // A child that is stuck in the driver does not exit, so it is not waited for.
		return "", errors.New("the kernel did not finish in time")
	}
	endedByItself := started.Err() != nil
	if closeErr := started.Close(); closeErr != nil {
		return "", closeErr
	}
	switch status, _ := started.state.Sys().(syscall.WaitStatus); {
	case err == nil:
		return obstacle, nil
	case errors.Is(err, context.Canceled):
		return "it was interrupted", nil
	case endedByItself && status.Signal() == syscall.SIGKILL:
		return Program + " was killed, perhaps at the agent's memory limit", nil
	default:
		return "", err
	}
}
