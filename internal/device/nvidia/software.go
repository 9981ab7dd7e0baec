package nvidia

import (
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"

	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/cri"
	"riser.io/riser/internal/device/nvidia/nvml"
	"riser.io/riser/internal/host"
)

const visibleDevices = "NVIDIA_VISIBLE_DEVICES"

var software = device.Software{
	Daemons: []string{
		"nvidia-persistenced", "nv-fabricmanager", "nvidia-imex", "nvidia-gridd", "nvidia-topologyd", "nvidia-smi", "nv-hostengine", "dcgm-exporter",
	},
	Yielding:      []string{"nvidia-persistenced"},
	BearingResets: []string{"nv-fabricmanager"},
	Helper:        nvml.Program,
	DRADriver:     "gpu.nvidia.com",
	Resources:     regexp.MustCompile(`^nvidia\.com/(v?gpu|mig-)`),
	Sockets: func(resource string) []string {
		if name, ok := strings.CutPrefix(resource, domain); ok {
			return []string{"nvidia-" + name + ".sock", "kubevirt-" + name + ".sock"}
		}
		return nil
	},
	GPUDir: informationDir, Aliases: aliases, SliceIDPrefix: "MIG-",
	ListVariable: visibleDevices, ListMountDir: "/var/run/nvidia-container-devices/", ListCDIKind: gpuResource,
}

// aliases returns a GPU's UUID and its device file, as far as the kernel module tells them.
func aliases(r host.Reader, address string) (names []string) {
	facts := information(r, address)
	if uuid := facts["GPU UUID"]; uuid != "" {
		names = append(names, uuid)
	}
	if minor, err := strconv.Atoi(facts["Device Minor"]); err == nil {
		names = append(names, nvml.GPUNode(minor))
	}
	return names
}

// gpusExposed looks for a default runtime or a hook that is NVIDIA's, and obeys a container's own list of GPUs.
func gpusExposed(r host.Reader) string {
	const (
		effect    = "so a pod that asks for no GPU gets all of them if it sets NVIDIA_VISIBLE_DEVICES=all, as CUDA images do"
		otherCure = "Or set accept-nvidia-visible-devices-envvar-when-unprivileged = false in"
	)
	for _, runtime := range cri.DefaultRuntimes(r) {
		byNameAlone := runtime.Program == "" && strings.HasPrefix(runtime.Name, "nvidia")
		if !byNameAlone && !strings.HasPrefix(path.Base(runtime.Program), "nvidia-container-runtime") {
			continue
		}
		if config, obeys := obeysVariable(r, runtime.Program); obeys {
			return fmt.Sprintf("%s makes NVIDIA's runtime the default, %s. "+
				"Riser does not need that runtime: set %s to one that runs plain %s, and restart the container runtime. %s %s.",
				runtime.File, effect, runtime.Setting, runtime.Usual, otherCure, config)
		}
	}
	for _, hook := range cri.Hooks(r) {
		// The hook is nvidia-container-runtime-hook, which older toolkits call nvidia-container-toolkit.
		if !strings.HasPrefix(path.Base(hook.Program), "nvidia-container-") {
			continue
		}
		if config, obeys := obeysVariable(r, hook.Program); obeys {
			return fmt.Sprintf("%s has CRI-O run NVIDIA's hook for every container, %s. Riser does not need that hook: delete the file. %s %s.",
				hook.File, effect, otherCure, config)
		}
	}
	return ""
}

// obeysVariable reports whether a program of NVIDIA's toolkit gives any container the GPUs that it lists, and which file decides that.
func obeysVariable(r host.Reader, program string) (config string, obeys bool) {
	// The GPU Operator's toolkit has its configuration beside its programs.
	config = path.Dir(program) + "/.config/nvidia-container-runtime/config.toml"
	if !path.IsAbs(config) || !r.Exists(config) {
		config = "/etc/nvidia-container-runtime/config.toml"
	}
	var toolkit struct {
		ObeysVariable *bool `toml:"accept-nvidia-visible-devices-envvar-when-unprivileged"`
	}
	return config, cri.ReadTOML(r, config, &toolkit) != nil || toolkit.ObeysVariable == nil || *toolkit.ObeysVariable
}
