package guest

import (
	"context"
	"fmt"
	"time"

	"riser.io/riser/internal/lab/process"
)

// Run runs a shell script in the guest, as root, and returns all that it printed. The script has
// args as $1, $2 and so on, and fails with the first command that does.
func (g *Guest) Run(ctx context.Context, script string, args ...string) (string, error) {
	session, err := dial(ctx, g.path(agentSocket))
	if err != nil {
		return "", err
	}
	defer session.Close()
	var started struct {
		PID int `json:"pid"`
	}
	err = session.call("guest-exec", map[string]any{
		"path":           "/bin/sh",
		"arg":            append([]string{"-ec", "exec 2>&1; " + script, "sh"}, args...),
		"capture-output": true,
	}, &started)
	// Each question costs the guest a line in its journal, so a long script is asked about less often.
	for pause := 100 * time.Millisecond; err == nil; pause = min(pause*3/2, time.Second) {
		var status struct {
			Exited           bool
			ExitCode, Signal int
			Output           []byte `json:"out-data"`
		}
		err = session.call("guest-exec-status", started, &status)
		switch {
		case !status.Exited:
			time.Sleep(pause)
		case status.ExitCode != 0 || status.Signal != 0:
			return string(status.Output), fmt.Errorf("%q failed in the guest (status %d, signal %d): %s", script, status.ExitCode, status.Signal, status.Output)
		default:
			return string(status.Output), nil
		}
	}
	return "", fmt.Errorf("running %q in the guest: %w", script, err)
}

// BootID returns the kernel's boot ID.
func (g *Guest) BootID(ctx context.Context) (string, error) {
	return g.Run(ctx, `echo -n "$(cat /proc/sys/kernel/random/boot_id)"`)
}

// WaitForBoot waits until the guest has started all its services, with another boot ID than previous.
// A reboot keeps the disk and any card that was plugged in.
func (g *Guest) WaitForBoot(ctx context.Context, previous string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	err := g.qemu.WaitUntil(ctx, func(ctx context.Context) error {
		// What is sent before the guest agent listens may be lost.
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		id, err := g.BootID(ctx)
		if err == nil && id == previous {
			return fmt.Errorf("the guest is still in boot %s", id)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("%w\n%s", err, process.Tail(g.path("logs", consoleLog)))
	}
	_, err = g.Run(ctx, `systemctl is-system-running --wait || { systemctl --failed; false; }`)
	return err
}
