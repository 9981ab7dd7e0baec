package guest

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"riser.io/riser/internal/lab/process"
)

//go:embed files/init
var initScript string

// addKernel takes the kernel and the modules that the guest needs from an unpacked package.
func (k kit) addKernel(ctx context.Context, from, release string) error {
	// kmod looks in /lib, which only the package base-files links to /usr/lib.
	if err := errors.Join(os.Symlink("usr/lib", filepath.Join(from, "lib")), k.depmod(ctx, from, release)); err != nil {
		return err
	}
	modules, err := k.resolveModules(ctx, from, release, guestModules)
	if err != nil {
		return err
	}
	for _, module := range modules {
		if err := k.unpackModule(ctx, filepath.Join(from, module), k.path("root", module)); err != nil {
			return err
		}
	}
	for _, list := range []string{"modules.builtin", "modules.builtin.modinfo", "modules.order"} {
		list = filepath.Join("lib/modules", release, list)
		if err := copyFile(filepath.Join(from, list), k.path("root", list)); err != nil {
			return err
		}
	}
	return errors.Join(
		k.depmod(ctx, k.path("root"), release),
		copyFile(filepath.Join(from, "boot", "vmlinuz-"+release), k.path("root/boot/vmlinuz")),
		k.addInitrd(ctx, from, release),
	)
}

func (k kit) addInitrd(ctx context.Context, from, release string) error {
	dir := k.path("scratch", "initrd")
	if err := copyFile(k.busybox(), filepath.Join(dir, "busybox")); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "init"), []byte(initScript), 0o755); err != nil {
		return err
	}
	modules, err := k.resolveModules(ctx, from, release, bootModules)
	if err != nil {
		return err
	}
	names := []string{"busybox", "init"}
	for i, module := range modules {
		name := fmt.Sprintf("%02d.ko", i) // The script loads them in order of name.
		if err := k.unpackModule(ctx, filepath.Join(from, module), filepath.Join(dir, name)); err != nil {
			return err
		}
		names = append(names, name)
	}
	cpio := exec.CommandContext(ctx, k.busybox(), "cpio", "-o", "-H", "newc", "-F", k.path("root/boot/initrd"))
	cpio.Dir, cpio.Stdin = dir, strings.NewReader(strings.Join(names, "\n"))
	_, err = process.Output(cpio)
	return err
}

func (k kit) depmod(ctx context.Context, root, release string) error {
	_, err := process.Output(k.command(ctx, "usr/bin/kmod", "depmod", "--basedir", root, release))
	return err
}

// resolveModules returns the files, beneath root, of the named modules and of those that they
// need, in an order in which they can be loaded. It loads nothing.
func (k kit) resolveModules(ctx context.Context, root, release, names string) ([]string, error) {
	args := []string{"--show-depends", "--config", os.DevNull, "--dirname", root, "--set-version", release, "--all"}
	steps, err := process.Output(k.command(ctx, "usr/bin/kmod", "modprobe", append(args, strings.Fields(names)...)...))
	var files []string
	for step := range strings.Lines(steps) {
		file, ok := strings.CutPrefix(strings.TrimSpace(step), "insmod "+root)
		if ok && !slices.Contains(files, file) {
			files = append(files, file)
		}
	}
	return files, err
}

// unpackModule decompresses a module, which an emulated processor would be slow to do.
func (k kit) unpackModule(ctx context.Context, from, to string) error {
	module, err := process.Output(exec.CommandContext(ctx, k.busybox(), "xzcat", from))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	return os.WriteFile(strings.TrimSuffix(to, ".xz"), []byte(module), 0o644)
}
