package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/inventory"
	"riser.io/riser/internal/lab/simhost"
)

func (n *node) podWithMacvlan(lower string) *simhost.Process {
	pod, err := n.Spawn("job", "uid")
	require.NoError(n.t, err)
	require.NoError(n.t, pod.StackInterface(lower, "macvlan"))
	return pod
}

func TestANICUnderAPodsMacvlanIsNotTaken(t *testing.T) {
	n := start(t, workstation())
	pod := n.podWithMacvlan("enp4s0f0np0")
	p := n.want(policy("p", onPort0("x", "mode: VFIO"))).settleWithSlots()
	requireProblem(t, p, v1alpha1.ReasonDeviceInUse, port0, "macvlan")
	require.Equal(t, "mlx5_core", n.state(port0).Driver)
	require.ErrorContains(t, inventory.Recheck(n.machine, []*device.Function{{Address: port0}}), "macvlan")

	require.NoError(t, pod.Exit())
	require.Equal(t, []string{port0}, offered(n.settleWithSlots())["x"])
}

func TestAVFUnderAMacvlanStaysInItsPoolOnlyWhileItIsAllocated(t *testing.T) {
	n := start(t, workstation())
	n.want(vfsOnPort0(2)).settleWithSlots()
	n.hold(vf0, "x", "job")
	n.podWithMacvlan("enp4s0f0v0")
	p := n.settle()
	require.Equal(t, []string{vf0, vf1}, offered(p)["x"])
	require.Empty(t, p.Problems)

	n.release(vf0)
	require.Equal(t, []string{vf1}, offered(n.settle())["x"])
}
