package device

import (
	"context"
	"errors"
)

// ErrNeedsReboot is part of the error of a step that no further try can take before the node has rebooted.
var ErrNeedsReboot = errors.New("the node must reboot")

// Preparer is a Session whose driver may need work before a family takes a step on one of its GPUs.
type Preparer interface {
	// Prepare is called once the GPU is released. With an error, the step is not taken.
	Prepare(ctx context.Context, step Step) error
}

// Unbinds reports whether the step takes its function from the host's driver.
func (s Step) Unbinds() bool { return s.Setting == SettingDriver && s.Function.OnHostDriver() }
