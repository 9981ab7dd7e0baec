package cluster_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/simhost"
)

func TestMPSClientsOutlastTheAgentAndAnotherGPUsRepairAndNeverRunUnlimited(t *testing.T) {
	const shared, other = "nvidia.com/gpu.shared", "example.com/other"
	first, second := simhost.H100Address(0), simhost.H100Address(1)
	pools := func(sharing string) string {
		return fmt.Sprintf(`rollout: {drain: Wait}
pools:
- {resourceName: %s, match: {kind: GPU, addresses: [%q]}, sharing: {%s}}
- {resourceName: %s, match: {kind: GPU, addresses: [%q]}, sharing: {strategy: MPS, replicas: 2}}`, shared, first, sharing, other, second)
	}
	s := parallel(t)
	n := s.Node(simhost.H100(2))
	policy := s.Policy("mps", pools("strategy: MPS, replicas: 4"))
	policy.AwaitReady()
	require.Subset(t, n.Object().Labels, map[string]string{"nvidia.com/mps.capable": "true", "nvidia.com/gpu.sharing-strategy": "mps"})

	job := n.Pod(clustertest.Limits{shared: 1})
	job.AwaitRunning()
	client := n.Host.MPSClients()[0]
	require.Equal(t, simhost.CUDALimits{MemoryMiB: 20389, ThreadPercent: 25}, client.CUDALimits)
	daemon, _ := n.Host.MPSDaemon(first)

	greedy := n.Pod(clustertest.Limits{shared: 2})
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		pod, err := greedy.Get()
		return strings.Contains(pod.Status.Message, "a container can have only 1 of "+shared), err
	})

	// The other GPU has an idle server when it fails.
	earlier := n.Pod(clustertest.Limits{other: 1})
	earlier.AwaitRunning()
	earlier.Finish()
	restartAgent(s, n, shared)
	s.Check(n.Host.Break(second, simhost.Fault{Kind: simhost.FaultECC, Until: simhost.UntilReset}))
	awaitRepaired(s, n, second)
	n.AwaitAllocatable(other, 2)
	adopted, _ := n.Host.MPSDaemon(first)
	require.Equal(t, daemon, adopted)
	require.Equal(t, []simhost.MPSClient{client}, n.Host.MPSClients())

	_, err := n.Host.KillMPS(first, false)
	s.Check(err)
	n.AwaitAllocatable(shared, 0)
	require.Len(t, n.Host.MPSClients(), 1, "a server that has outlived its daemon keeps its client")
	job.Finish()
	n.AwaitAllocatable(shared, 4)

	// The kubelet gives a pod its old answer after a reboot.
	job = n.Pod(clustertest.Limits{shared: 1})
	job.AwaitRunning()
	n.Kubelet.AwaitDevicesAfterReboot()
	s.Check(n.Reboot())
	clustertest.AwaitEqual(s, 1, func() (int, error) { return len(n.Host.MPSClients()), nil })
	require.Equal(t, client.CUDALimits, n.Host.MPSClients()[0].CUDALimits)

	policy.Update(pools("strategy: TimeSlicing, replicas: 4"))
	n.AwaitNotReady(v1alpha1.ReasonDraining, job.Name)
	require.Len(t, n.Host.MPSClients(), 1)
	job.Finish()
	policy.AwaitReady()
	require.Equal(t, fakenvml.ModeDefault, n.Host.NVIDIA().ComputeMode(first))
	require.Empty(t, n.Pod(clustertest.Limits{shared: 1}).AwaitRunning().Mounts)
}

const sharedByTwo = "pools: [{resourceName: " + repairedGPUs + ", match: {kind: GPU}, sharing: {strategy: MPS, replicas: 2}}]"

func TestTheNextMPSPodFindsNothingOfTheLastOnes(t *testing.T) {
	s := parallel(t)
	n := s.Node(simhost.H100(1))
	s.Policy("mps", sharedByTwo).AwaitReady()
	file := host.SandboxShm("mps-"+strings.ReplaceAll(simhost.H100Address(0), ":", "-")) + "/weights"

	first := n.Pod(clustertest.Limits{repairedGPUs: 1})
	first.AwaitRunning()
	s.Check(n.Host.Files().WriteFile(file, []byte("secret"), 0o600))
	second := n.Pod(clustertest.Limits{repairedGPUs: 1})
	second.AwaitRunning()
	require.True(t, n.Host.Files().Exists(file), "a running pod keeps its files")

	first.Finish()
	second.Finish()
	n.Pod(clustertest.Limits{repairedGPUs: 1}).AwaitRunning()
	require.False(t, n.Host.Files().Exists(file))
}

func TestARepairedMPSGPUIsTestedAsAPlainOneAndSharedAgain(t *testing.T) {
	s := parallel(t)
	faulty := simhost.H100Address(0)
	n := s.Node(simhost.H100(1))
	p := s.Policy("mps", sharedByTwo)
	p.AwaitReady()
	p.Update("health: {test: {image: registry.example/diag:1, command: [run]}}\n" + sharedByTwo)
	p.AwaitReady()
	earlier := n.Pod(clustertest.Limits{repairedGPUs: 1})
	earlier.AwaitRunning()
	earlier.Finish()

	s.Check(n.Host.Break(faulty, simhost.Fault{Kind: simhost.FaultRemapPending}))
	test := awaitTestPod(s, n, faulty)
	require.Equal(t, fakenvml.ModeDefault, n.Host.NVIDIA().ComputeMode(faulty))

	// The test has the GPU open, and may start a process at any time.
	var modeSet atomic.Bool
	n.Host.Intercept(func(w simhost.Write, apply func() error) error {
		modeSet.CompareAndSwap(false, w.Op == simhost.OpComputeMode)
		return apply()
	})
	killed, err := n.Host.KillMPS(faulty, true)
	s.Check(err)
	require.True(t, killed)
	clustertest.AwaitEqual(s, 50, func() (int, error) {
		_, limits := n.Host.MPSDaemon(faulty)
		return limits.ThreadPercent, nil
	})
	require.False(t, modeSet.Load())

	s.Check(n.Kubelet.Finish(test))
	awaitRepaired(s, n, faulty)
	n.AwaitAllocatable(repairedGPUs, 2)
	clustertest.AwaitEqual(s, fakenvml.ModeExclusive, func() (fakenvml.ComputeMode, error) { return n.Host.NVIDIA().ComputeMode(faulty), nil })
	n.Pod(clustertest.Limits{repairedGPUs: 1}).AwaitRunning()
	require.Equal(t, simhost.CUDALimits{MemoryMiB: 40779, ThreadPercent: 50}, n.Host.MPSClients()[0].CUDALimits)
}
