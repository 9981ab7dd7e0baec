package host

import (
	"io/fs"
	"net"
	"path/filepath"
	"time"

	"google.golang.org/grpc"

	"riser.io/riser/internal/timelimit"
)

// Files are a machine's ordinary files: a Root, or one with a time limit.
type Files interface {
	ReadFile(path string) ([]byte, error)
	ReadDir(path string) ([]string, error)
	Exists(path string) bool
	MkdirAll(path string) (string, error)
	WriteFile(path string, data []byte, perm fs.FileMode) error
	Rename(path, name string) error
	Remove(path string) error
	RemoveAll(path string) error
	Listen(path string) (net.Listener, error)
	Connect(path string) (*grpc.ClientConn, error)
}

// LimitFiles returns files on which a call fails after timeout. It may still take effect later, and
// until it has returned, calls in the same directory fail at once.
func LimitFiles(files Files, timeout time.Duration) Files {
	return limitedFiles{files, timelimit.New(timeout)}
}

// limitedFiles leaves Connect as it is, which dials only under the deadline of a request.
type limitedFiles struct {
	Files
	limit *timelimit.Limit
}

func (l limitedFiles) ReadFile(path string) ([]byte, error) {
	return timelimit.Call(l.limit, filepath.Dir(path), func() ([]byte, error) { return l.Files.ReadFile(path) })
}

func (l limitedFiles) ReadDir(path string) ([]string, error) {
	return timelimit.Call(l.limit, path, func() ([]string, error) { return l.Files.ReadDir(path) })
}

func (l limitedFiles) Exists(path string) bool {
	exists, _ := timelimit.Call(l.limit, filepath.Dir(path), func() (bool, error) { return l.Files.Exists(path), nil })
	return exists
}

func (l limitedFiles) MkdirAll(path string) (string, error) {
	return timelimit.Call(l.limit, path, func() (string, error) { return l.Files.MkdirAll(path) })
}

func (l limitedFiles) WriteFile(path string, data []byte, perm fs.FileMode) error {
	return pathError("writing", path, l.limit.Do(filepath.Dir(path), func() error { return l.Files.WriteFile(path, data, perm) }))
}

func (l limitedFiles) Rename(path, name string) error {
	return l.limit.Do(filepath.Dir(path), func() error { return l.Files.Rename(path, name) })
}

func (l limitedFiles) Remove(path string) error {
	return pathError("removing", path, l.limit.Do(filepath.Dir(path), func() error { return l.Files.Remove(path) }))
}

func (l limitedFiles) RemoveAll(path string) error {
	return l.limit.Do(filepath.Dir(path), func() error { return l.Files.RemoveAll(path) })
}

func (l limitedFiles) Listen(path string) (net.Listener, error) {
	return timelimit.Call(l.limit, filepath.Dir(path), func() (net.Listener, error) { return l.Files.Listen(path) })
}

// LimitReader returns a reader on which a look at a file fails after timeout, and then at once until
// that look has returned. Questions to netlink have no limit.
func LimitReader(r Reader, timeout time.Duration) Reader {
	return limitedReader{r, timelimit.New(timeout)}
}

type limitedReader struct {
	Reader
	limit *timelimit.Limit
}

func (l limitedReader) ReadFile(path string) ([]byte, error) {
	return timelimit.Call(l.limit, path, func() ([]byte, error) { return l.Reader.ReadFile(path) })
}

func (l limitedReader) ReadDir(path string) ([]string, error) {
	return timelimit.Call(l.limit, path, func() ([]string, error) { return l.Reader.ReadDir(path) })
}

func (l limitedReader) Readlink(path string) (string, error) {
	return timelimit.Call(l.limit, path, func() (string, error) { return l.Reader.Readlink(path) })
}

func (l limitedReader) Stat(path string) (fs.FileInfo, error) {
	return timelimit.Call(l.limit, path, func() (fs.FileInfo, error) { return l.Reader.Stat(path) })
}

func (l limitedReader) Exists(path string) bool {
	exists, _ := timelimit.Call(l.limit, path, func() (bool, error) { return l.Reader.Exists(path), nil })
	return exists
}
