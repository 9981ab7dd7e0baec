package vm_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/simhost"
)

func TestSlicesMPSAndAVMsGPUAreServedWhileAFourthGPUIsRepaired(t *testing.T) {
	s := begin(t)
	n := s.Node(simhost.H100(4))
	const sliced, shared, passed = "example.com/gpu", "example.com/gpu.shared", "example.com/h100"
	const devicesOfAnH100 = 26 // Its placements, and the whole card.
	s.Policy("all", fmt.Sprintf(`pools:
- {resourceName: %s, match: {kind: GPU, indexes: [0, 3]}, mig: {profile: "*", onDemand: true}, api: DRA}
- {resourceName: %s, match: {kind: GPU, indexes: [1]}, sharing: {strategy: MPS, replicas: 2}}
- {resourceName: %s, match: {kind: GPU, indexes: [2]}, mode: VirtualMachine}`, sliced, shared, passed)).AwaitReady()
	n.AwaitPublished(sliced, 2*devicesOfAnH100)
	onFirst := func(profile string) *clustertest.Pod {
		return n.Pod(nil, s.Claim(sliced, 1, fmt.Sprintf(
			`selectors: [{cel: {expression: 'device.attributes[%q].profile == %q && device.attributes["resource.kubernetes.io"].pciBusID == %q'}}]`,
			v1alpha1.DRADriver, profile, simhost.H100Address(0))))
	}
	pods := []*clustertest.Pod{onFirst("3g.40gb"), n.Pod(clustertest.Limits{shared: 1})}
	for _, pod := range pods {
		pod.AwaitRunning()
	}

	pool := newPool(s, "firmware: UEFI, hostDevices: [{deviceName: "+passed+"}]")
	s.AwaitReady(pool)
	vm := &vmsOf(t, pool)[0]
	started, err := instanceOf(t, vm)
	require.NoError(t, err)

	// The check waits, so that the next pods start in the midst of the repair.
	proceed := make(chan struct{})
	var checking atomic.Bool
	letCheckRun := sync.OnceFunc(func() { close(proceed) })
	defer letCheckRun()
	n.Host.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpNVIDIACheck {
			checking.Store(true)
			<-proceed
		}
		return apply()
	})
	s.Check(n.Host.Break(simhost.H100Address(3), simhost.Fault{Kind: simhost.FaultXID, XID: 119, Until: simhost.UntilReset}))
	clustertest.AwaitEqual(s, true, func() (bool, error) { return checking.Load(), nil })
	n.AwaitPublished(sliced, devicesOfAnH100)
	pods = append(pods, onFirst("2g.20gb"), n.Pod(clustertest.Limits{shared: 1}))
	for _, pod := range pods {
		pod.AwaitRunning()
	}
	letCheckRun()
	n.AwaitPublished(sliced, 2*devicesOfAnH100)

	_, instances := n.Host.NVIDIA().MIG(simhost.H100Address(0))
	require.Equal(t, []fakenvml.Instance{{Profile: "2g.20gb", Start: 2}, {Profile: "3g.40gb", Start: 4}}, instances)
	require.Len(t, n.Host.MPSClients(), 2)
	require.Equal(t, simhost.H100Address(2), received(t, n, vm).Env["PCI_RESOURCE_EXAMPLE_COM_H100"])
	running, err := instanceOf(t, vm)
	require.NoError(t, err)
	require.Equal(t, started.UID, running.UID)
	for _, pod := range pods {
		s.Check(pod.CheckRunning())
	}
	for _, w := range n.Host.Writes() {
		require.Empty(t, w.Disturbed, w)
	}
}
