package cluster_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/cluster/clustertest"
)

func TestAWarningShowsUntilItsCauseHasGoneAndKeepsNoNodeFromBeingReady(t *testing.T) {
	const warning = "DPDK drives only through their kernel driver"
	s := parallel(t)
	n, resource := s.Node(connectX5()), own(s, "vf")
	policy := s.Policy("vf", vfPolicy(resource, port0, 1, "mode: VFIO"))
	policy.AwaitReady()
	require.Contains(t, fmt.Sprint(n.DeviceNode().Status.Warnings), warning)
	require.Contains(t, riser(t, 0, "", "status", n.Name), warning)

	policy.Update(vfPolicy(resource, port0, 1, "rdma: true"))
	clustertest.AwaitEqual(s, 0, func() (int, error) { return len(n.DeviceNode().Status.Warnings), nil })
}
