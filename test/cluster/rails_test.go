package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
)

// askFirst is an edit that fixes the kubelet's order of resources. With none, that order stays random.
func askFirst(resources ...string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, kubelet.AnnotationAskFirst, strings.Join(resources, ","))
	}
}

// rootsOf returns the sorted PCIe roots of GPUs and VFs.
func rootsOf(devices []v1alpha1.Device, ids []string) (roots []string) {
	for _, dev := range devices {
		for _, id := range ids {
			isVF := slices.ContainsFunc(dev.VFs, func(run v1alpha1.VFRange) bool { return slices.Contains(run.Addresses, id) })
			if isVF || dev.GPU != nil && dev.GPU.ID == id {
				roots = append(roots, dev.PCIeRoot)
			}
		}
	}
	slices.Sort(roots)
	return roots
}

// toldMisaligned returns the note of the Event DevicesMisaligned for each of a scenario's pods that has one.
func toldMisaligned(t *testing.T, s *clustertest.Scenario) map[string]string {
	var events eventsv1.EventList
	s.Check(lab.Client.List(t.Context(), &events, client.MatchingFields{"regarding.kind": "Pod", "reason": "DevicesMisaligned"}))
	notes := map[string]string{}
	for _, event := range events.Items {
		if strings.HasPrefix(event.Regarding.Name, s.ID) {
			notes[event.Regarding.Name] = event.Note
		}
	}
	return notes
}

func awaitToldMisaligned(t *testing.T, s *clustertest.Scenario, pod *clustertest.Pod) map[string]string {
	clustertest.AwaitEqual(s, true, func() (bool, error) { return toldMisaligned(t, s)[pod.Name] != "", nil })
	return toldMisaligned(t, s)
}

// removePods deletes pods, and waits until their devices are free.
func removePods(pods ...*clustertest.Pod) {
	for _, pod := range pods {
		pod.Delete()
	}
	for _, pod := range pods {
		pod.AwaitGone()
	}
}

