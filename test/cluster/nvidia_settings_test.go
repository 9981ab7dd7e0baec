package cluster_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
)

func TestWhatNVIDIAsImageCannotTakeIsRefusedByField(t *testing.T) {
	t.Parallel()
	create := func(fields string) error {
		policy := &v1alpha1.DevicePolicy{ObjectMeta: metav1.ObjectMeta{Name: "cannot-take"}}
		require.NoError(t, yaml.UnmarshalStrict([]byte("nvidia: {source: Container, version: '595', image: a, "+fields+"}"), &policy.Spec.Drivers))
		return lab.Client.Create(t.Context(), policy, client.DryRunAll)
	}
	require.NoError(t, create("rdma: true, kernelModuleType: Open, env: [{name: HTTPS_PROXY}]"))
	require.NoError(t, create("module: VGPUManager"))
	require.ErrorContains(t, create("module: VGPUManager, rdma: true"), "spec.drivers.nvidia.rdma:")
	require.ErrorContains(t, create("module: VGPUManager, kernelModuleType: Open"), "spec.drivers.nvidia.kernelModuleType:")
	for _, name := range v1alpha1.NVIDIAReservedEnv() {
		require.ErrorContains(t, create("env: [{name: "+name+"}]"), "spec.drivers.nvidia.env:")
	}
}
