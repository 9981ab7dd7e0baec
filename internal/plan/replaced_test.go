package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/simhost"
)

func TestAnotherCardOfTheSameModelIsRestoredToItsOwnState(t *testing.T) {
	n := start(t, simhost.Server(simhost.ConnectX5()...))
	require.NoError(t, n.SetNumVFs(port0, 4))
	n.want(policy("p", onPort0("x", "sriov: {numVFs: 8}"))).settle()
	require.Len(t, n.state(port0).VFs, 8)

	spare := simhost.ConnectX5()[1]
	spare.Serial = "spare"
	require.NoError(t, n.Unplug(port0))
	require.NoError(t, n.Plug(spare))
	n.settle()
	require.Len(t, n.state(port0).VFs, 8)
	n.requireRestored()
	require.Empty(t, n.state(port0).VFs)
}
