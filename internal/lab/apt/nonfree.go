package apt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"riser.io/riser/internal/lab/process"
)

const nonFreeSources = `deb [arch=amd64 signed-by=` + keyring + `] http://deb.debian.org/debian bookworm contrib non-free non-free-firmware
`

// AddNonFree adds the parts of the archive that hold NVIDIA's driver.
func (a Manager) AddNonFree(ctx context.Context) error {
	if err := os.WriteFile(filepath.Join(a.dir, "sources.list"), []byte(Sources+nonFreeSources), 0o644); err != nil {
		return err
	}
	_, err := a.run(ctx, "apt-get", "update", "--error-on=any")
	return err
}

// MaintainerScript returns the text of a package's script, such as its postinst.
func (a Manager) MaintainerScript(ctx context.Context, pkg, script string) (string, error) {
	if _, err := a.run(ctx, "apt-get", "download", pkg); err != nil {
		return "", err
	}
	archives, _ := filepath.Glob(filepath.Join(a.dir, "archives", pkg+"_*.deb")) // A package's name is a valid pattern.
	if len(archives) != 1 {
		return "", fmt.Errorf("downloading %s gave the files %v", pkg, archives)
	}
	text, err := process.Output(exec.CommandContext(ctx, "dpkg-deb", "--info", archives[0], script))
	return text, errors.Join(err, os.Remove(archives[0]))
}
