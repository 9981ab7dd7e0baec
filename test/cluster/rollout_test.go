package cluster_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

const vfResource = "example.com/vf"

// vfs returns the spec of a policy with count VFIO VFs on the first port, and further fields of the spec.
func vfs(count int, fields string) string {
	return vfPolicy(vfResource, port0, count, "mode: VFIO") + "\n" + fields
}

func holderOn(n *clustertest.Node, edits ...func(*corev1.Pod)) *clustertest.Pod {
	pod := n.Pod(clustertest.Limits{vfResource: 1}, edits...)
	pod.AwaitRunning()
	return pod
}

func tainted(n *clustertest.Node, key string) bool {
	return slices.ContainsFunc(n.Object().Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

// awaitChanging waits for the taint to come or go. It is written apart from the slot, so a status can be ahead of it.
func awaitChanging(s *clustertest.Scenario, n *clustertest.Node, want bool) {
	clustertest.AwaitEqual(s, want, func() (bool, error) { return tainted(n, v1alpha1.TaintChanging), nil })
}

func patch(t *testing.T, object client.Object, format string, args ...any) {
	t.Helper()
	require.NoError(t, lab.Client.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))))
}

func TestAChangeEvictsOnlyTheHoldersOfWhatItAffects(t *testing.T) {
	s := parallel(t)
	n := s.Node(connectX5())
	policy, other := s.Policy("vf", vfs(3, "")), s.Policy("other", vfPolicy("example.com/other", port1, 1, ""))
	policy.AwaitReady()
	other.AwaitReady()
	holders := []*clustertest.Pod{holderOn(n), holderOn(n, func(pod *corev1.Pod) {
		pod.Spec.InitContainers, pod.Spec.Containers = pod.Spec.Containers, []corev1.Container{clustertest.Limits{}.Container("main")}
	})}
	bystanders := []*clustertest.Pod{n.Pod(nil), n.Pod(clustertest.Limits{"example.com/other": 1})}
	for _, pod := range bystanders {
		pod.AwaitRunning()
	}

	policy.Update(vfs(6, ""))
	policy.AwaitReady()
	n.AwaitAllocatable(vfResource, 6)
	awaitChanging(s, n, false)
	for _, pod := range holders {
		pod.AwaitGone()
	}
	for _, pod := range bystanders {
		require.NoError(t, pod.CheckRunning())
	}
	for _, write := range n.Host.Writes() {
		require.Empty(t, write.Disturbed, write)
	}
}

func TestABlockedDrainTouchesNothingAndARevertLiftsOnlyRisersTaint(t *testing.T) {
	s := parallel(t)
	n := s.Node(connectX5())
	policy := s.Policy("vf", vfs(4, ""))
	policy.AwaitReady()
	holder, bystander := holderOn(n, func(pod *corev1.Pod) { pod.Labels["guarded"] = s.ID }), n.Pod(nil)
	bystander.AwaitRunning()
	s.Check(lab.Client.Create(t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: s.ID + "-budget"},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"guarded": s.ID}},
		},
	}))
	patch(t, n.Object(), `{"spec": {"unschedulable": true}}`)
	writes := len(n.Host.Writes())

	policy.Update(vfs(8, ""))
	n.AwaitNotReady(v1alpha1.ReasonDrainBlocked, holder.Name, s.ID+"-budget")
	awaitChanging(s, n, true)
	n.AwaitAllocatable(vfResource, 0)

	policy.Update(vfs(4, ""))
	policy.AwaitReady()
	awaitChanging(s, n, false)
	require.True(t, n.Object().Spec.Unschedulable, "the admin's cordon was lifted")
	require.Empty(t, n.Host.Writes()[writes:])
	s.Check(holder.CheckRunning(), bystander.CheckRunning())
}

func TestAHostProcessBlocksTheDrainByName(t *testing.T) {
	s := parallel(t)
	n := s.Node(connectX5())
	policy := s.Policy("vf", vfs(2, ""))
	policy.AwaitReady()
	process, err := n.Host.Hold("testpmd", n.Device(port0).VFs[1])
	require.NoError(t, err)

	policy.Update(vfs(4, ""))
	n.AwaitNotReady(v1alpha1.ReasonDrainBlocked, fmt.Sprintf("process %d (testpmd)", process.PID))
	require.Len(t, n.Device(port0).VFs, 2)
	s.Check(process.Exit())
	policy.AwaitReady()
}

