package cluster_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

func TestAPodsStatusFollowsTheHealthOfItsClaimedDevice(t *testing.T) {
	s := parallel(t)
	n, resource := s.Node(connectX5()), own(s, "vf")
	s.Policy("vfs", vfPolicy(resource, port0, 2, "mode: VFIO, api: DRA")).AwaitReady()
	pod := n.Pod(nil, s.Claim(resource, 1))
	pod.AwaitRunning()
	shows := func(want corev1.ResourceHealthStatus) {
		t.Helper()
		clustertest.AwaitEqual(s, want, func() (health corev1.ResourceHealthStatus, err error) {
			now, err := pod.Get()
			for _, container := range now.Status.ContainerStatuses {
				for _, claim := range container.AllocatedResourcesStatus {
					health += claim.Resources[0].Health
				}
			}
			return health, err
		})
	}
	shows(corev1.ResourceHealthStatusHealthy)
	port := n.Device(port0).Interface
	s.Check(n.Host.SetCarrier(port, false))
	shows(corev1.ResourceHealthStatusUnhealthy)
	s.Check(n.Host.SetCarrier(port, true))
	shows(corev1.ResourceHealthStatusHealthy)

	s.Check(n.Host.Break(port0, simhost.Fault{Kind: simhost.FaultLinkFlap, Until: simhost.UntilNever}))
	shows(corev1.ResourceHealthStatusUnhealthy)
	n.AwaitPublished(resource, 0)

	t.Log("a restart of the agent heals no link")
	n.Agent.Hold()
	shows(corev1.ResourceHealthStatusUnknown)
	n.Agent.Release()
	shows(corev1.ResourceHealthStatusUnhealthy)
	s.Check(pod.CheckRunning())
}

func TestACardWithANarrowLinkIsAllocatedLastThroughEitherAPI(t *testing.T) {
	s := parallel(t)
	n := s.Node(simhost.H100(2), func(h *simhost.Host) error {
		narrow := simhost.Fault{Kind: simhost.FaultPCIeWidth}
		return errors.Join(h.Break(simhost.H100Address(0), narrow), h.Break(simhost.H100NICAddress(0), narrow))
	})
	gpu, vf := own(s, "gpu"), own(s, "vf")
	s.Policy("pools", fmt.Sprintf(`pools:
- {resourceName: %s, match: {kind: GPU}}
- {resourceName: %s, match: {kind: NIC, vendors: [mellanox]}, sriov: {numVFs: 1}, api: DRA}`, gpu, vf)).AwaitReady()
	for _, index := range []int{1, 0} {
		got := n.Pod(clustertest.Limits{gpu: 1}, s.Claim(vf, 1)).AwaitRunning().Devices
		require.Equal(t, []string{simhost.H100UUID(index)}, got[gpu])
		require.Equal(t, n.Device(simhost.H100NICAddress(index)).VFs, got[vf])
	}
}
