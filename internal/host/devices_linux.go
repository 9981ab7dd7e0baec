package host

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

func (l linux) MakeDevice(path string, number DeviceNumber) error {
	dir, err := l.MkdirAll(filepath.Dir(path))
	if err != nil {
		return err
	}
	local := filepath.Join(dir, filepath.Base(path))
	if err := unix.Mknod(local, unix.S_IFCHR, int(unix.Mkdev(number.Major, number.Minor))); err != nil {
		return err
	}
	return os.Chmod(local, 0o666)
}

func (l linux) DeviceNumber(path string) (DeviceNumber, error) {
	local, err := l.Path(path)
	if err != nil {
		return DeviceNumber{}, err
	}
	var stat unix.Stat_t
	if err := unix.Stat(local, &stat); err != nil {
		return DeviceNumber{}, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFCHR {
		return DeviceNumber{}, unix.ENODEV
	}
	return DeviceNumber{unix.Major(stat.Rdev), unix.Minor(stat.Rdev)}, nil
}

// UnloadModule asks the kernel itself, as the host's modprobe does not know a container's modules.
func (linux) UnloadModule(name string) error {
	slog.Info("Unloading a kernel module", "module", name)
	err := unix.DeleteModule(name, unix.O_NONBLOCK)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return unix.EBUSY
	}
	return IgnoreAbsent(err)
}

// Unmount works in the mount namespace of the host's init, to which the agent's own does not propagate.
func (l linux) Unmount(path string) error {
	namespace, err := l.open("/proc/1/ns/mnt", 0)
	if err != nil {
		return err
	}
	defer namespace.Close()
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // For good: the thread must end with the goroutine.
		done <- unmountIn(namespace, path)
	}()
	return <-done
}

func unmountIn(namespace *os.File, path string) error {
	// A thread that shares its root directory with others may not change namespace.
	if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS)); err != nil {
		return fmt.Errorf("entering the host's mount namespace: %w", err)
	}
	for {
		switch err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); {
		case errors.Is(err, unix.EINVAL): // Nothing more is mounted there.
			return nil
		case err != nil:
			return IgnoreAbsent(err)
		}
	}
}
