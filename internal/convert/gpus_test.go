package convert_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"

	"riser.io/riser/api/v1alpha1"
)

var gpuOperator = []string{
	object("nvidia.com/v1", "ClusterPolicy", "cluster-policy", `mig: {strategy: mixed}, sandboxWorkloads: {enabled: true},
		driver: {repository: registry.example/nvidia, image: driver, version: "595.91.07", kernelModuleConfig: {name: modules}},
		devicePlugin: {config: {name: plugin, default: whole}}, migManager: {config: {name: mig}}`),
	configMap("modules", map[string]string{"nvidia.conf": "NVreg_EnableGpuFirmware=0"}),
	configMap("plugin", map[string]string{
		"whole":  "version: v1",
		"shared": "{version: v1, sharing: {timeSlicing: {renameByDefault: true, resources: [{name: nvidia.com/gpu, replicas: 4}]}}}",
	}),
	configMap("mig", map[string]string{"config.yaml": `{version: v1, mig-configs: {off: [{devices: all, mig-enabled: false}],
		small: [{devices: all, device-filter: "0x233010DE", mig-enabled: true, mig-devices: {1g.10gb: 7}}]}}`}),
}

func TestEachNodeKeepsWhatItChoseByLabel(t *testing.T) {
	im := run(t, gpuOperator...)
	for nodeLabels, want := range map[string]string{
		"":                                       "driver nvidia.com/gpu",
		"nvidia.com/mig.config=off":              "driver nvidia.com/gpu",
		"nvidia.com/mig.config=small":            "driver nvidia.com/mig-1g.10gb nvidia.com/gpu",
		"nvidia.com/device-plugin.config=shared": "driver nvidia.com/gpu.shared",
		"nvidia.com/device-plugin.config=shared,nvidia.com/mig.config=small": "driver nvidia.com/mig-1g.10gb nvidia.com/gpu.shared",
		"nvidia.com/gpu.workload.config=vm-passthrough":                      "nvidia.com/passthrough",
		"nvidia.com/gpu.deploy.operands=false":                               "",
	} {
		set, err := labels.ConvertSelectorToLabelsMap(nodeLabels)
		require.NoError(t, err)
		var got []string
		for _, policy := range im.on(t, set) {
			if policy.Spec.Drivers != nil {
				got = append(got, "driver")
			}
			for _, pool := range policy.Spec.Pools {
				got = append(got, pool.ResourceName)
			}
		}
		require.Equal(t, want, strings.Join(got, " "), nodeLabels)
	}
	small := im.on(t, labels.Set{"nvidia.com/mig.config": "small"})
	requireYAML(t, `{source: Container, version: 595.91.07, image: registry.example/nvidia/driver, moduleParameters: {nvidia: [NVreg_EnableGpuFirmware=0]}}`, small[0].Spec.Drivers.NVIDIA)
	requireYAML(t, `{resourceName: nvidia.com/mig-1g.10gb, match: {kind: GPU, vendors: [nvidia], deviceIDs: ["2330"]}, mig: {profile: 1g.10gb, count: 7}, minPerNode: 0}`, small[1].Spec.Pools[0])
}

func TestOnlyAPluginWithoutTheOperatorFallsBackOnAnOnlyKey(t *testing.T) {
	shared := configMap("plugin", map[string]string{"t4": "{version: v1, sharing: {timeSlicing: {resources: [{name: gpu, rename: ignored, replicas: 4}]}}}"})
	wholeGPUs := func(im imported, nodeLabels labels.Set) v1alpha1.Pool { return im.on(t, nodeLabels)[0].Spec.Pools[1] }
	require.Equal(t, "nvidia.com/gpu", wholeGPUs(run(t, shared), nil).ResourceName)
	require.NotNil(t, wholeGPUs(run(t, shared), nil).Sharing)

	im := run(t, shared, object("nvidia.com/v1", "ClusterPolicy", "a", "driver: {enabled: false}, devicePlugin: {config: {name: plugin}}"))
	require.Nil(t, wholeGPUs(im, nil).Sharing)
	require.NotNil(t, wholeGPUs(im, labels.Set{"nvidia.com/device-plugin.config": "t4"}).Sharing)
}

func TestMIGResourcesThatGetNoPoolAreLost(t *testing.T) {
	im := run(t, nvidiaPlugin, "{version: v1, flags: {migStrategy: mixed}, sharing: {timeSlicing: {resources: [{name: nvidia.com/mig-1g.5gb, replicas: 2}]}}}")
	require.ElementsMatch(t, []string{"flags.migStrategy", "sharing.timeSlicing.resources[0].name"}, im.lost())
}

func TestTheVGPUManagerGoesOnlyToNodesThatChoseIt(t *testing.T) {
	im := run(t, object("nvidia.com/v1alpha1", "NVIDIADriver", "a", `driverType: vgpu-host-manager, repository: registry.example, image: manager, version: "580.95.02"`))
	require.Empty(t, im.on(t, nil))
	require.Len(t, im.on(t, labels.Set{"nvidia.com/gpu.workload.config": "vm-vgpu"}), 1)
}

var deviceConfig = object("amd.com/v1alpha1", "DeviceConfig", "vms", `selector: {pool: vms},
	driver: {enable: true, driverType: vf-passthrough, version: 8.1.0.K, image: registry.example/gim, upgradePolicy: {enable: true, rebootRequired: false, maxParallelUpgrades: 2, maxUnavailableNodes: 3}}`)

func TestADeviceConfigForVFsBecomesAGIMPolicy(t *testing.T) {
	im := run(t, deviceConfig)
	require.False(t, im.Lost(), im.Notes)
	requireYAML(t, `{nodeSelector: {matchLabels: {pool: vms}}, drivers: {amd: {source: KMM, module: GIM, version: 8.1.0.K, image: registry.example/gim}},
		pools: [{resourceName: amd.com/gpu, match: {kind: GPU, vendors: [amd]}, sriov: {}, mode: VirtualMachine}], rollout: {maxUnavailable: 2}}`, im.policies[0].Spec)
}

func TestGIMDoesNotComeFromAmdgpusMirror(t *testing.T) {
	mirrored := strings.Replace(deviceConfig, "enable: true,", "enable: true, amdgpuInstallerRepoURL: 'https://mirror.example',", 1)
	im := run(t, mirrored)
	require.Nil(t, im.policies[0].Spec.Drivers.AMD.Build)
	require.False(t, im.Lost(), im.Notes)
	require.NotNil(t, run(t, strings.Replace(mirrored, "vf-passthrough", "container", 1)).policies[0].Spec.Drivers.AMD.Build)
}

func TestAnImportedAMDDriverSaysWhatAMDsOperatorDidBesides(t *testing.T) {
	notes := func(config string) string { return fmt.Sprint(run(t, config).Notes) }
	amdgpu := strings.Replace(deviceConfig, "vf-passthrough", "container", 1)
	require.Contains(t, notes(amdgpu), "KMM 2.4")
	require.Contains(t, notes(amdgpu), "ip_block_mask=0x7f")
	require.NotContains(t, notes(deviceConfig), "ip_block_mask")
	require.NotContains(t, notes(strings.Replace(amdgpu, "enable: true,", "enable: true, kernelModuleConfig: {parameters: [a=1]},", 1)), "ip_block_mask")
}