func TestWaitLetsAHolderFinishAndManualAlsoNeedsApproval(t *testing.T) {
	s := parallel(t)
	n := s.Node(connectX5())
	policy := s.Policy("vf", vfs(2, ""))
	policy.AwaitReady()
	holder := holderOn(n)

	policy.Update(vfs(3, "rollout: {drain: Wait}"))
	n.AwaitNotReady(v1alpha1.ReasonDraining, holder.Name)
	require.NoError(t, holder.CheckRunning())
	holder.Finish()
	policy.AwaitReady()

	policy.Update(vfs(4, "rollout: {drain: Manual}"))
	n.AwaitNotReady(v1alpha1.ReasonApprovalRequired, "riser approve "+n.Name)
	require.Len(t, n.Device(port0).VFs, 3)
	patch(t, n.DeviceNode(), `{"metadata": {"annotations": {%q: %q}}}`, v1alpha1.AnnotationApprove, n.DeviceNode().Status.Change.Hash)
	policy.AwaitReady()
	n.AwaitAllocatable(vfResource, 4)
}

func TestABadChangeStopsAtTheIdleNodeAndARevertHealsIt(t *testing.T) {
	s := parallel(t)
	busy, idle := s.Node(connectX5()), s.Node(connectX5())
	for _, n := range []*clustertest.Node{busy, idle} {
		n.Host.Intercept(func(w simhost.Write, apply func() error) error {
			if w.Op == simhost.OpNumVFs && w.Value == "8" {
				return syscall.ENOMEM
			}
			return apply()
		})
	}
	policy := s.Policy("vf", vfs(2, ""))
	policy.AwaitReady()
	holder := holderOn(busy)

	policy.Update(vfs(8, "rollout: {maxUnavailable: 0}"))
	for _, n := range []*clustertest.Node{busy, idle} {
		n.AwaitNotReady(v1alpha1.ReasonWaitingForSlot, "paused")
		n.AwaitAllocatable(vfResource, 2)
	}

	policy.Update(vfs(8, ""))
	policy.AwaitNotReady(v1alpha1.ReasonRolloutFailed, idle.Name, port0, "cannot allocate memory")
	busy.AwaitNotReady(v1alpha1.ReasonWaitingForSlot)
	awaitChanging(s, idle, true)

	policy.Update(vfs(2, "rollout: {maxUnavailable: 0}"))
	policy.AwaitReady()
	awaitChanging(s, idle, false)
	idle.AwaitAllocatable(vfResource, 2)
	require.NoError(t, holder.CheckRunning())
}

func TestTheStartupTaintStaysUntilTheDevicesAreReady(t *testing.T) {
	s := parallel(t)
	s.Policy("vf", vfs(2, ""))
	var broken atomic.Bool
	broken.Store(true)
	n := s.StartNode(cluster.NodeOptions{
		Hardware: connectX5(),
		Taints: []corev1.Taint{
			{Key: v1alpha1.TaintNotReady, Effect: corev1.TaintEffectNoSchedule},
			{Key: v1alpha1.TaintNotReadyForAutoscaler, Effect: corev1.TaintEffectNoSchedule},
		},
		Prepare: func(n *cluster.Node) error {
			n.Host.Intercept(func(w simhost.Write, apply func() error) error {
				if w.Op == simhost.OpNumVFs && broken.Load() {
					return syscall.EIO
				}
				return apply()
			})
			return nil
		},
	})
	n.AwaitNotReady(v1alpha1.ReasonVFCreationFailed)
	require.True(t, tainted(n, v1alpha1.TaintNotReady))
	require.True(t, tainted(n, v1alpha1.TaintNotReadyForAutoscaler))

	broken.Store(false)
	holderOn(n)
	require.False(t, tainted(n, v1alpha1.TaintNotReady))
	require.False(t, tainted(n, v1alpha1.TaintNotReadyForAutoscaler))
}
