package host

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// maxFileSize bounds a read, so that a link to an endless file cannot exhaust memory.
const maxFileSize = 64 << 20

// Root is a machine's file tree, seen from a directory that holds it. Absolute links, such as
// /var/run to /run, resolve inside the tree.
type Root struct {
	dir string
	// live is true where a kernel makes sys/, proc/ and dev/infiniband/. It makes only links that are
	// safe to follow as they are, which saves a walk over each path.
	live bool
}

// NewRoot returns the tree of a running machine whose root directory is visible at dir.
func NewRoot(dir string) *Root { return &Root{dir: dir, live: true} }

// Path returns where this process finds the machine's path.
func (r *Root) Path(path string) (string, error) {
	kernelMade := strings.HasPrefix(path, "/sys/") || strings.HasPrefix(path, "/proc/") || strings.HasPrefix(path, "/dev/infiniband/")
	if r.live && kernelMade {
		return filepath.Join(r.dir, path), nil
	}
	local, err := securejoin.SecureJoin(r.dir, path)
	if err != nil {
		return "", fmt.Errorf("resolving %s: %w", path, err)
	}
	return local, nil
}

// entry is like Path, but does not follow a link in the last element.
func (r *Root) entry(path string) (string, error) {
	dir, err := r.Path(filepath.Dir(path))
	return filepath.Join(dir, filepath.Base(path)), err
}

// descriptor opens a path for reading. It does without os.Open, whose upkeep costs more than
// reading an attribute does, and a scan reads thousands.
func (r *Root) descriptor(path string, flags int) (fd int, local string, err error) {
	if local, err = r.Path(path); err != nil {
		return 0, "", err
	}
	if fd, err = retryEINTR(func() (int, error) { return syscall.Open(local, syscall.O_RDONLY|syscall.O_CLOEXEC|flags, 0) }); err != nil {
		return 0, "", &fs.PathError{Op: "open", Path: local, Err: err}
	}
	return fd, local, nil
}

func (r *Root) open(path string, flags int) (*os.File, error) {
	fd, local, err := r.descriptor(path, flags)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), local), nil
}

// ReadFile returns a file's contents. It does not wait for a writer if path turns out to be a pipe.
func (r *Root) ReadFile(path string) ([]byte, error) {
	fd, local, err := r.descriptor(path, syscall.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	defer syscall.Close(fd) //nolint:errcheck // Nothing was written.
	data, err := readAll(func(room []byte) (int, error) { return syscall.Read(fd, room) })
	switch {
	case err != nil:
		return nil, &fs.PathError{Op: "read", Path: local, Err: err}
	case len(data) > maxFileSize:
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileSize>>20)
	default:
		return data, nil
	}
}

// readAll reads to the end, or past maxFileSize. Each read has room for a line, since amdgpu's list
// of bad pages gives only whole ones, and seems to have ended if none fits.
func readAll(read func([]byte) (int, error)) ([]byte, error) {
	const minRoom = 32
	data := make([]byte, 0, 3*minRoom)
	for len(data) <= maxFileSize {
		n, err := retryEINTR(func() (int, error) { return read(data[len(data):cap(data)]) })
		if err != nil || n == 0 {
			return data, err
		}
		if data = data[:len(data)+n]; cap(data)-len(data) < minRoom {
			data = slices.Grow(data, max(len(data), 4096))
		}
	}
	return data, nil
}

func retryEINTR(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, syscall.EINTR) {
			return n, err
		}
	}
}

// ReadDir returns the names in a directory, sorted.
func (r *Root) ReadDir(path string) ([]string, error) {
	f, err := r.open(path, syscall.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}

// Readlink returns a link's target.
func (r *Root) Readlink(path string) (string, error) {
	local, err := r.entry(path)
	if err != nil {
		return "", err
	}
	return os.Readlink(local)
}

// Stat describes the file that path leads to.
func (r *Root) Stat(path string) (fs.FileInfo, error) {
	local, err := r.Path(path)
	if err != nil {
		return nil, err
	}
	return os.Stat(local)
}

// Exists reports whether path leads to anything.
func (r *Root) Exists(path string) bool {
	_, err := r.Stat(path)
	return err == nil
}

// MkdirAll makes a directory and its parents, and returns where this process finds it.
func (r *Root) MkdirAll(path string) (string, error) {
	local, err := r.Path(path)
	if err != nil {
		return "", err
	}
	return local, os.MkdirAll(local, 0o755)
}

// TempSuffix ends the name of a file while WriteFile fills it. No reader of CDI specs loads such a file.
const TempSuffix = ".tmp"

// WriteFile replaces a file atomically and durably, making its directory if need be. It does
// nothing if the file already holds data. An error reads "writing PATH: CAUSE".
func (r *Root) WriteFile(path string, data []byte, perm fs.FileMode) (err error) {
	defer func() { err = pathError("writing", path, err) }()
	if old, err := r.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	dir, err := r.MkdirAll(filepath.Dir(path))
	if err != nil {
		return err
	}
	target := filepath.Join(dir, filepath.Base(path))
	temp, err := os.OpenFile(target+TempSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NOFOLLOW, perm)
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	if err = errors.Join(err, temp.Sync(), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), target)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temp.Name()))
	}
	return syncDir(dir)
}

// Remove durably removes a file or an empty directory. A file that is already gone is no error.
// An error reads "removing PATH: CAUSE".
func (r *Root) Remove(path string) (err error) {
	defer func() { err = pathError("removing", path, err) }()
	local, err := r.entry(path)
	if err != nil {
		return err
	}
	if err := os.Remove(local); err != nil {
		return IgnoreAbsent(err)
	}
	return syncDir(filepath.Dir(local))
}

// RemoveAll removes a file, or a directory and all that it holds.
func (r *Root) RemoveAll(path string) error {
	local, err := r.entry(path)
	if err != nil {
		return err
	}
	return os.RemoveAll(local)
}

func syncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
