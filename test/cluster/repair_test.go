package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/simhost"
)

const repairedGPUs = "example.com/repaired"

// awaitRepair waits until the repair of a device is in a phase, and returns it.
func awaitRepair(s *clustertest.Scenario, n *clustertest.Node, address string, phase v1alpha1.RepairPhase) (current *v1alpha1.CurrentRepair) {
	s.Await(func() error {
		all := n.DeviceNode().Status.Repairs
		for _, repairs := range all {
			if current = repairs.Current; repairs.Device == address && current != nil && current.Phase == phase {
				return nil
			}
		}
		return fmt.Errorf("no repair of %s is %s: the last is %+v", address, phase, current)
	})
	return current
}

// awaitRepaired waits until a device has been repaired just once, and returns that repair.
func awaitRepaired(s *clustertest.Scenario, n *clustertest.Node, address string) (last v1alpha1.PastRepair) {
	s.Await(func() error {
		all := n.DeviceNode().Status.Repairs
		for _, repairs := range all {
			repaired := slices.DeleteFunc(repairs.History, func(past v1alpha1.PastRepair) bool { return past.Outcome != v1alpha1.OutcomeRepaired })
			if repairs.Device == address && len(repaired) == 1 {
				last = repaired[0]
				return nil
			}
		}
		return fmt.Errorf("%s has not been repaired just once: %+v", address, all)
	})
	return last
}

func TestAFaultyGPUReturnsWithItsSlicesBesideARunningJob(t *testing.T) {
	s := parallel(t)
	const slice = "example.com/repaired-slice"
	faulty := simhost.H100Address(0)
	n := s.Node(simhost.H100(2), func(h *simhost.Host) error {
		_, managerErr := h.StartFabricManager("")
		daemon, err := h.StartPersistenced(simhost.LayoutUbuntu, "")
		if err == nil {
			t.Cleanup(func() { _ = daemon.Stop() }) // The machine may have gone first.
		}
		return errors.Join(managerErr, err)
	})
	s.Policy("gpus", fmt.Sprintf(`pools:
- {resourceName: %s, match: {kind: GPU, addresses: [%q]}, mig: {profile: 3g.40gb}}
- {resourceName: %s, match: {kind: GPU}}`, slice, faulty, repairedGPUs)).AwaitReady()
	neighbour, holder := n.Pod(clustertest.Limits{repairedGPUs: 1}), n.Pod(clustertest.Limits{slice: 1})
	neighbour.AwaitRunning()
	holder.AwaitRunning()

	s.Check(n.Host.Break(faulty, simhost.Fault{Kind: simhost.FaultXID, XID: 119}))
	require.Contains(t, awaitRepair(s, n, faulty, v1alpha1.RepairWaiting).Message, holder.Name)
	n.AwaitAllocatable(slice, 0)
	require.Nil(t, n.DeviceNode().Spec.Slot)
	s.Check(holder.CheckRunning())

	holder.Finish()
	require.Equal(t, v1alpha1.RecoveryReset, awaitRepaired(s, n, faulty).Remedy)
	n.AwaitAllocatable(slice, 2)
	awaitNodeEvent(t, s, n, "DeviceRepaired", faulty)

	t.Log("a fault that a reset does not end condemns the GPU")
	s.Check(n.Host.Break(faulty, simhost.Fault{Kind: simhost.FaultECC, Until: simhost.UntilReboot}))
	require.Equal(t, v1alpha1.RecoveryReplace, awaitRepair(s, n, faulty, v1alpha1.RepairStopped).Remedy)
	require.NotEmpty(t, n.DeviceNode().Status.Faults[0].Serial)
	n.AwaitAllocatable(slice, 0)
	n.AwaitAllocatable(repairedGPUs, 1)
	s.Check(neighbour.CheckRunning())
	for _, w := range n.Host.Writes() {
		require.Empty(t, w.Disturbed, w)
	}
}

