package vfio

import (
	"path"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
)

// DiagnoseIOMMU says, of a machine that has no IOMMU, which kernel argument is missing or in the way, whether
// a reboot would bring the missing one, and whether VFIO does without.
func DiagnoseIOMMU(r host.Reader) v1alpha1.IOMMUStatus {
	const parameter = "intel_iommu"
	status := v1alpha1.IOMMUStatus{NoIOMMUMode: noIOMMUMode(r)}
	cpus, arguments := host.Text(r, "/proc/cpuinfo"), host.Text(r, "/proc/cmdline")
	amd, arm := strings.Contains(cpus, "AuthenticAMD"), strings.Contains(cpus, "CPU implementer")
	switch {
	case arm: // An Arm SMMU needs no argument.
	case slices.Contains(optionsOf(arguments, "iommu"), "off"):
		status.BlockingArgument = "iommu=off"
	case amd && slices.Contains(optionsOf(arguments, "amd_iommu"), "off"):
		status.BlockingArgument = "amd_iommu=off"
	case amd: // AMD's IOMMU is on by default, and Linux knows no amd_iommu=on.
	case !turnsOn(arguments, parameter):
		status.MissingArgument, status.StagedIn = parameter+"=on", stagedIn(r, parameter)
	}
	return status
}

func noIOMMUMode(r host.Reader) v1alpha1.NoIOMMUMode {
	switch {
	case host.Text(r, "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode") == "Y":
		return v1alpha1.NoIOMMUEnabled
	case r.Exists("/sys/module/vfio"):
		return v1alpha1.NoIOMMUDisabled
	default:
		return ""
	}
}

// stagedIn returns the file of the boot configuration that turns a parameter on, or "".
func stagedIn(r host.Reader, parameter string) string {
	for _, file := range bootConfiguration(r) {
		if staged(host.Text(r, file), parameter) {
			return file
		}
	}
	return ""
}

// optionsOf returns, in order, the options that kernel arguments give a parameter.
func optionsOf(arguments, parameter string) (all []string) {
	for _, word := range strings.FieldsFunc(arguments, func(r rune) bool { return strings.ContainsRune(" \t\r\n\"'", r) }) {
		// The prefix allows for a variable's name, as in kernelopts=intel_iommu=on.
		prefix, options, found := strings.Cut(word, parameter+"=")
		if otherParameter := prefix != "" && !strings.HasSuffix(prefix, "="); found && !otherParameter {
			all = append(all, strings.Split(options, ",")...)
		}
	}
	return all
}

// turnsOn reports whether the last word on a parameter, as in intel_iommu=on,sm_on, is "on".
func turnsOn(arguments, parameter string) bool {
	on := false
	for _, option := range optionsOf(arguments, parameter) {
		if option == "on" || option == "off" {
			on = option == "on"
		}
	}
	return on
}

func staged(configuration, parameter string) bool {
	for line := range strings.Lines(configuration) {
		if code, _, _ := strings.Cut(line, "#"); turnsOn(code, parameter) {
			return true
		}
	}
	return false
}

// bootConfiguration lists the files that GRUB and systemd-boot take kernel arguments from.
func bootConfiguration(r host.Reader) []string {
	files := []string{"/boot/grub/grub.cfg", "/boot/grub2/grub.cfg", "/boot/grub2/grubenv"}
	for _, dir := range []string{"/boot/loader/entries", "/boot/efi/loader/entries", "/etc/default/grub.d"} {
		found, _ := host.Glob(r.ReadDir, dir+"/*")
		files = append(files, slices.DeleteFunc(found, func(file string) bool { return path.Ext(file) != ".conf" && path.Ext(file) != ".cfg" })...)
	}
	return append(files, "/etc/default/grub", "/etc/kernel/cmdline")
}
