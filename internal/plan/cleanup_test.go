package plan_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/simhost"
)

// leaveBeside returns a node that has just been granted the slot for lowering a card's MTU, after
// the policy that raised it has left a neighbour there.
func leaveBeside(t *testing.T, drain v1alpha1.DrainMode) *node {
	n := start(t, workstation())
	jumbo := policy("jumbo", onPort0("jumbo", "sriov: {numVFs: 2, vfs: '0', mtu: 9000}"))
	neighbour := policy("neighbour", onPort0("x", "sriov: {numVFs: 2, vfs: '1'}"))
	neighbour.Drain = drain
	n.want(neighbour, jumbo).settle()
	return n.grant(n.want(neighbour).settle())
}

func TestAFailedCleanUpKeepsTheSlotWhileANeighboursUnitIsWithdrawn(t *testing.T) {
	n := leaveBeside(t, v1alpha1.DrainEvict)
	mend := n.Intercept(func(simhost.Write, func() error) error { return syscall.EIO })
	failed := n.settle()
	require.Empty(t, offered(failed))
	requirePhase(t, failed, v1alpha1.ChangeFailed)

	mend()
	done := n.settle()
	require.Nil(t, done.Change)
	require.Equal(t, map[string][]string{"x": {vf1}}, offered(done))
}

func TestACleanUpDoesNotSlipPastANeighboursApproval(t *testing.T) {
	n := leaveBeside(t, v1alpha1.DrainManual)
	n.settle()
	waiting := n.settle()
	require.Equal(t, 9000, n.state(port0).MTU)
	requirePhase(t, waiting, v1alpha1.ChangeWaiting)

	n.in.Spec.Slot.Approved = true
	require.Nil(t, n.settle().Change)
	require.Equal(t, 1500, n.state(port0).MTU)
}

func TestWhatARunningStepLeavesHalfwayIsNotJournalledAsFound(t *testing.T) {
	n := start(t, workstation())
	n.want(policy("p", onPort0("x", "sriov: {numVFs: 2, mtu: 9000}")))
	first := n.plan()
	n.remember(first)
	n.in.Running = first.Batches[0]
	require.NoError(t, n.SetNumVFs(port0, 2))
	require.Equal(t, first.State.Originals, n.plan().State.Originals)
}

func TestVFsThatOutliveTheirPolicyKeepTheirOriginals(t *testing.T) {
	n := start(t, simhost.Server(simhost.ConnectX5()...))
	n.want(policy("old", onPort0("x", "sriov: {numVFs: 2, mtu: 9000}"))).settle()
	n.hold(vf0, "x", "job")
	n.want().finish()

	n.release(vf0)
	n.want(policy("new", onPort0("y", "sriov: {numVFs: 2}"))).finish()
	require.Equal(t, 1500, n.state(vf0).MTU)
}
