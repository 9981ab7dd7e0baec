package cluster_test

import (
	"fmt"
	"testing"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

const (
	amdForContainers = "{resourceName: amd.com/gpu, match: {kind: GPU}}"
	amdForVMs        = "{resourceName: example.com/vm, match: {kind: GPU%s}, mode: VFIO}"
)

// runJob starts a pod, which opens /dev/kfd, and ends it.
func runJob(n *clustertest.Node) {
	pod := n.Pod(clustertest.Limits{"amd.com/gpu": 1})
	pod.AwaitRunning()
	pod.Delete()
	pod.AwaitGone()
}

func TestGPUsWorkBesideVFIOAndAfterItOnAnOlderAmdgpu(t *testing.T) {
	s := parallel(t)
	hardware := simhost.Server(simhost.MI300X(8)...)
	hardware.AMDDriver.KeepsSpares = true
	n := s.Node(hardware)
	policy := s.Policy("gpus", "pools: ["+fmt.Sprintf(amdForVMs, "")+"]")
	policy.AwaitReady()
	update := func(pools string, left int) {
		policy.Update("pools: [" + pools + "]")
		policy.AwaitReady()
		n.AwaitAllocatable("amd.com/gpu", left)
		runJob(n)
	}
	update(amdForContainers, 8)
	two := fmt.Sprintf(", addresses: [%q, %q]", simhost.AMDAddress(0), simhost.AMDAddress(1))
	update(fmt.Sprintf(amdForVMs, two)+", "+amdForContainers, 6)
	update(amdForContainers, 8)
}

func TestGPUsReturnFromVFIOByARebootIfAnOlderAmdgpuCannotBeReloaded(t *testing.T) {
	s := parallel(t)
	// The node's modprobe finds the kernel's own amdgpu, and so would not load this one again.
	hardware := simhost.AMDServer(simhost.MI300X(8)...)
	hardware.AMDDriver.KeepsSpares = true
	n := s.Node(hardware)
	policy := s.Policy("gpus", "pools: ["+fmt.Sprintf(amdForVMs, "")+"]")
	policy.AwaitReady()
	policy.Update("pools: [" + amdForContainers + "]")
	n.AwaitNotReady(v1alpha1.ReasonRebootRequired, "amdgpu")
	s.Check(n.Reboot())
	policy.AwaitReady()
	n.AwaitAllocatable("amd.com/gpu", 8)
}