func TestALostGPUGetsARebootAfterAFullDrain(t *testing.T) {
	s := parallel(t)
	lost := simhost.H100Address(1)
	n := s.Node(simhost.H100(2))
	s.Policy("gpus", "repair: {upTo: Reboot, drain: Evict}\npools: [{resourceName: "+repairedGPUs+", match: {kind: GPU}}]").AwaitReady()
	holder, bystander := n.Pod(clustertest.Limits{repairedGPUs: 1}), n.Pod(nil)
	holder.AwaitRunning()
	bystander.AwaitRunning()

	s.Check(n.Host.Break(lost, simhost.Fault{Kind: simhost.FaultLost}))
	require.Equal(t, v1alpha1.RecoveryReboot, awaitRepaired(s, n, lost).Remedy)
	n.AwaitAllocatable(repairedGPUs, 2)
	require.Equal(t, 1, n.Reboots())
	holder.AwaitGone()
	bystander.AwaitGone()
	clustertest.AwaitEqual(s, nil, func() (*v1alpha1.Slot, error) { return n.DeviceNode().Spec.Slot, nil })
}

// awaitTestPod waits until the pod of health.test runs on a device.
func awaitTestPod(s *clustertest.Scenario, n *clustertest.Node, address string) (uid types.UID) {
	awaitRepair(s, n, address, v1alpha1.RepairTesting)
	s.Await(func() error {
		var pods corev1.PodList
		s.Check(lab.Client.List(context.Background(), &pods, client.InNamespace(cluster.Namespace), client.MatchingFields{"spec.nodeName": n.Name}))
		for _, h := range n.Kubelet.Holdings() {
			running := slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.UID == h.UID && pod.Status.Phase == corev1.PodRunning })
			if h.Resource == v1alpha1.TestResource(address) && running {
				uid = h.UID
				return nil
			}
		}
		return fmt.Errorf("no pod tests %s", address)
	})
	return uid
}

func TestTheAdminsPodTestsARepairedGPU(t *testing.T) {
	s := parallel(t)
	faulty := simhost.H100Address(0)
	n := s.Node(simhost.H100(1))
	pools := "pools: [{resourceName: " + repairedGPUs + ", match: {kind: GPU}}]"
	p := s.Policy("gpus", pools)
	p.AwaitReady()
	p.Update("health: {test: {image: registry.example/diag:1, command: [run]}}\n" + pools)
	p.AwaitReady()

	s.Check(n.Host.Break(faulty, simhost.Fault{Kind: simhost.FaultRemapPending}))
	test := awaitTestPod(s, n, faulty)
	n.AwaitAllocatable(repairedGPUs, 0)
	s.Check(n.Kubelet.Finish(test))
	awaitRepaired(s, n, faulty)
	n.AwaitAllocatable(repairedGPUs, 1)
	s.Await(func() error {
		if _, left := n.Object().Status.Capacity[corev1.ResourceName(v1alpha1.TestResource(faulty))]; left {
			return fmt.Errorf("the Node still has %s", v1alpha1.TestResource(faulty))
		}
		return nil
	})
}

func TestADriverThatComputesWronglyStopsAtTheFirstNode(t *testing.T) {
	s := parallel(t)
	const good, bad = "580.65.06", "590.48.01"
	spec := func(version string) string {
		return "drivers: {nvidia: {source: Container, version: " + version + "}}\npools: [{resourceName: " + repairedGPUs + ", match: {kind: GPU}}]"
	}
	bare := simhost.H100(1)
	bare.NVIDIA = nil
	nodes := []*clustertest.Node{s.Node(bare), s.Node(bare)}
	for _, n := range nodes {
		n.Host.NVIDIA().SetComputingUnder(bad, fakenvml.ComputesWrong)
	}
	p := s.Policy("gpus", spec(good))
	p.AwaitReady()

	p.Update(spec(bad))
	var first *clustertest.Node
	s.Await(func() error {
		for _, first = range nodes {
			if change := first.DeviceNode().Status.Change; change != nil && change.Phase == v1alpha1.ChangeFailed {
				return nil
			}
		}
		return fmt.Errorf("no change has failed")
	})
	first.AwaitNotReady(v1alpha1.ReasonDriverFailed, "failed its check")
	first.AwaitAllocatable(repairedGPUs, 0)
	require.ElementsMatch(t, []string{good, bad}, []string{nodes[0].Host.NVIDIAVersion(), nodes[1].Host.NVIDIAVersion()})

	p.Update(spec(good))
	p.AwaitReady()
	first.AwaitAllocatable(repairedGPUs, 1)
	require.False(t, slices.ContainsFunc(first.Host.Writes(), func(w simhost.Write) bool { return w.Op == simhost.OpNVIDIAReset }))
}
