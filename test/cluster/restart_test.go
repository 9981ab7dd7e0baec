package cluster_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
)

func TestAPodGetsItsRenumberedGroupAfterARebootWithoutANewAllocation(t *testing.T) {
	const resource = "example.com/dpdk"
	s := parallel(t)
	n := s.Node(connectX5())
	policy := s.Policy("dpdk", vfPolicy(resource, port0, 4, "mode: VFIO"))
	policy.AwaitReady()
	pod := n.Pod(clustertest.Limits{resource: 1})
	before := pod.AwaitRunning()
	vf := before.Devices[resource][0]
	infoFile := "/var/run/k8s.cni.cncf.io/devinfo/dp/example.com-dpdk-" + vf + "-device.json"
	described, err := n.Host.Files().ReadFile(infoFile)
	require.NoError(t, err)

	n.Kubelet.AwaitDevicesAfterReboot()
	n.Host.RenumberGroups()
	s.Check(n.Reboot())
	s.Await(func() error {
		if device, _ := n.Host.Device(vf); len(device.Holders) == 0 {
			return fmt.Errorf("the pod has not opened %s again", vf)
		}
		// The kubelet records this after the files are open, and the pod's Ready may be from the last boot.
		if slices.Equal(pod.Received().DeviceNodes, before.DeviceNodes) {
			return fmt.Errorf("the pod still has %v", before.DeviceNodes)
		}
		return nil
	})

	after := pod.AwaitRunning()
	require.Equal(t, 1, n.Kubelet.Counts(resource).Allocations)
	require.NotEqual(t, before.DeviceNodes, after.DeviceNodes)
	require.Equal(t, vfioNodes(n, vf), after.DeviceNodes)
	require.Equal(t, groupNode(n, vf), info(t, after, "PCIDEVICE_EXAMPLE_COM_DPDK_INFO")[vf]["vfio"]["dev-mount"])
	again, err := n.Host.Files().ReadFile(infoFile)
	require.NoError(t, err)
	require.JSONEq(t, string(described), string(again))
	n.AwaitJoined()
	n.AwaitAllocatable(resource, 4)
	policy.AwaitReady()
}

func TestVFsInsidePodsStayHealthyWhenTheAgentRestarts(t *testing.T) {
	const resource = "example.com/ib"
	s := parallel(t)
	card := simhost.ConnectX5()
	card[1].Interface.InfiniBand = true
	hardware := simhost.Server(card...)
	hardware.ExclusiveRDMA = true
	n := s.Node(hardware)
	policy := s.Policy("ib", vfPolicy(resource, port0, 8, "rdma: true"))
	policy.AwaitReady()
	resolveAll := func() map[string][]string {
		nodes := map[string][]string{}
		for _, name := range n.AwaitCDI(8) {
			container, err := kubelet.ResolveCDI(n.Host, name)
			require.NoError(t, err)
			require.Len(t, container.DeviceNodes, 4, name)
			nodes[name] = container.DeviceNodes
		}
		return nodes
	}
	entries, vfs := resolveAll(), n.Device(port0).VFs
	holder := n.Pod(clustertest.Limits{resource: 7})
	held := holder.AwaitRunning().Devices[resource]
	for _, dir := range []string{"net", "infiniband"} {
		names, err := n.Host.Files().ReadDir("/sys/bus/pci/devices/" + held[0] + "/" + dir)
		require.NoError(t, err)
		require.Empty(t, names)
	}
	writes, generation := len(n.Host.Writes()), n.DeviceNode().Generation

	restartAgent(s, n, resource)
	n.AwaitOffered(resource, vfs...)
	n.AwaitAllocatable(resource, 8)
	require.Equal(t, entries, resolveAll())
	eighth := n.Pod(clustertest.Limits{resource: 1}).AwaitRunning()
	require.ElementsMatch(t, vfs, slices.Concat(held, eighth.Devices[resource]))

	policy.AwaitReady()
	require.NoError(t, holder.CheckRunning())
	require.Nil(t, n.DeviceNode().Status.Change)
	require.Equal(t, generation, n.DeviceNode().Generation, "the node was given a slot")
	require.Empty(t, n.Host.Writes()[writes:])
}

func TestTheAgentRegistersAgainWhenTheKubeletDropsItOrRestarts(t *testing.T) {
	const resource = "example.com/vf"
	s := parallel(t)
	n := s.Node(connectX5())
	s.Policy("vf", vfPolicy(resource, port0, 4, "")).AwaitReady()
	drop := func() { n.Kubelet.DropStream(resource) }
	for _, disturb := range []func(){drop, func() { s.Check(n.Kubelet.Restart()) }, drop} {
		afterNewRegistration(s, n, resource, disturb)
		n.AwaitOffered(resource, n.Device(port0).VFs...)
		n.AwaitAllocatable(resource, 4)
	}
	n.Pod(clustertest.Limits{resource: 4}).AwaitRunning()
	require.Equal(t, 1, n.Agent.Starts())
}

func TestHeldGPUsComeBackUntouchedAfterAnAgentOrKubeletRestart(t *testing.T) {
	s := parallel(t)
	var cards []simhost.Device
	var gpus []string
	for bus := 5; bus < 13; bus++ {
		cards, gpus = append(cards, gpuCard(bus)...), append(gpus, function(bus, 0))
	}
	n := s.Node(simhost.Server(cards...))
	policy := s.Policy("gpus", gpuPolicy)
	policy.AwaitReady()
	holder := n.Pod(clustertest.Limits{gpuResource: 4})
	held := holder.AwaitRunning().Devices[gpuResource]
	writes := len(n.Host.Writes())

	for _, disturb := range []func(){n.Agent.Kill, func() { s.Check(n.Kubelet.Restart()) }} {
		afterNewRegistration(s, n, gpuResource, disturb)
		n.AwaitOffered(gpuResource, gpus...)
		n.AwaitAllocatable(gpuResource, 8)
		policy.AwaitReady()
	}
	rest := n.Pod(clustertest.Limits{gpuResource: 4}).AwaitRunning().Devices[gpuResource]
	require.ElementsMatch(t, gpus, slices.Concat(held, rest))
	require.NoError(t, holder.CheckRunning())
	require.Empty(t, n.Host.Writes()[writes:])
}
