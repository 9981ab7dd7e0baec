package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"
)

// RunInSandbox leaves the program nothing of the agent's container. The runtime kills whatever is in that
// container's cgroup, and waits for whoever has its pipes.
func (l linux) RunInSandbox(ctx context.Context, command SandboxCommand) (string, error) {
	cgroup, err := l.openCgroup(command.Sandbox)
	if err != nil {
		return "", err
	}
	defer cgroup.Close()
	fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
	if err != nil {
		return "", fmt.Errorf("making a file for the output: %w", err)
	}
	output := os.NewFile(uintptr(fd), "output")
	defer output.Close()

	cmd := exec.CommandContext(ctx, command.Args[0], command.Args[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = "/", append([]string{}, command.Env...), time.Second
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(command.Input), output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: command.Root, Setsid: true, UseCgroupFD: true, CgroupFD: int(cgroup.Fd())}
	if command.ListenersOf != 0 {
		if cmd.ExtraFiles, err = Listeners(command.ListenersOf); err != nil {
			return "", err
		}
		defer closeAll(cmd.ExtraFiles)
	}
	err = l.inHostNamespaces(func() error {
		if err := mountSandbox(command.Sandbox); err != nil {
			return fmt.Errorf("mounting a tmpfs under %s: %w", SandboxesDir, err)
		}
		if err := enterSandbox(command); err != nil {
			return fmt.Errorf("setting up the mounts under %s: %w", command.Root, err)
		}
		return cmd.Run()
	})
	const longest = 4 << 10
	text, readErr := io.ReadAll(io.NewSectionReader(output, 0, longest))
	return string(text), errors.Join(err, readErr)
}

func (l linux) openCgroup(sandbox string) (*os.File, error) {
	if !l.Exists(path.Dir(SandboxesCgroup) + "/cgroup.controllers") {
		return nil, errors.New("the node does not use cgroup v2")
	}
	local, err := l.MkdirAll(SandboxesCgroup + "/" + sandbox)
	if err != nil {
		return nil, fmt.Errorf("making a cgroup under %s: %w", SandboxesCgroup, Cause(err))
	}
	return os.Open(local)
}

// inHostNamespaces calls do on a thread that has joined the namespaces of the host's init. The agent has its
// network and its process IDs already.
func (l linux) inHostNamespaces(do func() error) error {
	var namespaces []*os.File
	defer func() { closeAll(namespaces) }()
	for _, kind := range []string{"cgroup", "ipc", "mnt"} {
		namespace, err := l.open("/proc/1/ns/"+kind, 0)
		if err != nil {
			return err
		}
		namespaces = append(namespaces, namespace)
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // For good: the thread must end with the goroutine.
		err := unix.Unshare(unix.CLONE_FS)
		for _, namespace := range namespaces {
			err = errors.Join(err, unix.Setns(int(namespace.Fd()), 0))
		}
		if err != nil {
			done <- fmt.Errorf("entering the host's namespaces: %w", err)
			return
		}
		done <- do()
	}()
	return <-done
}

// mountSandbox gives a sandbox a tmpfs of its own, so that a pod which fills it cannot fill the host's /run.
func mountSandbox(sandbox string) error {
	dir := path.Dir(SandboxTmp(sandbox))
	// Only root may reach the sockets in there from the host.
	if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(SandboxesDir, 0o700)); err != nil {
		return err
	}
	var own, parent unix.Stat_t
	if err := errors.Join(unix.Stat(dir, &own), unix.Stat(SandboxesDir, &parent)); err != nil {
		return err
	}
	if own.Dev == parent.Dev {
		options := "mode=0755"
		if _, err := os.Stat("/sys/fs/selinux/enforce"); err == nil {
			options += `,context="system_u:object_r:container_file_t:s0"`
		}
		if err := unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, options); err != nil {
			return err
		}
	}
	for _, shared := range []string{SandboxTmp(sandbox), SandboxShm(sandbox)} {
		if err := errors.Join(os.MkdirAll(shared, 0o755), os.Chmod(shared, os.ModeSticky|0o777)); err != nil {
			return err
		}
	}
	return nil
}

// enterSandbox gives the thread a mount namespace of its own. That follows the host's, so it keeps no pod's volume mounted.
func enterSandbox(command SandboxCommand) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	bind := func(source, target string) error {
		return pathError("mounting", target, unix.Mount(source, path.Join(command.Root, target), "", unix.MS_BIND, ""))
	}
	errs := []error{bind(SandboxTmp(command.Sandbox), "/tmp"), bind(SandboxShm(command.Sandbox), "/dev/shm")}
	// Each allowed device gets a mount of its own, and /dev itself then refuses all others, also those that come later.
	for _, device := range slices.Concat(command.Devices, []string{"/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"}) {
		errs = append(errs, bind(path.Join(command.Root, device), device))
	}
	errs = append(errs, unix.Mount("", path.Join(command.Root, "dev"), "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_NOSUID|unix.MS_NODEV, ""))
	return errors.Join(errs...)
}

// Listeners returns a duplicate of each socket on which a process listens. It fails if there is none.
func Listeners(pid int) (listeners []*os.File, err error) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, fmt.Errorf("opening process %d: %w", pid, err)
	}
	defer unix.Close(process) //nolint:errcheck // Nothing was written.
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if target, _ := os.Readlink(dir + entry.Name()); !strings.HasPrefix(target, "socket:") {
			continue
		}
		number, _ := strconv.Atoi(entry.Name())
		fd, dupErr := unix.PidfdGetfd(process, number, 0)
		if dupErr != nil { // A connection may have been closed meanwhile.
			err = dupErr
			continue
		}
		if listens, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listens == 1 {
			listeners = append(listeners, os.NewFile(uintptr(fd), "listener"))
		} else {
			_ = unix.Close(fd) // It is only a duplicate.
		}
	}
	if len(listeners) == 0 {
		return nil, errors.Join(fmt.Errorf("no listening socket of process %d can be had", pid), err)
	}
	return listeners, nil
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close() // Nothing was written.
	}
}

func (l linux) EndInSandbox(ctx context.Context, sandbox string, spared ...int) error {
	const interval, grace, timeout = 50 * time.Millisecond, 2 * time.Second, 6 * time.Second
	began := time.Now()
	var left []int
	err := wait.PollUntilContextTimeout(ctx, interval, timeout, true, func(context.Context) (done bool, err error) {
		left, err = SandboxProcesses(l, sandbox)
		left = slices.DeleteFunc(left, func(pid int) bool { return slices.Contains(spared, pid) })
		signal := unix.SIGTERM
		if time.Since(began) > grace {
			signal = unix.SIGKILL
		}
		for _, pid := range left {
			_ = unix.Kill(pid, signal) // It may just have ended. Otherwise it is listed again.
		}
		return len(left) == 0, err
	})
	if wait.Interrupted(err) {
		return fmt.Errorf("the processes %v do not end", left)
	}
	return err
}

func (l linux) RemoveSandbox(sandbox string) error {
	dir := SandboxesDir + "/" + sandbox
	cgroup, err := l.Path(SandboxesCgroup + "/" + sandbox)
	if err == nil {
		err = IgnoreAbsent(os.Remove(cgroup))
	}
	if err == nil {
		err = l.Unmount(dir)
	}
	if err != nil {
		return pathError("removing", dir, err)
	}
	if err := l.Remove(dir); err != nil {
		return err
	}
	_, _ = os.Remove(path.Dir(cgroup)), l.Remove(SandboxesDir) // These stay while there is another sandbox.
	return nil
}
