package simhost

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const grubConfig = "/boot/grub/grub.cfg"

// install writes the files that survive a reboot.
func (h *Host) install() error {
	const containerd = "version = 3\n\n[plugins.'io.containerd.cri.v1.runtime']\n  enable_cdi = true\n  cdi_spec_dirs = ['/etc/cdi', '/var/run/cdi']\n"
	var modules []byte // Riser looks up no other than amdgpu.
	if h.hardware.installed(amdgpuDriver) {
		modules = []byte("kernel/drivers/gpu/drm/amd/amdgpu/amdgpu.ko.zst:\n")
	}
	return errors.Join(
		h.files.WriteFile("/lib/modules/"+h.hardware.OS.kernel()+"/modules.dep", modules, 0o644),
		h.files.WriteFile("/etc/containerd/config.toml", []byte(containerd), 0o644),
		h.files.WriteFile("/etc/os-release", h.hardware.OS.release(), 0o644),
		h.installAMDFirmware(),
		h.ConfigureBoot(h.hardware.KernelArguments),
	)
}

// ConfigureBoot replaces the kernel arguments of the next boot, as editing /etc/default/grub and
// running update-grub does.
func (h *Host) ConfigureBoot(arguments string) error {
	defaults := fmt.Sprintf("GRUB_DEFAULT=0\nGRUB_CMDLINE_LINUX=\"%s\"\n", arguments)
	menu := fmt.Sprintf("set default=\"0\"\nmenuentry 'Linux' {\n\tlinux /boot/vmlinuz-%s root=LABEL=root ro %s\n}\n", h.hardware.OS.kernel(), arguments)
	return errors.Join(
		h.files.WriteFile("/etc/default/grub", []byte(defaults), 0o644),
		h.files.WriteFile(grubConfig, []byte(menu), 0o644),
	)
}

// RenumberGroups makes the next boot number the IOMMU groups one higher, so that an old number
// leads to another device.
func (h *Host) RenumberGroups() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.firstGroup++
}

// OnReboot makes a program's request for a reboot call handle, in a goroutine of its own, in place
// of Reboot. It is for whoever must first stop the programs that run on the machine.
func (h *Host) OnReboot(handle func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.onReboot = handle
}

// Reboot starts a new kernel, with the first command line in boot/grub/grub.cfg. Processes, VFs,
// bindings, link settings, modules and the contents of var/run are gone, and blocked calls fail.
func (h *Host) Reboot() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.boot()
}

func (h *Host) boot() error {
	commandLine, err := h.commandLine()
	if err != nil {
		return err
	}
	next, err := newKernel(h.hardware, commandLine, h.firstGroup)
	if err != nil {
		return err
	}
	if err := h.obeyAMDBlacklist(next); err != nil {
		return err
	}
	next.publish, next.sleep, next.later = h.publish, h.wake.Wait, h.later
	if h.kernel != nil {
		h.kernel.halted = true
		if err := h.forgetMadeFiles(h.kernel); err != nil {
			return err
		}
	}
	h.kernel = next
	run := filepath.Join(h.dir, "var/run")
	return errors.Join(os.RemoveAll(run), os.MkdirAll(run, 0o755), h.startUdev(), h.bootNVIDIA(), h.publish())
}

func (h *Host) commandLine() ([]string, error) {
	menu, err := h.files.ReadFile(grubConfig)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(menu)) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "linux" {
			return append([]string{"BOOT_IMAGE=" + words[1]}, words[2:]...), nil
		}
	}
	return nil, fmt.Errorf("%s names no kernel", grubConfig)
}

// iommuEnabled reports whether a kernel with this command line brings up the machine's IOMMU.
func iommuEnabled(hardware Hardware, commandLine []string) bool {
	// AMD's is on by default, and has no option "on" that would undo an "off".
	parameter, enabled := "intel_iommu=", false
	if hardware.AMD {
		parameter, enabled = "amd_iommu=", true
	}
	for _, argument := range commandLine {
		if value, ok := strings.CutPrefix(argument, parameter); ok {
			options := strings.Split(value, ",")
			turnsOn := !hardware.AMD && slices.Contains(options, "on")
			enabled = (enabled || turnsOn) && !slices.Contains(options, "off")
		}
	}
	return enabled && !hardware.NoIOMMU && !slices.Contains(commandLine, "iommu=off")
}

// BootID returns the ID of the running kernel.
func (h *Host) BootID() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.kernel.bootID
}
