package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/simhost"
)

func TestAMemoryModeThatTheDriverCannotReloadForDrainsNothing(t *testing.T) {
	// The node's modprobe finds the kernel's own amdgpu, and so would not load this one again.
	hardware := simhost.AMDServer(simhost.MI300X(5)...)
	hardware.AMDDriver.KeepsSpares = true
	n := start(t, hardware)
	n.want(policy("p", gpus("x", ""))).settle()
	p := n.want(policy("p", gpus("x", cpxNPS4))).settle()
	requireProblem(t, p, v1alpha1.ReasonUnsupportedDevice, "newer amdgpu")
	require.Nil(t, p.Change)
	require.Len(t, offered(p)["x"], 5)
}
