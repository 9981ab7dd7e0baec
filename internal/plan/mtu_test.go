package plan_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAVFGetsItsMTUBackAfterACNIPluginsRebind(t *testing.T) {
	n := start(t, infiniBandServer())
	n.want(infiniBandVFs()).settle()
	n.hold(vf0, "x", "job")
	require.NoError(t, errors.Join(n.Rebind(vf0, ""), n.Rebind(vf0, "mlx5_core")))
	p := n.settle()
	require.Nil(t, p.Change)
	require.NotEqual(t, 4092, n.state(vf0).MTU, "the plugin is about to move this interface, so it is left alone")
	require.True(t, p.Poll, "no event says that the pod has gone")

	n.release(vf0)
	require.Nil(t, n.settle().Change)
	require.Equal(t, 4092, n.state(vf0).MTU)
}
