package cluster_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
)

const paused = "rollout: {maxUnavailable: 0}"

func TestAPausedPolicyLosesNothingToASlip(t *testing.T) {
	s := parallel(t)
	n := s.Node(connectX5())
	policy, neighbour := s.Policy("vf", vfs(2, paused)), s.Policy("neighbour", vfPolicy("example.com/other", port1, 1, ""))
	policy.AwaitReady()
	neighbour.AwaitReady()
	holder := holderOn(n)

	for _, slip := range []struct {
		spec   string
		reason v1alpha1.Reason
	}{
		{vfs(2, paused+"\nnodeSelector: {matchLabels: {pool: mistyped}}"), v1alpha1.ReasonEditHeld},
		{vfPolicy("example.com/mistyped", port0, 2, "mode: VFIO") + "\n" + paused, v1alpha1.ReasonRolloutPaused},
		{vfPolicy(vfResource, "0000:04:00.7", 2, "mode: VFIO") + "\n" + paused, v1alpha1.ReasonEditHeld},
		{vfs(3, paused), v1alpha1.ReasonRolloutPaused},
	} {
		policy.Update(slip.spec)
		policy.AwaitNotReady(slip.reason)
		n.AwaitAllocatable(vfResource, 2)
		neighbour.AwaitReady()
	}

	neighbour.Update(vfPolicy("example.com/other", port1, 2, ""))
	neighbour.AwaitReady()
	n.AwaitAllocatable("example.com/other", 2)

	policy.Delete()
	policy.AwaitNotReady(v1alpha1.ReasonRolloutPaused, "under another name", "Retain")
	n.AwaitAllocatable(vfResource, 2)

	writes := len(writesTo(n, port0))
	s.Policy("renamed", vfs(2, paused)).AwaitReady()
	policy.AwaitGone()
	require.Len(t, writesTo(n, port0), writes)
	require.NoError(t, holder.CheckRunning())
}

func TestADeletionGoesNodeByNodeAndEvictsNobody(t *testing.T) {
	s := parallel(t)
	first, second := s.Node(connectX5()), s.Node(connectX5())
	policy := s.Policy("vf", vfs(2, ""))
	policy.AwaitReady()
	holders := []*clustertest.Pod{holderOn(first), holderOn(second)}

	policy.Delete()
	first.AwaitNotReady(v1alpha1.ReasonRestoring, holders[0].Name)
	second.AwaitNotReady(v1alpha1.ReasonWaitingForSlot)
	second.AwaitAllocatable(vfResource, 2)

	for _, holder := range holders {
		require.NoError(t, holder.CheckRunning())
		holder.Finish()
	}
	policy.AwaitGone()
	first.AwaitAsFound()
	second.AwaitAsFound()
}

func TestAClashOverADeviceClassIsFoundBeforeAnythingIsWithdrawn(t *testing.T) {
	s := parallel(t)
	n, resource := s.Node(connectX5()), fmt.Sprintf("%s.example.com/vf", s.ID)
	policy := s.Policy("vf", vfPolicy(resource, port0, 2, ""))
	policy.AwaitReady()
	class := &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.DeviceClassName(resource)}}
	s.Check(lab.Client.Create(t.Context(), class))

	policy.Update(vfPolicy(resource, port0, 2, "api: DRA"))
	policy.AwaitNotReady(v1alpha1.ReasonDeviceClassConflict, class.Name)
	require.Equal(t, v1alpha1.APIDevicePlugin, n.DeviceNode().Spec.Policies[0].Pools[0].API)
	n.AwaitAllocatable(resource, 2)

	s.Check(lab.Client.Delete(t.Context(), class))
	policy.AwaitReady()
	require.Equal(t, v1alpha1.APIDRA, n.DeviceNode().Status.Pools[0].API)
}
