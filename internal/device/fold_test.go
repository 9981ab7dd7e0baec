package device_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
)

func TestLikeStepsAreFolded(t *testing.T) {
	step := func(f *device.Function, setting device.Setting, value string) device.Step {
		return family.Vendors().Step(f, device.Goal{Setting: setting, Value: value, Policy: "p"})
	}
	mig := func(first, count int, from, to string) (steps []device.Step) {
		for i := first; i < first+count; i++ {
			gpu := &device.GPU{GPUStatus: v1alpha1.GPUStatus{Settings: map[string]string{"mig": from}}}
			steps = append(steps, step(&device.Function{Address: fmt.Sprintf("0000:%d3:00.0", i+1), Kind: v1alpha1.KindGPU, GPU: gpu}, "mig", to))
		}
		return steps
	}
	vfs := func(bus int, indexes ...int) []device.Step {
		card := &device.Function{Address: fmt.Sprintf("0000:0%d:00.0", bus), Kind: v1alpha1.KindNIC}
		steps := []device.Step{step(card, device.SettingNumVFs, "8")}
		for _, index := range indexes {
			steps = append(steps, step(&device.Function{Parent: card, Index: index, Kind: card.Kind}, device.SettingMTU, "9000"))
		}
		return steps
	}
	remove, install := device.DriverStep(v1alpha1.VendorNVIDIA, "", "580.65.06", "p"), device.DriverStep(v1alpha1.VendorNVIDIA, "digest", "595.91.07", "p")
	reinstall := install
	reinstall.Version = remove.Version
	seven := strings.Repeat("1g.10gb,", 6) + "1g.10gb"

	for want, steps := range map[string][]device.Step{
		"set the MIG layout of 8 GPUs: off → 7 × 1g.10gb": mig(0, 8, "off", seven),
		"set the MIG layout of 3 GPUs: off → 7 × 1g.10gb; set the MIG layout of 0000:43:00.0: 2 × 1g.10gb + 3g.40gb → 7 × 1g.10gb": slices.Concat(
			mig(0, 3, "off", seven), mig(3, 1, "1g.10gb,1g.10gb,3g.40gb", seven)),
		"set the number of VFs on 3 NICs to 8; set the MTU of VFs 0-1,3 of 0000:01:00.0 and 0000:02:00.0 to 9000; set the MTU of VF 2 of 0000:03:00.0 to 9000": slices.Concat(
			vfs(1, 0, 1, 3), vfs(2, 0, 1, 3), vfs(3, 2)),
		"replace the nvidia driver for policy p: 580.65.06 → 595.91.07":       {remove, install},
		"reload the nvidia driver 580.65.06 with other settings for policy p": {remove, reinstall},
		"remove the nvidia driver 580.65.06 that Riser installed":             {remove},
		"install the nvidia driver 595.91.07 of policy p":                     {install},
		"reboot so that iommu=on takes effect":                                {{Action: device.ActionReboot, Goal: device.Goal{Value: "iommu=on"}}},
	} {
		var phrases []string
		for _, run := range device.Fold(steps) {
			phrases = append(phrases, run.String())
		}
		require.Equal(t, want, strings.Join(phrases, "; "))
	}
}
