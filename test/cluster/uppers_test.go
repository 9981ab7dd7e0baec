package cluster_test

import (
	"testing"

	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

func TestAVFUnderAnotherPodsMacvlanLeavesItsPoolButAnAllocatedOneStays(t *testing.T) {
	s := parallel(t)
	const resource = "example.com/vf"
	n := s.Node(simhost.Server(simhost.ConnectX5()...))
	s.Policy("vf", `pools: [{resourceName: `+resource+`, match: {kind: NIC, interfaces: [enp4s0f0np0]}, sriov: {numVFs: 2}}]`).AwaitReady()
	vfs := n.Device(port0).VFs
	stranger, err := n.Host.Spawn("stranger", "")
	s.Check(err)
	s.Check(stranger.StackInterface("enp4s0f0v0", "macvlan"))
	n.AwaitOffered(resource, vfs[1])

	t.Log("the pod's CNI plugin leaves its VF in the host's namespace, and stacks an interface on it")
	n.Pod(clustertest.Limits{resource: 1}).AwaitRunning()
	s.Check(n.Host.Rebind(vfs[1], "mlx5_core")) // The lab's kubelet always moves the interface, and this brings it back.
	holder, err := n.Host.Spawn("holder", "")
	s.Check(err)
	s.Check(holder.StackInterface("enp4s0f0v1", "macvlan"))
	s.Check(stranger.Exit())
	n.AwaitOffered(resource, vfs...)
}
