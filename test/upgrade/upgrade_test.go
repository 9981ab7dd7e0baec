package upgrade_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/kubelet"
	"riser.io/riser/internal/lab/simhost"
)

func TestAnUpgradeInTheMiddleOfARolloutDisturbsNothing(t *testing.T) {
	s := newScenario(t)
	nodes := restore(t, s, "testdata/c770d5b")
	begun, asked := nodes[draining].DeviceNode().Status.Change.Hash, nodes[waiting].DeviceNode().Status.Change.Hash
	pods, drivers := runningPods(t), driverObjects(t, nodes)
	require.Len(t, pods, 6)
	changes := watchChanges(t)
	free, held := map[*clustertest.Node][]string{}, map[*clustertest.Node][]string{}
	for _, n := range nodes {
		free[n], held[n] = vfsWithoutNodeGUID(n)
	}
	require.NotEmpty(t, free[nodes[waiting]])

	t.Log("the new operator comes first, and sees what the old agents reported")
	lab.Operators[0].Release()
	for _, n := range nodes {
		n.AwaitNotReady(v1alpha1.ReasonAgentPending)
	}
	for _, n := range nodes {
		n.Agent.Release()
	}
	nodes[draining].AwaitNotReady(v1alpha1.ReasonDrainBlocked, "guarded-0", budgetName)
	nodes[waiting].AwaitNotReady(v1alpha1.ReasonWaitingForSlot)
	nodes[nvidia].AwaitReady()
	nodes[amd].AwaitReady()
	nodes[waiting].AwaitAllocatable("example.com/rdma", 2)
	nodes[waiting].AwaitAllocatable("example.com/dpdk", 1)
	nodes[nvidia].AwaitAllocatable("nvidia.com/gpu", 2)
	nodes[amd].AwaitAllocatable("amd.com/gpu", 1)
	nodes[draining].AwaitPublished("example.com/claimed", 2)

	for _, n := range nodes {
		clustertest.AwaitEqual(s, 0, func() (int, error) {
			left, _ := vfsWithoutNodeGUID(n)
			return len(left), nil
		})
	}
	nodes[waiting].AwaitNotReady(v1alpha1.ReasonWaitingForSlot)

	require.ElementsMatch(t, []string{
		nodes[draining].Name + " has a slot for [" + begun + "] and asks for [" + begun + "]",
		nodes[waiting].Name + " has a slot for [] and asks for [" + asked + "]",
		nodes[nvidia].Name + " has a slot for [] and asks for []",
		nodes[amd].Name + " has a slot for [] and asks for []",
	}, changes())
	require.Equal(t, pods, runningPods(t))
	require.Equal(t, drivers, driverObjects(t, nodes))
	for _, n := range nodes {
		requireOnlyRebinds(t, n, free[n])
		_, stillHeld := vfsWithoutNodeGUID(n)
		require.Equal(t, held[n], stillHeld)
	}

	t.Log("the rollout goes on, and takes only the holders of the port that changes")
	s.Check(lab.Client.Delete(t.Context(), &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: budgetName}}))
	for _, n := range nodes[:nvidia] {
		n.AwaitAllocatable("example.com/dpdk", 2)
		n.AwaitReady()
	}
	clustertest.AwaitEqual(s, len(pods), func() (int, error) { return len(runningPods(t)), nil })
	for name, uid := range runningPods(t) {
		require.Equal(t, name == "guarded-0" || name == "dpdk-0", uid != pods[name], "whether %s was replaced", name)
	}
	for _, n := range nodes {
		for _, write := range n.Host.Writes() {
			require.Empty(t, write.Disturbed, write)
		}
	}

	t.Log("the old claims can be released, and the old journals give the hosts back")
	s.Check(lab.Client.DeleteAllOf(t.Context(), &appsv1.StatefulSet{}, client.InNamespace(metav1.NamespaceDefault)))
	for _, name := range []string{"vfs", "dra"} {
		s.Check(lab.Client.Delete(t.Context(), &v1alpha1.DevicePolicy{ObjectMeta: metav1.ObjectMeta{Name: s.ID + "-" + name}}))
	}
	nodes[draining].AwaitAsFound()
	nodes[waiting].AwaitAsFound()
}