func TestPodsGetMatchingRailsInWhicheverOrderTheKubeletAsks(t *testing.T) {
	s := parallel(t)
	n, gpu, vf := s.Node(simhost.H100(8)), own(s, "gpu"), own(s, "rdma")
	s.Policy("rails", fmt.Sprintf(`pools:
- {resourceName: %s, match: {kind: GPU, vendors: [nvidia]}}
- {resourceName: %s, match: {kind: NIC, vendors: [mellanox]}, sriov: {numVFs: 2}, rdma: true}`, gpu, vf)).AwaitReady()
	devices := n.DeviceNode().Status.Devices
	pair := func(count int64, edits ...func(*corev1.Pod)) *clustertest.Pod {
		return n.Pod(clustertest.Limits{gpu: count, vf: count}, edits...)
	}
	aligned := func(pod *clustertest.Pod, count int) {
		t.Helper()
		got := pod.AwaitRunning().Devices
		require.Len(t, rootsOf(devices, got[gpu]), count)
		require.Equal(t, rootsOf(devices, got[gpu]), rootsOf(devices, got[vf]), pod.Name)
	}

	for _, first := range []string{"", gpu, vf} {
		whole := pair(8, askFirst(first))
		aligned(whole, 8)
		removePods(whole)
		// These arrive together, so the kubelet's calls for one pod follow those for another at once.
		pods := []*clustertest.Pod{pair(1, askFirst(first)), pair(4, askFirst(first)), pair(2, askFirst(first)), pair(1, askFirst(first))}
		for i, count := range []int{1, 4, 2, 1} {
			aligned(pods[i], count)
		}
		removePods(pods...)
	}

	t.Log("A pod with one kind is not taken for the first half of the next pod.")
	gpusOnly, after := n.Pod(clustertest.Limits{gpu: 2}), pair(2, askFirst(vf))
	aligned(after, 2)
	vfsOnly, next := n.Pod(clustertest.Limits{vf: 4}), pair(1, askFirst(gpu))
	require.Len(t, slices.Compact(rootsOf(devices, vfsOnly.AwaitRunning().Devices[vf])), 4, "a pod without GPUs has its VFs on different ports")
	aligned(next, 1)
	removePods(gpusOnly, after, vfsOnly, next)

	t.Log("Earlier containers of a pod count.")
	withInit := pair(2, askFirst(vf), func(pod *corev1.Pod) {
		pod.Spec.InitContainers = []corev1.Container{clustertest.Limits{gpu: 1}.Container("init")}
	})
	aligned(withInit, 2)
	split := n.Pod(clustertest.Limits{gpu: 2}, func(pod *corev1.Pod) {
		pod.Spec.Containers = append(pod.Spec.Containers, clustertest.Limits{vf: 2}.Container("network"))
	})
	require.Equal(t, rootsOf(devices, split.AwaitRunning().Devices[gpu]), rootsOf(devices, n.Kubelet.Containers(split.UID)["network"].Devices[vf]))
	removePods(withInit, split)

	t.Log("The topology manager leaves the plugin no say in four GPUs of one NUMA node.")
	n.Kubelet.AlignByNUMA()
	aligned(pair(3, askFirst(vf)), 3)
	aligned(pair(4, askFirst(gpu)), 4)

	t.Log("Pods without GPUs use up the NIC of the last GPU.")
	for range 2 {
		n.Pod(clustertest.Limits{vf: 1}).AwaitRunning()
	}
	unlucky := pair(1)
	notes := awaitToldMisaligned(t, s, unlucky)
	require.Len(t, notes, 1)
	require.Contains(t, notes[unlucky.Name], "The container app is not aligned")
	removePods(unlucky)
	last := n.Pod(clustertest.Limits{gpu: 1})
	last.AwaitRunning()
	clustertest.AwaitEqual(s, 0, func() (int, error) { return len(n.DeviceNode().Status.Misaligned), nil })

	t.Log("A report about a pod that is not on the node leads to no Event.")
	n.Agent.Hold()
	elsewhere := n.Pod(nil, func(pod *corev1.Pod) { pod.Spec.NodeSelector[corev1.LabelHostname] = "elsewhere" })
	node := n.DeviceNode()
	was := node.DeepCopy()
	for _, pod := range []*clustertest.Pod{elsewhere, last} {
		node.Status.Misaligned = append(node.Status.Misaligned, v1alpha1.MisalignedPod{Namespace: "default", Pod: pod.Name, PodUID: pod.UID, Message: "A test."})
	}
	s.Check(lab.Client.Status().Patch(t.Context(), node, client.MergeFrom(was)))
	require.NotContains(t, awaitToldMisaligned(t, s, last), elsewhere.Name)
	elsewhere.Delete()
	n.Agent.Release()
}

func TestAMDGPUsFollowThePoolsOfSingleRails(t *testing.T) {
	s := parallel(t)
	n, gpu := s.Node(simhost.WithRails(simhost.AMDServer(simhost.MI300X(3)...), simhost.ACSOff)), own(s, "gpu")
	rail0, rail1, rail2 := own(s, "rail0"), own(s, "rail1"), own(s, "rail2")
	pools := []string{"{resourceName: " + gpu + ", match: {kind: GPU, vendors: [amd]}}"}
	for i, name := range []string{rail0, rail1, rail2} {
		pools = append(pools, fmt.Sprintf("{resourceName: %s, match: {kind: NIC, addresses: [%q]}, sriov: {numVFs: 2}, rdma: true}", name, function(0x86+0x10*i, 0)))
	}
	s.Policy("rails", "pools: ["+strings.Join(pools, ", ")+"]").AwaitReady()
	devices := n.DeviceNode().Status.Devices

	whole := n.Pod(clustertest.Limits{gpu: 3, rail0: 1, rail1: 1, rail2: 1})
	whole.AwaitRunning()
	removePods(whole)
	following := n.Pod(clustertest.Limits{gpu: 2, rail1: 1, rail2: 1}, askFirst(rail2, rail1))
	require.Equal(t, []string{"pci0000:92", "pci0000:a2"}, rootsOf(devices, following.AwaitRunning().Devices[gpu]))
	removePods(following)

	// Nothing tells the plugin of a rail that the kubelet has yet to ask for.
	blind := n.Pod(clustertest.Limits{gpu: 1, rail2: 1}, askFirst(gpu))
	notes := awaitToldMisaligned(t, s, blind)
	require.Len(t, notes, 1)
	require.Contains(t, notes[blind.Name], "0000:a6:00.0 (rail 0000:a3:00.0)")
}
