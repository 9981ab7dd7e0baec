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

func TestNoGPULeavesADriverWhoseOtherGPUsWouldBeLockedOutForGood(t *testing.T) {
	hardware := simhost.AMDServer(simhost.MI210(2)...)
	hardware.AMDDriver.LocksKFD = true
	n := start(t, hardware)
	n.want(policy("p", gpus("x", ""))).settle()
	vm := onInstinct0("vm", "mode: VFIO")
	p := n.want(policy("p", vm, gpus("x", ""))).settle()
	requireProblem(t, p, v1alpha1.ReasonUnsupportedDevice, "newer amdgpu")
	require.Empty(t, p.Steps)
	require.Len(t, offered(p)["x"], 2)

	p = n.want(policy("p", vm, gpus("other", "mode: VFIO"))).finish()
	require.Equal(t, map[string][]string{"vm": {instinct0}, "other": {instinct1}}, offered(p))
}
