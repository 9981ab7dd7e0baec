// Package dist makes the files of a release. It runs in the repository's root, or below it.
package dist

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"riser.io/riser/charts"
	"riser.io/riser/internal/lab/process"
)

// Platforms are those that the command line is built for.
func Platforms() []string {
	return []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64"}
}

// Commands goes before a program's name to give its package.
const Commands = "riser.io/riser/cmd/"

// Tags leave out gRPC's trace pages. Their templates would keep the linker from dropping unused
// methods, and make the binary half as large again. The Makefile has the same.
const Tags = "grpcnotrace"

// Build builds one of Riser's static programs for a platform, and returns its path. The name is relative to cmd/.
func Build(ctx context.Context, program, dir, platform string, buildFlags ...string) (string, error) {
	binary := filepath.Join(dir, "bin", path.Base(program))
	system, arch, _ := strings.Cut(platform, "/")
	build := exec.CommandContext(ctx, "go", slices.Concat([]string{"build", "-tags=" + Tags, "-ldflags=-s -w", "-o", binary}, buildFlags, []string{path.Join(Commands, program)})...)
	build.Env = append(build.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH="+arch)
	_, err := process.Output(build)
	return binary, err
}

// CLI writes an archive with riser for a platform, also under the name by which kubectl finds it.
func CLI(ctx context.Context, dir, platform string, buildFlags ...string) (archive string, err error) {
	scratch, err := os.MkdirTemp("", "riser-dist-")
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	built, err := Build(ctx, "riser", scratch, platform, buildFlags...)
	if err != nil {
		return "", err
	}
	root, err := process.Output(exec.CommandContext(ctx, "go", "list", "-m", "-f={{.Dir}}"))
	if err != nil {
		return "", err
	}
	binary, binaryErr := os.ReadFile(built)
	licence, licenceErr := os.ReadFile(filepath.Join(strings.TrimSpace(root), "LICENSE"))

	var packed bytes.Buffer
	compressed := gzip.NewWriter(&packed)
	files := tar.NewWriter(compressed)
	add := func(header *tar.Header, data []byte) error {
		header.Size = int64(len(data))
		headerErr := files.WriteHeader(header)
		_, err := files.Write(data)
		return cmp.Or(headerErr, err)
	}
	if err := errors.Join(binaryErr, licenceErr,
		add(&tar.Header{Name: "riser", Mode: 0o755}, binary),
		add(&tar.Header{Name: "kubectl-riser", Mode: 0o755, Typeflag: tar.TypeSymlink, Linkname: "riser"}, nil),
		add(&tar.Header{Name: "LICENSE", Mode: 0o644}, licence),
		files.Close(), compressed.Close(),
	); err != nil {
		return "", err
	}
	archive = filepath.Join(dir, fmt.Sprintf("riser-%s-%s.tar.gz", charts.AppVersion(), strings.ReplaceAll(platform, "/", "-")))
	return archive, os.WriteFile(archive, packed.Bytes(), 0o644)
}

// Checksums writes SHA256SUMS, for these files of a directory.
func Checksums(dir string, files ...string) error {
	var sums []byte
	for _, file := range slices.Sorted(slices.Values(files)) {
		data, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(data), filepath.Base(file))
	}
	return os.WriteFile(filepath.Join(dir, "SHA256SUMS"), sums, 0o644)
}
