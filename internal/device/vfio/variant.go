package vfio

import (
	"context"
	"fmt"
	"math"
	"path"
	"strings"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/host"
)

// loadVariant loads the VFIO driver that suits a function best, and returns its name.
func loadVariant(ctx context.Context, m host.Machine, address string) (string, error) {
	// A kernel that lacks either file has no variants to name.
	module := variantModule(host.ModuleIndex(m, "modules.alias"), host.Text(m, pci.Path(address, "modalias")))
	if module == "" {
		return device.DriverVFIO, nil
	}
	if err := m.LoadModule(ctx, module); err != nil {
		return "", fmt.Errorf("the kernel names %s for it, but: %w", module, err)
	}
	// A driver's name need not be its module's.
	drivers, _ := host.List(m, "/sys/module/"+module+"/drivers")
	for _, driver := range drivers {
		if name, ok := strings.CutPrefix(driver, "pci:"); ok {
			return name, nil
		}
	}
	return module, nil
}

// variantModule returns the module other than vfio_pci whose alias fits a modalias most closely, or "".
func variantModule(aliases, modalias string) (module string) {
	fewest := math.MaxInt
	for line := range strings.Lines(aliases) {
		if !strings.HasPrefix(line, "alias vfio_pci:") {
			continue
		}
		fields := strings.Fields(line)
		if len(fields) != 3 || fields[2] == "vfio_pci" || !device.IsVFIO(fields[2]) {
			continue
		}
		matched, _ := path.Match(fields[1], "vfio_"+modalias) // A malformed pattern matches nothing.
		if wildcards := strings.Count(fields[1], "*"); matched && wildcards < fewest {
			module, fewest = fields[2], wildcards
		}
	}
	return module
}
