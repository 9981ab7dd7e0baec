package cli

import (
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device/cri"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/operator/checks"
)

// The marks before a check.
const (
	markOK      = "ok"
	markFailed  = "NO"
	markUnknown = "??"
)

// drawHostChecks goes by the status alone if r is nil.
func drawHostChecks(p *page, node *v1alpha1.DeviceNode, r host.Reader) {
	rows := append([][]string{checkIOMMU(node.Status.Host.IOMMU, r)}, checkCDI(node.Status.Host, r)...)
	if why := node.Status.Host.GPUsExposed; why != "" {
		rows = append(rows, []string{markFailed, "Runtime", why})
	}
	if why := unknownUse(r); why != "" {
		rows = append(rows, []string{markUnknown, "Use", why})
	}
	rows = append(rows, checkDrivers(node.Status.Devices)...)
	rows = append(rows, checkMissingCards(node.Status.MissingCards)...)
	rows = append(rows, checkGPUs(&node.Status)...)
	rows = append(rows, checkLinks(node.Status.Faults)...)
	p.line("Host checks")
	p.table("  ", rows)
}

func checkCDI(status v1alpha1.HostStatus, r host.Reader) (rows [][]string) {
	switch {
	case r != nil:
		marks := map[cri.State]string{cri.On: markOK, cri.Off: markFailed, cri.Unknown: markUnknown}
		for _, support := range cri.CheckCDI(r) {
			rows = append(rows, []string{marks[support.State], "CDI", checks.Sentence(string(support.State) + "; " + support.Message)})
		}
		return rows
	case status.CDIDisabled != "":
		return [][]string{{markFailed, "CDI", checks.Sentence("off; " + status.CDIDisabled)}}
	case status.CDIUnset != "":
		return [][]string{{markUnknown, "CDI", checks.Sentence("on from containerd 2, and off before that; " + status.CDIUnset)}}
	default:
		return [][]string{{markOK, "CDI", "the agent has found no setting that turns it off."}}
	}
}

func checkMissingCards(cards []v1alpha1.MissingCard) (rows [][]string) {
	for _, card := range cards {
		rows = append(rows, []string{markFailed, "Cards", fmt.Sprintf(
			"the %s at %s is gone from the PCI bus. Its index, %d, is kept for it.", card.Kind, card.Address, card.Index)})
	}
	return rows
}

// unknownUse says what a capture lacks that would tell which devices the host itself uses, or returns "".
func unknownUse(r host.Reader) string {
	if r == nil {
		return ""
	}
	var lacking []string
	if !r.Exists("/proc/net/route") {
		lacking = append(lacking, "proc/net/route")
	}
	mountTables := []string{"/proc/1/mountinfo", "/proc/self/mountinfo", "/proc/self/mounts", "/proc/mounts"}
	if r.Exists("/sys/block") && !slices.ContainsFunc(mountTables, r.Exists) {
		lacking = append(lacking, "a mount table such as proc/1/mountinfo")
	}
	if lacking == nil {
		return ""
	}
	return "The capture lacks " + strings.Join(lacking, " and ") + ", so the host may use a device that looks free here. The agent would leave that one alone."
}

func checkIOMMU(iommu v1alpha1.IOMMUStatus, r host.Reader) []string {
	const off = "off, so mode: VFIO cannot work. "
	switch {
	case iommu.Enabled:
		return []string{markOK, "IOMMU", "on."}
	case iommu.NoIOMMUMode == v1alpha1.NoIOMMUEnabled:
		return []string{markFailed, "IOMMU", "off, and VFIO is in no-IOMMU mode, which isolates nothing. mode: VFIO works only in a pool with unsafeNoIOMMU: true."}
	case iommu.BlockingArgument != "":
		return []string{markFailed, "IOMMU", off + "Boot without " + iommu.BlockingArgument + "."}
	case r != nil && !r.Exists("/proc/cmdline"):
		return []string{markUnknown, "IOMMU", "unknown; the capture has neither IOMMU groups nor proc/cmdline. mode: VFIO needs an IOMMU."}
	case iommu.StagedIn != "":
		return []string{markFailed, "IOMMU", off + "Reboot: " + iommu.StagedIn + " already has " + iommu.MissingArgument + "."}
	case iommu.MissingArgument != "":
		return []string{markFailed, "IOMMU", off + "Enable it in the firmware, and boot with " + iommu.MissingArgument + "."}
	default:
		return []string{markFailed, "IOMMU", off + "Enable it in the firmware (VT-d, AMD-Vi or SMMU)."}
	}
}

// checkDrivers reports each device that cannot be read, and each GPU, NIC or accelerator that has no driver.
func checkDrivers(devices []v1alpha1.Device) [][]string {
	var rows [][]string
	var unbound []string
	for _, dev := range devices {
		if dev.Fault != "" {
			rows = append(rows, []string{markFailed, "Drivers", dev.Address + " cannot be read: " + dev.Fault + ". See the kernel's log (dmesg)."})
		} else if dev.Kind != v1alpha1.KindOther && dev.Driver == "" && len(dev.Interfaces) == 0 {
			unbound = append(unbound, dev.Address)
		}
	}
	if len(unbound) > 0 {
		rows = append(rows, []string{markFailed, "Drivers", "none is bound to " + checks.List(unbound) + ". Load one, unless the device is for mode: VFIO."})
	}
	if len(rows) == 0 {
		return [][]string{{markOK, "Drivers", "no GPU, NIC or accelerator lacks one."}}
	}
	return rows
}
