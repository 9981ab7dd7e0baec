package cluster_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/cluster/clustertest"
)

func TestNetworkManagerLeavesTheVFsAlone(t *testing.T) {
	const resource = "example.com/vf"
	s := parallel(t)
	hardware := connectX5()
	hardware.NetworkManager = true
	n := s.Node(hardware)
	policy := s.Policy("vf", fmt.Sprintf(`pools: [{resourceName: %s, match: {kind: NIC, interfaces: [%s]}, sriov: {numVFs: 3, vfs: "0-1"}}]`, resource, interface0))
	requireUntouched := func() {
		clustertest.AwaitEqual(s, 3, func() (int, error) { return len(n.Device(port0).VFs), nil })
		for _, vf := range n.Device(port0).VFs {
			state, _ := n.Host.Device(vf)
			require.False(t, state.Up, "NetworkManager has taken %s", vf)
		}
		n.AwaitAllocatable(resource, 2)
	}
	requireUntouched()

	t.Log("a VF that comes back from a pod is new to NetworkManager")
	pod := n.Pod(clustertest.Limits{resource: 2})
	pod.AwaitRunning()
	pod.Finish()
	requireUntouched()

	s.Check(n.Reboot())
	requireUntouched()
	policy.Delete()
	policy.AwaitGone()
	n.AwaitAsFound()
}
