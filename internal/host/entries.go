package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Copy atomically and durably makes to a copy of a file, or of a link and not of its target.
func (r *Root) Copy(from, to string) error {
	source, err := r.entry(from)
	if err != nil {
		return err
	}
	info, err := os.Lstat(source)
	if err != nil {
		return err
	}
	if info.Mode()&fs.ModeSymlink == 0 {
		data, err := r.ReadFile(from)
		if err != nil {
			return err
		}
		return r.WriteFile(to, data, info.Mode().Perm())
	}

	target, linkErr := os.Readlink(source)
	if err := errors.Join(linkErr, r.Remove(to+TempSuffix)); err != nil {
		return err
	}
	if err := r.Symlink(target, to+TempSuffix); err != nil {
		return err
	}
	return r.Rename(to+TempSuffix, filepath.Base(to))
}

// Inode returns the number of a file or a link, which stays the same when the file is overwritten, and
// changes when it is replaced. It returns 0 for a directory, and where nothing has that name.
func (r *Root) Inode(path string) (uint64, error) {
	local, err := r.entry(path)
	if err != nil {
		return 0, err
	}
	info, err := os.Lstat(local)
	if err != nil || info.IsDir() {
		return 0, IgnoreAbsent(err)
	}
	return info.Sys().(*syscall.Stat_t).Ino, nil
}

// Rename durably gives a file another name in its directory. A file that is already gone is no error.
func (r *Root) Rename(path, name string) error {
	local, err := r.entry(path)
	if err != nil {
		return err
	}
	if err := os.Rename(local, filepath.Join(filepath.Dir(local), name)); err != nil {
		return IgnoreAbsent(err)
	}
	return syncDir(filepath.Dir(local))
}

// Symlink makes a link at path, and its directory if need be.
func (r *Root) Symlink(target, path string) error {
	dir, err := r.MkdirAll(filepath.Dir(path))
	if err != nil {
		return err
	}
	return os.Symlink(target, filepath.Join(dir, filepath.Base(path)))
}
