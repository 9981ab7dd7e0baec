package nvidia

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"pgregory.net/rapid"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/lab/property"
)

// members returns a GPU or, if there are profiles, its slices.
func members(index int, name string, claim device.PoolAssignment, profiles ...string) []device.Member {
	gpu := migGPU(migOff, nil)
	gpu.Address, gpu.Class = fmt.Sprintf("0000:%02x:00.0", index), classDisplay3D
	gpu.GPU.Name, gpu.GPU.MemoryMiB, gpu.GPU.NVIDIA = name, 81559, &v1alpha1.NVIDIAGPU{Architecture: "hopper", ComputeCapability: "9.0"}
	if len(profiles) == 0 {
		return []device.Member{{Function: gpu, Assignment: claim}}
	}
	var all []device.Member
	for i, profile := range profiles {
		all = append(all, device.Member{Function: gpu.Slice(i, &device.GPU{GPUStatus: v1alpha1.GPUStatus{Profile: profile, MemoryMiB: 9984}}), Assignment: claim})
	}
	return all
}

func TestLabelsAreThoseThatUsersSelectOn(t *testing.T) {
	const h100 = "NVIDIA H100 80GB HBM3"
	isPlainGPU := device.PoolAssignment{Resource: "nvidia.com/gpu"}
	driver := v1alpha1.DriverStatus{Version: "550.107.02", Facts: map[string]string{factCUDA: "12.4", factMachine: "Standard PC (Q35)"}}
	for name, test := range map[string]struct {
		members []device.Member
		want    map[string]string
	}{
		"whole GPUs": {slices.Concat(members(0, "Tesla T4", isPlainGPU), members(1, h100, isPlainGPU), members(2, h100, isPlainGPU)), map[string]string{
			"gpu.present": "true", "gpu.product": "NVIDIA-H100-80GB-HBM3", "gpu.count": "2", "gpu.memory": "81559", "gpu.replicas": "1",
			"gpu.family": "hopper", "gpu.compute.major": "9", "gpu.compute.minor": "0", "gpu.mode": "compute", "gpu.machine": "Standard-PC-Q35",
			"gpu.sharing-strategy": "none", "mig.capable": "true", "mig.strategy": "single", "cuda.driver-version.full": "550.107.02",
			"cuda.driver-version.revision": "02", "cuda.driver.major": "550", "cuda.runtime-version.full": "12.4", "cuda.runtime.minor": "4",
		}},
		"shared": {members(0, "Tesla T4", device.PoolAssignment{Resource: "nvidia.com/gpu", Replicas: 4}), map[string]string{
			"gpu.product": "Tesla-T4-SHARED", "gpu.count": "1", "gpu.replicas": "4", "gpu.sharing-strategy": "time-slicing",
		}},
		"shared and renamed": {members(0, "Tesla T4", device.PoolAssignment{Resource: "nvidia.com/gpu.shared", Replicas: 4}), map[string]string{"gpu.product": "Tesla-T4"}},
		"slices as GPUs": {members(0, h100, isPlainGPU, "1g.10gb", "1g.10gb"), map[string]string{
			"gpu.product": "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb", "gpu.count": "2", "gpu.memory": "9984", "mig.strategy": "single",
		}},
		"slices by profile": {members(0, h100, device.PoolAssignment{Resource: "nvidia.com/mig-1g.10gb"}, "1g.10gb", "1g.10gb", "1g.10gb+me"), map[string]string{
			"gpu.product": "NVIDIA-H100-80GB-HBM3", "gpu.count": "1", "mig.strategy": "mixed", "mig-1g.10gb.count": "2",
			"mig-1g.10gb.memory": "9984", "mig-1g.10gb.me.product": "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb.me",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			got := Vendor{}.Labels(driver, test.members)
			for key, value := range test.want {
				require.Equal(t, value, got[domain+key], key)
			}
		})
	}
}

func TestLabelsAreValidWhateverTheDriverSays(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[ -~]{50,120}`))
	property.Check(t, func(t *rapid.T) {
		claim := device.PoolAssignment{Resource: rapid.SampledFrom([]string{"nvidia.com/gpu", "example.com/gpu"}).Draw(t, "resource"), Replicas: rapid.IntRange(0, 2).Draw(t, "replicas")}
		driver := v1alpha1.DriverStatus{Version: text.Draw(t, "version"), Facts: map[string]string{factMachine: text.Draw(t, "machine")}}
		got := Vendor{}.Labels(driver, members(0, text.Draw(t, "name"), claim, rapid.SliceOfN(text, 0, 2).Draw(t, "profiles")...))
		require.Empty(t, metav1validation.ValidateLabels(got, nil))
		require.Equal(t, "true", got["nvidia.com/gpu.present"])
	})
}
