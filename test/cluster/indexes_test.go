package cluster_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

func TestComputeInstancesAndManyReplicasByIndex(t *testing.T) {
	s := parallel(t)
	const third, shared = "nvidia.com/mig-1c.3g.40gb", "example.com/gpu-memory"
	n := s.Node(simhost.H100(2))
	p := s.Policy("indexed", `pools:
- {resourceName: `+third+`, match: {kind: GPU, indexes: [0]}, mig: {profile: 1c.3g.40gb, count: 3}}
- {resourceName: `+shared+`, match: {kind: GPU, indexes: [1]}, sharing: {replicas: 4096}}`)
	p.AwaitReady()
	n.AwaitAllocatable(third, 3)
	n.AwaitAllocatable(shared, 4096)
	job := n.Pod(clustertest.Limits{shared: 1000})
	require.Contains(t, job.AwaitRunning().DeviceNodes, "/dev/nvidia1")

	t.Log("a reset takes the compute instances away, and the repair makes them again")
	address := simhost.H100Address(0)
	before := n.Host.NVIDIA().Computes(address)
	s.Check(n.Host.Break(address, simhost.Fault{Kind: simhost.FaultXID, XID: 119}))
	awaitRepaired(s, n, address)
	n.AwaitAllocatable(third, 3)
	require.Equal(t, before, n.Host.NVIDIA().Computes(address))
	slice := n.Pod(clustertest.Limits{third: 1})
	require.Contains(t, slice.AwaitRunning().DeviceNodes, "/dev/nvidia0")

	slice.Finish()
	job.Finish()
	p.Delete()
	p.AwaitGone()
	n.AwaitAsFound()
}
