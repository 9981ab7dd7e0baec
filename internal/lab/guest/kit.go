package guest

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"riser.io/riser/internal/lab/apt"
	"riser.io/riser/internal/lab/cache"
	"riser.io/riser/internal/lab/process"
)

// What the kit is made of. Each list is part of its key in the cache.
const (
	toolPackages  = "qemu-system-x86 e2fsprogs kmod busybox-static grub-common grub-pc-bin"
	guestPackages = "base-files dash busybox-static kmod iproute2 systemd-sysv udev dbus network-manager containerd qemu-guest-agent"
	cniPlugins    = "bridge host-local loopback host-device static tuning"
	bootModules   = "crc32c_generic virtio_blk virtio_net ext4"
	guestModules  = "igb igbvf e1000 nvme snd-hda-intel snd-hda-codec-generic vfio-pci vfio_iommu_type1 overlay bridge veth macvlan bonding"
	// unwantedFiles would only slow a boot, or the making of a disk. The lab has its own configuration of containerd.
	unwantedFiles = "usr/share/doc usr/share/locale usr/share/man usr/lib/systemd/system-generators etc/containerd/config.toml"
	// maskedUnits do nothing for a node, and each would take the emulated processor about a second.
	maskedUnits = `getty.target timers.target modprobe@.service ldconfig.service proc-sys-fs-binfmt_misc.automount
		dev-hugepages.mount dev-mqueue.mount run-lock.mount tmp.mount
		sys-fs-fuse-connections.mount sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount
		systemd-hostnamed.service systemd-hostnamed.socket systemd-hwdb-update.service systemd-journal-catalog-update.service
		systemd-modules-load.service systemd-random-seed.service systemd-udev-load-credentials.service
		systemd-update-done.service systemd-user-sessions.service systemd-journald-dev-log.socket`
)

// kit is a cached directory of everything that comes from Debian: the boot loader, the guest's
// files in root/, and in tools/ the programs that this machine runs.
type kit struct{ dir string }

func getKit(ctx context.Context) (kit, error) {
	key := cache.Key("guest", apt.Trixie, toolPackages, guestPackages, cniPlugins, bootModules, guestModules, grubModules,
		unwantedFiles, maskedUnits, initScript)
	dir, err := cache.Dir(ctx, key, "getting QEMU and Linux from Debian", func(dir string) error {
		return kit{dir}.fill(ctx)
	})
	return kit{dir}, err
}

func (k kit) fill(ctx context.Context) error {
	packages, err := apt.NewTrixie(ctx, k.path("scratch"))
	if err != nil {
		return err
	}
	release, err := packages.KernelRelease(ctx)
	if err != nil {
		return err
	}
	if err := packages.Unpack(ctx, k.path("tools"), strings.Fields(toolPackages)...); err != nil {
		return err
	}
	if err := packages.Unpack(ctx, k.path("root"), strings.Fields(guestPackages)...); err != nil {
		return err
	}
	// The guest needs only a few files of these.
	large := k.path("scratch", "large")
	if err := packages.UnpackAlone(ctx, large, "linux-image-"+release, "containernetworking-plugins"); err != nil {
		return err
	}
	for plugin := range strings.FieldsSeq(cniPlugins) {
		if err := copyFile(filepath.Join(large, "usr/lib/cni", plugin), k.path("root/usr/lib/cni", plugin)); err != nil {
			return err
		}
	}
	return errors.Join(k.trim(), k.addKernel(ctx, large, release), k.addBootLoader(ctx), k.linkApplets(ctx), os.RemoveAll(k.path("scratch")))
}

func (k kit) trim() error {
	var errs []error
	for file := range strings.FieldsSeq(unwantedFiles) {
		errs = append(errs, os.RemoveAll(k.path("root", file)))
	}
	for unit := range strings.FieldsSeq(maskedUnits) {
		errs = append(errs, os.Symlink(os.DevNull, k.path("root/etc/systemd/system", unit)))
	}
	return errors.Join(errs...)
}

// linkApplets has busybox provide each common command that no package has brought.
func (k kit) linkApplets(ctx context.Context) error {
	applets, err := process.Output(exec.CommandContext(ctx, k.busybox(), "--list"))
	if err != nil {
		return err
	}
	for applet := range strings.FieldsSeq(applets) {
		if _, err := os.Lstat(k.path("root/usr/sbin", applet)); err == nil {
			continue
		}
		if err := os.Symlink("busybox", k.path("root/usr/bin", applet)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// command runs a dynamically linked program of tools/ with the loader and libraries there, so it
// does not matter which this machine has.
func (k kit) command(ctx context.Context, program, name string, args ...string) *exec.Cmd {
	lib := k.path("tools/usr/lib/x86_64-linux-gnu")
	loaderArgs := []string{"--library-path", lib, "--argv0", name, k.path("tools", program)}
	return exec.CommandContext(ctx, filepath.Join(lib, "ld-linux-x86-64.so.2"), append(loaderArgs, args...)...)
}

func (k kit) busybox() string { return k.path("tools/usr/bin/busybox") }

func (k kit) path(elements ...string) string { return filepath.Join(k.dir, filepath.Join(elements...)) }
