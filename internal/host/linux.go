//go:build linux

package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// linux is the running kernel. The process must be in the host's network namespace.
type linux struct {
	*Root
	uppers *upperCache
}

// Local returns the machine that this process runs on, whose root directory is visible at dir.
func Local(dir string) (Machine, error) {
	root := NewRoot(dir)
	if !root.Exists("/sys/kernel") {
		return nil, fmt.Errorf("%s is not a running machine's root: it has no sys/kernel", dir)
	}
	return linux{root, &upperCache{}}, nil
}

func (l linux) Files() *Root { return l.Root }

func (l linux) WriteAttribute(path, value string) error {
	local, err := l.Path(path)
	if err != nil {
		return err
	}
	f, err := os.OpenFile(local, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

func (l linux) DiskClaimed(name string) (bool, error) {
	local, err := l.Path("/dev/" + name)
	if err != nil {
		return false, err
	}
	f, err := os.OpenFile(local, os.O_RDONLY|os.O_EXCL|syscall.O_NONBLOCK, 0)
	if errors.Is(err, syscall.EBUSY) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return false, f.Close()
}

// LoadModule uses the host's modprobe, which knows its module compression and modprobe.d options.
func (l linux) LoadModule(ctx context.Context, name string) error {
	if l.Exists("/sys/module/" + strings.ReplaceAll(name, "-", "_")) {
		return nil
	}
	slog.Info("Loading a kernel module", "module", name)
	return l.run(ctx, "modprobe", "--", name)
}

// Reboot goes through the host's init, so that the kubelet and file systems stop in order.
func (l linux) Reboot(ctx context.Context) error { return l.run(ctx, "reboot") }

func (l linux) ReloadUdev(ctx context.Context) error {
	return l.run(ctx, "udevadm", "control", "--reload")
}

// run runs one of the host's own programs in the host's root.
func (l linux) run(ctx context.Context, program string, args ...string) error {
	dirs := []string{"/usr/sbin", "/sbin", "/usr/bin", "/bin"}
	for _, dir := range dirs {
		if !l.Exists(dir + "/" + program) {
			continue
		}
		cmd := exec.CommandContext(ctx, dir+"/"+program, args...)
		cmd.Dir, cmd.Env = "/", []string{"PATH=" + strings.Join(dirs, ":")}
		cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: l.dir}
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("running the host's %s: %w: %s", program, err, bytes.TrimSpace(out))
		}
		return nil
	}
	return fmt.Errorf("the host has no %s in %s", program, strings.Join(dirs, ", "))
}

// Helper looks beside the running program, as in Riser's image.
func (linux) Helper(name string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("looking for %s: %w", name, err)
	}
	helper := filepath.Join(filepath.Dir(self), name)
	if _, err := os.Stat(helper); err != nil {
		return "", fmt.Errorf("%s is not beside %s (%w). Riser's image has it", name, self, Cause(err))
	}
	return helper, nil
}
