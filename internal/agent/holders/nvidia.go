package holders

import (
	"cmp"
	"slices"
	"strings"

	"riser.io/riser/internal/device/nvidia"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/timelimit"
)

// ownHelper is the agent's own child, which it stops before a step that needs that.
const ownHelper = "riser-nvml"

// isService reports whether a command is one that comes with NVIDIA's driver or watches its GPUs.
func isService(command string) bool {
	const longest = 15 // The kernel cuts a command's name to this.
	return slices.ContainsFunc([]string{
		"nvidia-persistenced", "nv-fabricmanager", "nvidia-imex", "nvidia-gridd", "nvidia-topologyd", "nvidia-smi",
		"nv-hostengine", "dcgm-exporter",
	}, func(name string) bool { return command == name || command == name[:min(len(name), longest)] })
}

// aliases gives the PCI address behind a device ID that is not one.
type aliases map[string]string

// gpuAddresses knows the UUIDs and the files by which other plugins hand out NVIDIA's GPUs, also while
// no survey does. The last answer stands while the driver is stuck.
func (f *Finder) gpuAddresses() aliases {
	answer, err := timelimit.Call(f.readLimit, nvidia.InformationDir, func() (aliases, error) {
		addresses, _ := host.List(f.machine, nvidia.InformationDir)
		found := aliases{}
		for _, address := range addresses {
			facts := nvidia.Information(f.machine, address)
			found[facts["GPU UUID"]], found["/dev/nvidia"+facts["Device Minor"]] = address, address
		}
		return found, nil
	})
	if err == nil {
		f.gpus = answer
	}
	return f.gpus
}

// of returns id itself if it is no alias. A shared GPU's replicas are called <uuid>::<n>.
func (a aliases) of(id string) string {
	uuid, _, _ := strings.Cut(id, "::")
	return cmp.Or(a[uuid], id)
}