// vfsWithoutNodeGUID returns the VFs for containers that have no node GUID, or no driver as they get one.
// It leaves out those that the node's change is about to make anew.
func vfsWithoutNodeGUID(n *clustertest.Node) (free, held []string) {
	ports := simhost.ConnectX5()[1:]
	if n.DeviceNode().Status.Change != nil {
		ports = ports[1:]
	}
	for _, port := range ports {
		card, _ := n.Host.Device(port.Address)
		for _, vf := range card.VFs {
			switch state, _ := n.Host.Device(vf); {
			case state.Override != "", strings.Trim(state.NodeGUID, "0:") != "":
			case slices.ContainsFunc(n.Kubelet.Holdings(), func(h kubelet.Holding) bool { return h.ID == vf }):
				held = append(held, vf)
			default:
				free = append(free, vf)
			}
		}
	}
	return free, held
}

// requireOnlyRebinds checks that nothing was written to a node but one rebind of each of some VFs, and their MTUs.
func requireOnlyRebinds(t *testing.T, n *clustertest.Node, vfs []string) {
	var unbound []string
	for _, write := range n.Host.Writes() {
		require.Contains(t, []simhost.Op{simhost.OpOverride, simhost.OpUnbind, simhost.OpProbe, simhost.OpMTU}, write.Op, write)
		require.Contains(t, vfs, write.Device, write)
		if write.Op == simhost.OpUnbind {
			unbound = append(unbound, write.Device)
		}
	}
	require.ElementsMatch(t, vfs, unbound)
}

// runningPods returns the workloads and drivers that run, and that nobody has deleted or evicted.
func runningPods(t *testing.T) map[string]types.UID {
	var list corev1.PodList
	require.NoError(t, lab.Client.List(t.Context(), &list))
	pods := map[string]types.UID{}
	for _, pod := range slices.DeleteFunc(list.Items, ofChart) {
		isWorker := strings.HasPrefix(pod.Name, "kmm-worker-")
		if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil && !isWorker {
			pods[pod.Name] = pod.UID
		}
	}
	return pods
}

// driverObjects describes what keeps the drivers loaded: the DaemonSet, the Module, and the labels that they select by.
func driverObjects(t *testing.T, nodes []*clustertest.Node) (described []string) {
	var daemons appsv1.DaemonSetList
	require.NoError(t, lab.Client.List(t.Context(), &daemons, client.InNamespace(cluster.Namespace), client.HasLabels{"riser.io/driver"}))
	modules, err := lab.Modules(t.Context())
	require.NoError(t, err)
	require.Len(t, daemons.Items, 1)
	require.Len(t, modules, 1)
	loader := modules[0].Spec.ModuleLoader.Container
	described = append(described, string(daemons.Items[0].UID), fmt.Sprint(modules[0].UID, loader.Version, loader.KernelMappings[0].ContainerImage, loader.Modprobe))
	for _, n := range nodes {
		for key, value := range n.Object().Labels {
			if strings.HasPrefix(key, "drivers.riser.io/") || strings.HasPrefix(key, "kmm.") {
				described = append(described, n.Name+" "+key+"="+value)
			}
		}
	}
	slices.Sort(described)
	return described
}

// watchChanges returns a function that lists each slot and request that a DeviceNode has had since this call.
func watchChanges(t *testing.T) func() []string {
	watcher, err := lab.Client.Watch(t.Context(), &v1alpha1.DeviceNodeList{})
	require.NoError(t, err)
	seen := sets.New[string]()
	note := func(node *v1alpha1.DeviceNode) {
		var granted, asked []string
		if node.Spec.Slot != nil {
			granted = append(granted, node.Spec.Slot.Change)
		}
		for _, change := range node.Status.Changes() {
			asked = append(asked, change.Hash)
		}
		seen.Insert(fmt.Sprintf("%s has a slot for %v and asks for %v", node.Name, granted, asked))
	}
	var reading sync.WaitGroup
	reading.Go(func() {
		for event := range watcher.ResultChan() {
			if node, ok := event.Object.(*v1alpha1.DeviceNode); ok {
				note(node)
			}
		}
	})
	return func() []string {
		watcher.Stop()
		reading.Wait()
		// The watch may have been behind.
		var list v1alpha1.DeviceNodeList
		require.NoError(t, lab.Client.List(t.Context(), &list))
		for _, node := range list.Items {
			note(&node)
		}
		return seen.UnsortedList()
	}
}
