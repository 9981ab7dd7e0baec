package guest

import (
	"context"
	"path/filepath"
	"strings"

	"riser.io/riser/internal/lab/process"
)

// BootMenu is GRUB's configuration in the guest. An edit of its kernel arguments holds from the next boot.
const BootMenu = "/boot/grub/grub.cfg"

const (
	// bootLoader is GRUB's image in the kit. QEMU loads it as a kernel, so the disk needs no boot sector.
	bootLoader  = "grub.img"
	grubModules = "biosdisk ext2 normal linux boot"
)

func (k kit) addBootLoader(ctx context.Context) error {
	_, err := process.Output(k.command(ctx, "usr/bin/grub-mkimage", "grub-mkimage", append([]string{
		"--format=i386-pc", "--directory", k.path("tools/usr/lib/grub/i386-pc"),
		"--prefix", "(hd0)" + filepath.Dir(BootMenu), "--output", k.path(bootLoader),
	}, strings.Fields(grubModules)...)...))
	return err
}
