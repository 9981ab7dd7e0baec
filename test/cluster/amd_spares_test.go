package cluster_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/simhost"
)

func TestGPUsReturnFromVFIOToADriverThatKeepsItsSpares(t *testing.T) {
	const (
		containers = "{resourceName: amd.com/gpu, match: {kind: GPU}}"
		vms        = "{resourceName: example.com/vm, match: {kind: GPU%s}, mode: VFIO}"
	)
	s := parallel(t)
	hardware := simhost.Server(simhost.MI300X(8)...)
	hardware.AMDDriver.KeepsSpares = true
	n := s.Node(hardware)
	policy := s.Policy("gpus", "pools: ["+fmt.Sprintf(vms, "")+"]")
	policy.AwaitReady()

	t.Log("with no GPU left on amdgpu, the module is loaded anew")
	policy.Update("pools: [" + containers + "]")
	policy.AwaitReady()
	n.AwaitAllocatable("amd.com/gpu", 8)

	t.Log("with others in service, there are spares for one of two")
	two := []string{simhost.AMDAddress(0), simhost.AMDAddress(1)}
	policy.Update("pools: [" + fmt.Sprintf(vms, fmt.Sprintf(", addresses: [%q, %q]", two[0], two[1])) + ", " + containers + "]")
	policy.AwaitReady()
	policy.Update("pools: [" + containers + "]")
	n.AwaitNotReady(v1alpha1.ReasonRebootRequired, "amdgpu")
	require.NoError(t, n.Reboot())
	policy.AwaitReady()
	n.AwaitAllocatable("amd.com/gpu", 8)
}
