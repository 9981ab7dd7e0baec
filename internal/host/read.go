package host

import (
	"errors"
	"io/fs"
	"path"
	"regexp"
	"strings"
	"syscall"
)

// IgnoreAbsent returns nil if err says only that a file does not exist, and err otherwise.
func IgnoreAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	return err
}

// Attribute returns a one-line file's contents, or "" if it does not exist.
func Attribute(r Reader, file string) (string, error) {
	data, err := r.ReadFile(file)
	return strings.TrimSpace(string(data)), IgnoreAbsent(err)
}

// Text is Attribute for a caller that can do without the file: a file that cannot be read is empty.
func Text(r Reader, file string) string {
	text, _ := Attribute(r, file)
	return text
}

var hypervisorFlag = regexp.MustCompile(`(?m)^flags\s*:.* hypervisor\b`)

// InGuest reports whether the machine is a virtual one. Only x86 tells that.
func InGuest(r Reader) bool { return hypervisorFlag.MatchString(Text(r, "/proc/cpuinfo")) }

// LinkName returns the last element of a link's target, or "" if the link does not exist.
func LinkName(r Reader, link string) (string, error) {
	target, err := r.Readlink(link)
	if err != nil {
		return "", IgnoreAbsent(err)
	}
	return path.Base(target), nil
}

// List returns the names in a directory, or none if it does not exist.
func List(r Reader, dir string) ([]string, error) {
	names, err := r.ReadDir(dir)
	return names, IgnoreAbsent(err)
}

// Glob returns the sorted paths that match a pattern with wildcards in its last element.
func Glob(readDir func(string) ([]string, error), pattern string) (paths []string, err error) {
	dir, wanted := path.Split(pattern)
	names, err := readDir(path.Clean(dir))
	for _, name := range names {
		if ok, _ := path.Match(wanted, name); ok {
			paths = append(paths, dir+name)
		}
	}
	return paths, IgnoreAbsent(err)
}

// Cause strips from a file operation's error the path, which is this process's and not the machine's.
func Cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// pathError names the machine's path in a file operation's error, which may be nil.
func pathError(doing, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: doing, Path: path, Err: Cause(err)}
}

// IsNotLink reports whether Readlink failed because the file is no link.
func IsNotLink(err error) bool { return errors.Is(err, syscall.EINVAL) }

// BootID returns the ID that the kernel picks anew at each boot.
func BootID(r Reader) (string, error) { return Attribute(r, "/proc/sys/kernel/random/boot_id") }

// ModuleIndex returns one of depmod's files for the running kernel, such as modules.dep, or "".
func ModuleIndex(r Reader, name string) string {
	return Text(r, "/lib/modules/"+Text(r, "/proc/sys/kernel/osrelease")+"/"+name)
}
