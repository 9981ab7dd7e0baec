package holders

import (
	"cmp"
	"maps"
	"strings"

	"riser.io/riser/internal/host"
	"riser.io/riser/internal/timelimit"
)

// aliases gives the PCI address behind a GPU's UUID or device file.
type aliases map[string]string

// renewAliases reads the names by which other plugins hand out GPUs, which is needed even while no
// session has a driver open. A vendor's last answer stands while its driver is stuck.
func (f *Finder) renewAliases() {
	f.gpus = aliases{}
	for _, vendor := range f.vendors {
		software := vendor.Traits().Software
		if software.Aliases == nil {
			continue
		}
		answer, err := timelimit.Call(f.readLimit, software.GPUDir, func() (aliases, error) {
			addresses, _ := host.List(f.machine, software.GPUDir)
			found := aliases{}
			for _, address := range addresses {
				for _, alias := range software.Aliases(f.machine, address) {
					found[alias] = address
				}
			}
			return found, nil
		})
		if err == nil {
			f.gpusByVendor[vendor.Name()] = answer
		}
		maps.Copy(f.gpus, f.gpusByVendor[vendor.Name()])
	}
}

// of returns id itself if it is no alias. A shared GPU's replicas are called <uuid>::<n>.
func (a aliases) of(id string) string {
	uuid, _, _ := strings.Cut(id, "::")
	return cmp.Or(a[uuid], id)
}
