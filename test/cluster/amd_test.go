package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

const instinctResource = "amd.com/gpu"

// instinctPolicy returns the spec of a policy with one pool of AMD's GPUs, and further fields of that pool.
func instinctPolicy(fields string) string {
	return "pools: [{resourceName: " + instinctResource + ", match: {kind: GPU, vendors: [amd]}, " + fields + "}]"
}

// awaitInstinctLabels waits until the Node has these labels, or with nil until it has none of AMD's.
func awaitInstinctLabels(s *clustertest.Scenario, n *clustertest.Node, want map[string]string) {
	s.Await(func() error {
		labels := n.Object().Labels
		for key := range labels {
			if want == nil && strings.Contains(key, "amd.com/") {
				return fmt.Errorf("%s has the label %s", n.Name, key)
			}
		}
		for key, value := range want {
			if labels[key] != value {
				return fmt.Errorf("%s has %s=%q; want %q", n.Name, key, labels[key], value)
			}
		}
		return nil
	})
}

func TestAMDPartitionsAreAllCountedAndAMissingOneIsReported(t *testing.T) {
	s := parallel(t)
	hardware := simhost.AMDServer(simhost.MI300X(8)...)
	hardware.AMDDriver.DottedPartitions = true
	dotted := s.Node(hardware)
	hardware.AMDDriver = simhost.AMDDriver{FewMinors: true}
	short := s.Node(hardware)

	policy := s.Policy("gpus", instinctPolicy(""))
	dotted.AwaitAllocatable(instinctResource, 8)
	short.AwaitAllocatable(instinctResource, 8)

	policy.Update(instinctPolicy("partition: {compute: CPX}"))
	policy.AwaitReady()
	dotted.AwaitAllocatable(instinctResource, 64)
	short.AwaitAllocatable(instinctResource, 63)
	require.Empty(t, dotted.DeviceNode().Status.Drivers[0].Message)
	require.Contains(t, short.DeviceNode().Status.Drivers[0].Message, "only 7 of 8 partitions")

	all := dotted.Pod(clustertest.Limits{instinctResource: 64}).AwaitRunning()
	require.Subset(t, all.Devices[instinctResource], []string{simhost.AMDAddress(7), "amdgpu_xcp_55"})
	require.Len(t, slices.Compact(all.DeviceNodes), 1+2*64)
}

func TestNoAMDProductNameCostsANodeItsLabels(t *testing.T) {
	s := parallel(t)
	gpus := simhost.MI210(4)
	for i, name := range []string{"AMD Instinct MI250X / MI250", "AMD Instinct MI210 (MCM)", strings.Repeat("Instinct", 13)[:100], ""} {
		gpus[i].AMDGPU.Name = name
	}
	n := s.Node(simhost.AMDServer(gpus...))
	policy := s.Policy("gpus", instinctPolicy(""))
	awaitInstinctLabels(s, n, map[string]string{
		"amd.com/gpu.product-name.AMD_Instinct_MI250X___MI250":            "1",
		"amd.com/gpu.product-name.AMD_Instinct_MI210_MCM":                 "1",
		"amd.com/gpu.product-name." + strings.Repeat("Instinct", 13)[:46]: "1",

		"amd.com/gpu.device-id": "740f", "amd.com/gpu.family": "AI", "amd.com/gpu.vram": "64G", "amd.com/gpu.cu-count": "104",
		"amd.com/gpu.simd-count": "416", "amd.com/gpu.driver-version": "6.12.12", "beta.amd.com/gpu.device-id.740f": "4",
	})
	policy.AwaitReady()
	policy.Delete()
	awaitInstinctLabels(s, n, nil)
}

func TestPodsShareAnAMDGPUAndItsFault(t *testing.T) {
	s := parallel(t)
	n := s.Node(simhost.AMDServer(simhost.MI210(1)...))
	s.Policy("shared", instinctPolicy("sharing: {replicas: 4}"))
	n.AwaitAllocatable(instinctResource, 4)
	pods := []*clustertest.Pod{n.Pod(clustertest.Limits{instinctResource: 1}), n.Pod(clustertest.Limits{instinctResource: 2})}
	for _, pod := range pods {
		require.Equal(t, []string{"/dev/dri/card1", "/dev/dri/renderD129", "/dev/kfd"}, pod.AwaitRunning().DeviceNodes)
	}

	s.Check(n.Host.RaiseRASError(simhost.AMDAddress(0), "umc"))
	n.AwaitAllocatable(instinctResource, 0)
	_, unhealthy := n.Kubelet.Devices(instinctResource)
	require.Len(t, unhealthy, 4)

	for _, pod := range pods {
		pod.Finish()
	}
	n.AwaitAllocatable(instinctResource, 4)
}

