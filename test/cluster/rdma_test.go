package cluster_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/cluster/clustertest"
)

func TestAPodGetsTheConnectionManagerOnAHostWithoutRDMACore(t *testing.T) {
	const resource = "example.com/rdma"
	s := parallel(t)
	hardware := connectX5()
	hardware.NoRDMACore = true
	n := s.Node(hardware)
	s.Policy("rdma", vfPolicy(resource, port0, 1, "rdma: true")).AwaitReady()
	require.Contains(t, n.Pod(clustertest.Limits{resource: 1}).AwaitRunning().DeviceNodes, "/dev/infiniband/rdma_cm")
}
