package nvidia

import (
	"cmp"
	"fmt"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/nvidia/nvml"
)

// describe puts what NVML says of the GPUs in Riser's terms. known has MIG profiles by product:
// it gains those that NVML names, and supplies those that it does not.
func describe(gpus []nvml.GPU, known map[string][]v1alpha1.MIGProfile) map[string]*device.GPU {
	for _, gpu := range gpus {
		if profiles := profilesOf(gpu); len(profiles) > 0 {
			known[gpu.Name] = profiles
		}
	}
	described := map[string]*device.GPU{}
	for _, gpu := range gpus {
		whole := &device.GPU{
			GPUStatus: v1alpha1.GPUStatus{
				ID: gpu.UUID, Name: gpu.Name, MemoryMiB: int32(gpu.MemoryMiB), Fabric: fabricOf(gpu, gpus),
				Serial: gpu.Serial, ResetGroup: resetGroupOf(gpu, gpus), Power: powerOf(gpu),
				NVIDIA: &v1alpha1.NVIDIAGPU{
					Architecture: gpu.Architecture, ComputeCapability: fmt.Sprintf("%d.%d", gpu.ComputeMajor, gpu.ComputeMinor), Clique: gpu.Fabric.Clique,
				},
			},
			Files: []string{nvml.GPUNode(gpu.Minor)},
		}
		if gpu.MIG != nil {
			whole.Divided, whole.NVIDIA.MIGProfiles = gpu.MIG.Enabled, known[gpu.Name]
			whole.Instances = gpu.MIG.Instances
			if gpu.MIG.PendingEnabled != gpu.MIG.Enabled {
				whole.Pending = SettingMIG
			}
			whole.Settings = map[string]string{string(SettingMIG): settingOf(*gpu.MIG)}
		}
		for _, slice := range gpu.Slices() {
			whole.Slices = append(whole.Slices, describeSlice(slice, whole))
		}
		described[gpu.Address] = whole
	}
	return described
}

func describeSlice(slice nvml.Slice, whole *device.GPU) *device.GPU {
	described := &device.GPU{GPUStatus: v1alpha1.GPUStatus{
		ID: slice.UUID, Profile: slice.Profile, MemoryMiB: int32(slice.MemoryMiB), Fabric: whole.Fabric,
		NVIDIA: &v1alpha1.NVIDIAGPU{Multiprocessors: int32(slice.Multiprocessors)},
	}}
	for _, minor := range slice.CapMinors {
		described.Files = append(described.Files, nvml.CapNode(minor))
	}
	return described
}

func profilesOf(gpu nvml.GPU) []v1alpha1.MIGProfile {
	var profiles []v1alpha1.MIGProfile
	for _, p := range cmp.Or(gpu.MIG, &nvml.MIG{}).Profiles {
		profile := v1alpha1.MIGProfile{Name: p.Name, Limit: int32(p.Max), Size: int32(p.Size), Starts: []int32{}}
		for _, start := range p.Starts {
			profile.Starts = append(profile.Starts, int32(start))
		}
		profiles = append(profiles, profile)
	}
	return profiles
}

// settingOf leaves out an instance that has no slice yet, so that a change that was cut short there goes on.
func settingOf(mig nvml.MIG) string {
	if !mig.Enabled {
		return migOff
	}
	var profiles []string
	for _, slice := range mig.Slices {
		profiles = append(profiles, slice.Profile)
	}
	return migValue(profiles)
}

// resetGroupOf names the GPUs that must be reset with this one: before Ampere, all that NVLinks join to it.
func resetGroupOf(gpu nvml.GPU, all []nvml.GPU) string {
	const ampere = 8
	if gpu.ComputeMajor >= ampere {
		return ""
	}
	return fabricOf(gpu, all)
}

// fabricOf names the GPUs that NVLinks join to this one, by the lowest address among them.
func fabricOf(gpu nvml.GPU, all []nvml.GPU) string {
	if gpu.NVSwitch {
		return "nvswitch"
	}
	joined := []string{gpu.Address}
	for i := 0; i < len(joined); i++ {
		for _, other := range all {
			if slices.Contains(other.Peers, joined[i]) && !slices.Contains(joined, other.Address) {
				joined = append(joined, other.Address)
			}
		}
	}
	if len(joined) == 1 {
		return ""
	}
	return "nvlink-" + slices.Min(joined)
}