func TestAMDGPUsComeAndGoUnderARunningAgent(t *testing.T) {
	s := parallel(t)
	hardware := simhost.Server()
	hardware.MissingModules = []string{"amdgpu"}
	n := s.Node(hardware)
	s.Policy("gpus", instinctPolicy("minPerNode: 0")).AwaitReady()
	require.Empty(t, n.DeviceNode().Status.Drivers)
	awaitInstinctLabels(s, n, nil)

	s.Check(n.Host.Plug(simhost.MI210(2)...), n.Host.LoadAMDGPU("6.12.12"))
	n.AwaitOffered(instinctResource, simhost.AMDAddress(0), simhost.AMDAddress(1))
	awaitInstinctLabels(s, n, map[string]string{"amd.com/gpu.product-name": "AMD_Instinct_MI210"})

	s.Check(n.Host.Unplug(simhost.AMDAddress(1)))
	n.AwaitOffered(instinctResource, simhost.AMDAddress(0))
	awaitFaults := func(want ...string) {
		s.Await(func() error {
			faults := n.DeviceNode().Status.Faults
			if !slices.EqualFunc(faults, want, func(f v1alpha1.DeviceFault, address string) bool { return f.Device == address }) {
				return fmt.Errorf("the faults are %v; want those of %v", faults, want)
			}
			return nil
		})
	}
	awaitFaults(simhost.AMDAddress(1))
	s.Check(n.Host.Plug(simhost.MI210(2)[1]))
	awaitFaults()
	n.AwaitAllocatable(instinctResource, 2)

	s.Check(n.Host.UnloadAMDGPU())
	n.AwaitAllocatable(instinctResource, 0)
	require.Empty(t, n.Host.Writes())
}

func TestAMemoryModeDrainsItsHiveAndIsRestoredThoughTheAgentDies(t *testing.T) {
	s := parallel(t)
	asked, follower := simhost.AMDAddress(0), simhost.AMDAddress(1)
	n := s.Node(simhost.AMDServer(simhost.MI300X(2)...), func(h *simhost.Host) error { return h.SetComputePartition(follower, "DPX") })
	spec := func(partition string, followers ...string) string {
		return fmt.Sprintf("pools: [{resourceName: amd.com/part, match: {kind: GPU, addresses: [%q]}, partition: %s},"+
			"{resourceName: %s, match: {kind: GPU, addresses: [%q]}, %s}]", asked, partition, instinctResource, follower, strings.Join(followers, ","))
	}
	policy := s.Policy("gpus", spec("{compute: SPX}"))
	n.AwaitAllocatable(instinctResource, 2)
	own, neighbour := n.Pod(clustertest.Limits{"amd.com/part": 1}), n.Pod(clustertest.Limits{instinctResource: 1})
	own.AwaitRunning()
	neighbour.AwaitRunning()

	policy.Update(spec("{compute: SPX, memory: NPS4}"))
	n.AwaitNotReady(v1alpha1.ReasonUnsupportedDevice, asked, "Choose one of QPX, CPX")
	s.Check(own.CheckRunning())

	policy.Update(spec("{compute: CPX}"))
	own.AwaitGone()
	n.AwaitAllocatable("amd.com/part", 8)
	s.Check(neighbour.CheckRunning())

	policy.Update(spec("{compute: CPX, memory: NPS4}"))
	n.AwaitNotReady(v1alpha1.ReasonUnsupportedDevice, follower, "smaller devices")
	s.Check(neighbour.CheckRunning())

	policy.Update(spec("{compute: CPX, memory: NPS4}", "partition: {memory: NPS4}"))
	neighbour.AwaitGone()
	policy.AwaitReady()
	n.AwaitAllocatable("amd.com/part", 8)
	n.AwaitAllocatable(instinctResource, 4)
	require.Equal(t, "CPX/NPS4 QPX/NPS4", n.Host.Partition(asked)+" "+n.Host.Partition(follower))

	kill := sync.OnceFunc(n.Agent.Kill)
	n.Host.Intercept(func(w simhost.Write, apply func() error) error {
		err := apply()
		if w.Op == simhost.OpUnbind && w.Device == follower {
			kill()
		}
		return err
	})
	policy.Delete()
	policy.AwaitGone()
	n.AwaitAsFound()
	for _, w := range n.Host.Writes() {
		require.Empty(t, w.Disturbed, w)
		require.NoError(t, w.Err, w)
	}
}
