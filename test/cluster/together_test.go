package cluster_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

func TestSlicesMPSAndAVMsGPUAreServedWhileAFourthGPUIsRepaired(t *testing.T) {
	s := parallel(t)
	n := s.Node(simhost.H100(4))
	sliced, shared, passed, faulty := own(s, "gpu"), own(s, "gpu.shared"), own(s, "h100"), simhost.H100Address(3)
	s.Policy("all", fmt.Sprintf(`pools:
- {resourceName: %s, match: {kind: GPU, indexes: [0, 3]}, mig: {profile: "*", onDemand: true}, api: DRA}
- {resourceName: %s, match: {kind: GPU, indexes: [1]}, sharing: {strategy: MPS, replicas: 2}}
- {resourceName: %s, match: {kind: GPU, indexes: [2]}, mode: VFIO}`, sliced, shared, passed)).AwaitReady()
	n.AwaitPublished(sliced, 2*devicesOfAnH100)
	onFirst := func(profile string) *clustertest.Pod {
		return n.Pod(nil, s.Claim(sliced, 1, fmt.Sprintf(
			`selectors: [{cel: {expression: 'device.attributes[%q].profile == %q && device.attributes["resource.kubernetes.io"].pciBusID == %q'}}]`,
			v1alpha1.DRADriver, profile, simhost.H100Address(0))))
	}
	pods := []*clustertest.Pod{onFirst("3g.40gb"), n.Pod(clustertest.Limits{shared: 1}), n.Pod(clustertest.Limits{passed: 1})}
	for _, pod := range pods {
		pod.AwaitRunning()
	}

	// The check waits, so that the next pods start in the midst of the repair.
	proceed := make(chan struct{})
	letCheckRun := sync.OnceFunc(func() { close(proceed) })
	defer letCheckRun()
	n.Host.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpNVIDIACheck {
			<-proceed
		}
		return apply()
	})
	s.Check(n.Host.Break(faulty, simhost.Fault{Kind: simhost.FaultXID, XID: 119, Until: simhost.UntilReset}))
	awaitRepair(s, n, faulty, v1alpha1.RepairChecking)
	n.AwaitPublished(sliced, devicesOfAnH100)
	pods = append(pods, onFirst("2g.20gb"), n.Pod(clustertest.Limits{shared: 1}))
	for _, pod := range pods {
		pod.AwaitRunning()
	}
	letCheckRun()
	require.Equal(t, v1alpha1.RecoveryReset, awaitRepaired(s, n, faulty, 1).Remedy)
	n.AwaitPublished(sliced, 2*devicesOfAnH100)

	awaitSlices(s, n, 0, "2g.20gb@2", "3g.40gb@4")
	require.Len(t, n.Host.MPSClients(), 2)
	require.Equal(t, vfioNodes(n, simhost.H100Address(2)), pods[2].Received().DeviceNodes)
	for _, pod := range pods {
		s.Check(pod.CheckRunning())
	}
	for _, w := range n.Host.Writes() {
		require.Empty(t, w.Disturbed, w)
	}
}
