package vfio

import (
	"path"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
)

// DiagnoseIOMMU says, of a machine that has no IOMMU groups, which kernel argument is missing
// and whether a reboot would bring it.
func DiagnoseIOMMU(r host.Reader) v1alpha1.IOMMUStatus {
	var parameter string
	switch cpus := host.Text(r, "/proc/cpuinfo"); {
	case strings.Contains(cpus, "AuthenticAMD"):
		parameter = "amd_iommu"
	case strings.Contains(cpus, "CPU implementer"): // An Arm SMMU needs no argument.
		return v1alpha1.IOMMUStatus{}
	default:
		parameter = "intel_iommu"
	}
	if turnsOn(host.Text(r, "/proc/cmdline"), parameter) {
		return v1alpha1.IOMMUStatus{}
	}
	status := v1alpha1.IOMMUStatus{MissingArgument: parameter + "=on"}
	for _, file := range bootConfiguration(r) {
		if text, _ := host.Attribute(r, file); staged(text, parameter) {
			status.StagedIn = file
			break
		}
	}
	return status
}

// turnsOn reports whether the last word on a parameter, as in intel_iommu=on,sm_on, is "on".
func turnsOn(arguments, parameter string) bool {
	on := false
	for _, word := range strings.FieldsFunc(arguments, func(r rune) bool { return strings.ContainsRune(" \t\r\n\"'", r) }) {
		// The prefix allows for a variable's name, as in kernelopts=intel_iommu=on.
		prefix, options, found := strings.Cut(word, parameter+"=")
		if otherParameter := prefix != "" && !strings.HasSuffix(prefix, "="); otherParameter || !found {
			continue
		}
		for option := range strings.SplitSeq(options, ",") {
			if option == "on" || option == "off" {
				on = option == "on"
			}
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
