package guest

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"riser.io/riser/internal/lab/apt"
	"riser.io/riser/internal/lab/cache"
)

// What the kit is made of. Each list is part of its key in the cache.
const (
	toolPackages  = "qemu-system-x86 e2fsprogs kmod busybox-static"
	guestPackages = "busybox-static kmod mount runc qemu-guest-agent"
	cniPlugins    = "bridge host-local"
	bootModules   = "crc32c_generic virtio_blk ext4"
	guestModules  = "virtio_net igb igbvf e1000 nvme snd-hda-intel snd-hda-codec-generic vfio-pci vfio_iommu_type1 overlay bridge veth macvlan"
)

// kit is a cached directory of everything that comes from Debian: vmlinuz, initrd, the guest's
// programs and modules in root/, and in tools/ the programs that this machine runs.
type kit struct{ dir string }

func getKit(ctx context.Context) (kit, error) {
	key := cache.Key("guest", apt.Sources, toolPackages, guestPackages, cniPlugins, bootModules, guestModules, initScript)
	dir, err := cache.Dir(ctx, key, "getting QEMU and Linux from Debian", func(dir string) error {
		return kit{dir}.fill(ctx)
	})
	return kit{dir}, err
}

func (k kit) fill(ctx context.Context) error {
	packages, err := apt.New(ctx, k.path("scratch"))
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
	if err := k.addKernel(ctx, large, release); err != nil {
		return err
	}
	return errors.Join(
		os.Symlink("/bin/busybox", k.path("root/sbin/init")),
		os.RemoveAll(k.path("root/usr/share")),
		os.RemoveAll(k.path("scratch")),
	)
}

// command runs a dynamically linked program of tools/ with the loader and libraries there, so it
// does not matter which this machine has.
func (k kit) command(ctx context.Context, program, name string, args ...string) *exec.Cmd {
	lib, usrLib := k.path("tools/lib/x86_64-linux-gnu"), k.path("tools/usr/lib/x86_64-linux-gnu")
	loaderArgs := []string{"--library-path", lib + ":" + usrLib, "--argv0", name, k.path("tools", program)}
	return exec.CommandContext(ctx, filepath.Join(lib, "ld-linux-x86-64.so.2"), append(loaderArgs, args...)...)
}

func (k kit) busybox() string { return k.path("tools/bin/busybox") }

func (k kit) path(elements ...string) string { return filepath.Join(k.dir, filepath.Join(elements...)) }
