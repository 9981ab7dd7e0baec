package cli

import (
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device/gpudirect"
)

// inspection is what inspect prints for scripts: a DeviceNode, with one more field if the machine has GPUs and RDMA NICs.
type inspection struct {
	*v1alpha1.DeviceNode

	GPUDirect *gpudirect.Report `json:"gpuDirect,omitempty"`
}

// drawRails draws each GPU with the way to its nearest NIC, and then what would slow that way.
func drawRails(p *page, report *gpudirect.Report) {
	if report == nil {
		return
	}
	rows := [][]string{{"GPU", "THROUGH", "NIC", "NUMA"}}
	for _, rail := range report.Rails {
		for i := range max(len(rail.GPUs), len(rail.NICs)) {
			row := make([]string, 4)
			if i < len(rail.GPUs) {
				row[0] = rail.GPUs[i]
			}
			if i < len(rail.NICs) {
				nic := rail.NICs[i]
				row[2] = strings.Join(slices.DeleteFunc([]string{nic.Address, nic.Interface, nic.RDMADevice}, func(name string) bool { return name == "" }), " ")
			}
			if row[1] = "┆"; i == 0 {
				row[1], row[3] = "── "+junction(rail)+" ──", optional(rail.NUMANode)
			}
			rows = append(rows, row)
		}
	}
	p.gap()
	p.line("Rails")
	p.table("  ", rows)

	marks := map[gpudirect.Result]string{gpudirect.OK: markOK, gpudirect.Slow: markFailed, gpudirect.Unknown: markUnknown}
	rows = nil
	for _, check := range report.Checks {
		rows = append(rows, []string{marks[check.Result], check.Name, check.Message})
	}
	p.gap()
	p.line("GPUDirect")
	p.table("  ", rows)
}

// junction names what joins a rail's GPUs to its NICs.
func junction(rail gpudirect.Rail) string {
	switch rail.Path {
	case gpudirect.PathSwitch:
		return "switch " + rail.Switch
	case gpudirect.PathPCIeRoot:
		return "root " + rail.PCIeRoot
	case gpudirect.PathNUMANode:
		return "the processor"
	default:
		return "the whole machine"
	}
}
