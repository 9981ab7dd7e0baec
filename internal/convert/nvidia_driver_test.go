package convert_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestADriversProxyMirrorCAAndLicenceAreCarriedOver(t *testing.T) {
	const common = `repository: registry.example, image: driver, version: "595.91.07", secretEnv: tokens, certConfig: {name: authority},
		env: [{name: HTTPS_PROXY, value: "http://proxy.example"}], `
	for _, document := range []string{
		object("nvidia.com/v1", "ClusterPolicy", "a", "driver: {"+common+"repoConfig: {configMapName: mirror}, licensingConfig: {configMapName: licence, nlsEnabled: true}}"),
		object("nvidia.com/v1alpha1", "NVIDIADriver", "a", common+"driverType: vgpu, repoConfig: {name: mirror}, licensingConfig: {secretName: licence}"),
	} {
		im := run(t, document)
		for _, path := range im.lost() {
			require.NotRegexp(t, "[eE]nv|Config|driverType", path)
		}
		requireYAML(t, `{source: Container, version: 595.91.07, image: registry.example/driver, env: [{name: HTTPS_PROXY, value: "http://proxy.example"}],
			secretEnv: tokens, repoConfig: {name: mirror}, certConfig: {name: authority}, licensingConfig: {secretName: licence}}`, im.on(t, nil)[0].Spec.Drivers.NVIDIA)
	}
}

func TestWhatADriverCannotHaveDoesNotCostItsPolicy(t *testing.T) {
	im := run(t, object("nvidia.com/v1alpha1", "NVIDIADriver", "a", `driverType: vgpu-host-manager, repository: registry.example, image: manager,
		version: "580.95.02", kernelModuleType: open, rdma: {enabled: true}, env: [{name: NODE_NAME, value: a}]`))
	require.Equal(t, []string{"spec.env[0]"}, im.lost())
	requireYAML(t, `{source: Container, module: VGPUManager, version: 580.95.02, image: registry.example/manager}`, im.policies[0].Spec.Drivers.NVIDIA)
}
