package amd

import (
	"fmt"
	"strconv"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// bytesPerBadPage is how much memory amdgpu's formula allows one bad page for.
const bytesPerBadPage = 100 << 20

// readBadPages returns the fault of a GPU whose bad pages are too many, or are not all reserved so that no job gets them.
func readBadPages(r host.Reader, c *card) []device.Fault {
	flags := map[string]uint64{}
	for line := range strings.Lines(host.Text(r, pci.Path(c.address, "ras/gpu_vram_bad_pages"))) {
		if fields := strings.Split(line, ":"); len(fields) == 3 {
			flags[strings.TrimSpace(fields[2])]++
		}
	}
	pending, failed, total := flags["P"], flags["F"], flags["R"]+flags["P"]+flags["F"]
	if total == 0 {
		return nil
	}
	fault := func(code v1alpha1.FaultCode, recovery v1alpha1.Recovery, detail string) []device.Fault {
		return []device.Fault{{Code: code, Recovery: recovery, Detail: detail}}
	}
	switch limit := badPageLimit(r, c); {
	case limit > 0 && total >= limit:
		return fault(FaultBadPageLimit, v1alpha1.RecoveryReplace, fmt.Sprintf("its bad memory pages have reached the limit of %d", limit))
	// An amdgpu from before April 2024 looks pages up by the wrong number, and so says F of them all.
	case failed > 0 && failed < total:
		return fault(FaultBadPageFailed, v1alpha1.RecoveryReplace, "its driver cannot take a bad memory page out of use")
	case pending > 0:
		return fault(FaultBadPagePending, v1alpha1.RecoveryReset, "a bad memory page is still in use")
	default:
		return nil
	}
}

// badPageLimit returns the admin's bad_page_threshold, or else the formula's. What the negative values mean differs between releases.
func badPageLimit(r host.Reader, c *card) uint64 {
	if limit, err := strconv.ParseUint(host.Text(r, moduleDir+"parameters/bad_page_threshold"), 10, 64); err == nil {
		return limit
	}
	return c.memoryBytes / bytesPerBadPage
}
