// Package apt gets Debian's packages for amd64, without root.
package apt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"riser.io/riser/internal/lab/process"
)

const keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"

// Sources is Debian 12 with its backports, which are preferred.
const Sources = `deb [arch=amd64 signed-by=` + keyring + `] http://deb.debian.org/debian bookworm main
deb [arch=amd64 signed-by=` + keyring + `] http://deb.debian.org/debian bookworm-backports main
`

// Trixie is Debian 13.
const Trixie = `deb [arch=amd64 signed-by=` + keyring + `] http://deb.debian.org/debian trixie main
`

// config is read after the machine's own, so proxies still apply. Its hooks must not.
const config = `Dir::State "%[1]s";
Dir::State::status "%[1]s/status";
Dir::Cache "%[1]s";
Dir::Etc::SourceList "%[1]s/sources.list";
Dir::Etc::SourceParts "%[1]s/none";
Dir::Etc::Preferences "%[1]s/status";
Dir::Etc::PreferencesParts "%[1]s/none";
APT::Default-Release "%[2]s";
APT::Install-Recommends "false";
pkgCacheGen::Essential "none";
Acquire::Languages "none";
Acquire::Retries "3";
#clear APT::Update;
#clear DPkg;
`

// Manager is a package manager with a directory of its own, in which nothing counts as installed. It
// only downloads and unpacks, so it needs no root.
type Manager struct{ dir string }

// Available reports whether this machine can get the packages, and run their programs.
func Available() bool {
	_, err := os.Stat(keyring)
	return err == nil && runtime.GOOS == "linux" && runtime.GOARCH == "amd64"
}

// New returns a manager of Debian 12's packages that keeps its files in dir.
func New(ctx context.Context, dir string) (Manager, error) {
	return open(ctx, dir, Sources, "bookworm-backports")
}

// NewTrixie is like New, for Debian 13.
func NewTrixie(ctx context.Context, dir string) (Manager, error) {
	return open(ctx, dir, Trixie, "trixie")
}

func open(ctx context.Context, dir, sources, preferred string) (Manager, error) {
	if !Available() {
		return Manager{}, errors.New("getting Debian's packages takes linux/amd64, with apt and debian-archive-keyring installed")
	}
	if err := errors.Join(
		os.MkdirAll(filepath.Join(dir, "none"), 0o755),
		os.MkdirAll(filepath.Join(dir, "lists", "partial"), 0o755),
		os.MkdirAll(filepath.Join(dir, "archives", "partial"), 0o755),
		os.WriteFile(filepath.Join(dir, "status"), nil, 0o644),
		os.WriteFile(filepath.Join(dir, "sources.list"), []byte(sources), 0o644),
		os.WriteFile(filepath.Join(dir, "apt.conf"), fmt.Appendf(nil, config, dir, preferred), 0o644),
	); err != nil {
		return Manager{}, err
	}
	a := Manager{dir}
	_, err := a.run(ctx, "apt-get", "update", "--error-on=any")
	return a, err
}

// Unpack unpacks packages and all that they depend on.
func (a Manager) Unpack(ctx context.Context, dest string, packages ...string) error {
	return a.fetch(ctx, dest, append([]string{"install", "--download-only", "--yes"}, packages...))
}

// UnpackAlone unpacks packages without what they depend on.
func (a Manager) UnpackAlone(ctx context.Context, dest string, packages ...string) error {
	return a.fetch(ctx, dest, append([]string{"download"}, packages...))
}

// KernelRelease returns the release of the newest kernel, as uname prints it.
func (a Manager) KernelRelease(ctx context.Context) (string, error) {
	depends, err := a.run(ctx, "apt-cache", "depends", "linux-image-amd64")
	if err != nil {
		return "", err
	}
	match := regexp.MustCompile(`Depends: linux-image-(\S+)`).FindStringSubmatch(depends)
	if match == nil {
		return "", fmt.Errorf("linux-image-amd64 depends on no kernel: %s", depends)
	}
	return match[1], nil
}

func (a Manager) fetch(ctx context.Context, dest string, args []string) error {
	if _, err := a.run(ctx, "apt-get", args...); err != nil {
		return err
	}
	archives, err := os.ReadDir(filepath.Join(a.dir, "archives"))
	if err != nil {
		return err
	}
	for _, archive := range archives {
		if !strings.HasSuffix(archive.Name(), ".deb") {
			continue
		}
		path := filepath.Join(a.dir, "archives", archive.Name())
		if _, err := process.Output(exec.CommandContext(ctx, "dpkg-deb", "--extract", path, dest)); err != nil {
			return err
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return nil
}

func (a Manager) run(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, append([]string{"--config-file", filepath.Join(a.dir, "apt.conf")}, args...)...)
	cmd.Dir = filepath.Join(a.dir, "archives") // Where "apt-get download" saves.
	cmd.Env = append(cmd.Environ(), "LC_ALL=C")
	return process.Output(cmd)
}
