package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/plan"
)

func sharedBy(sharing string) v1alpha1.AssignedPolicy {
	return policy("p", onGPU(hopper0, "x", "sharing: {"+sharing+"}"))
}

func TestEachChangeOfMPSNeedsASlotAndWaitsForTheHolders(t *testing.T) {
	n := h100(t)
	n.NVIDIA().SetComputeMode(hopper0, fakenvml.ModeExclusive)
	found := n.snapshot()
	id := offered(n.want(sharedBy("strategy: TimeSlicing, replicas: 2")).settle())["x"][0]
	for _, next := range []struct {
		sharing        string
		units, threads int
	}{{"strategy: MPS, replicas: 2", 2, 50}, {"strategy: MPS, replicas: 4", 4, 25}, {"replicas: 4", 4, 0}} {
		_, before := n.MPSDaemon(hopper0)
		n.holdAs(id, "x", "job")
		p := n.grant(n.want(sharedBy(next.sharing)).settle()).settle()
		require.Equal(t, "job", p.Change.Holders[0].Pod)
		require.Empty(t, offered(p))
		_, limits := n.MPSDaemon(hopper0)
		require.Equal(t, before, limits)

		n.release(id)
		require.Len(t, offered(n.settle())["x"], next.units)
		_, limits = n.MPSDaemon(hopper0)
		require.Equal(t, next.threads, limits.ThreadPercent)
		n.in.Spec.Slot = nil
		n.settle()
	}
	require.Equal(t, found[hopper0], n.snapshot()[hopper0], "the compute mode is as it was found")
}

func TestAGPUGoesFromMPSToSlicesAndVFIOAndBack(t *testing.T) {
	n := h100(t)
	for _, other := range []string{"mig: {profile: 7g.80gb}", "mode: VFIO"} {
		require.Len(t, offered(n.want(sharedBy("strategy: MPS, replicas: 3")).finish())["x"], 3)
		p := n.want(policy("p", onGPU(hopper0, "y", other))).finish()
		require.Len(t, offered(p)["y"], 1, p.Problems)
		pid, _ := n.MPSDaemon(hopper0)
		require.Zero(t, pid)
	}
	require.Len(t, offered(n.want(sharedBy("strategy: MPS, replicas: 3")).finish())["x"], 3)
	_, limits := n.MPSDaemon(hopper0)
	require.Equal(t, 33, limits.ThreadPercent)
}

func TestMPSThatCannotWorkIsRefusedBeforeAnyDrain(t *testing.T) {
	n := h100(t)
	require.NoError(t, n.Files().Remove("/usr/bin/nvidia-cuda-mps-control"))
	n.want(sharedBy("replicas: 2")).settle()
	p := n.want(sharedBy("strategy: MPS, replicas: 2")).settle()
	requireProblem(t, p, v1alpha1.ReasonUnsupportedDevice, "has no nvidia-cuda-mps-control")
	require.Nil(t, p.Change)
	require.Len(t, offered(p)["x"], 2)
}

func TestOnlyADriverWithLimitsTakesMPS(t *testing.T) {
	p := instincts(t).want(policy("p", gpus("x", "sharing: {strategy: MPS, replicas: 2}"))).settle()
	requireProblem(t, p, v1alpha1.ReasonUnsupportedDevice, "TimeSlicing")
	require.Empty(t, offered(p))
}

func TestAnAdminsComputeModeGivesWayToSlicesAndComesBack(t *testing.T) {
	n := h100(t)
	n.NVIDIA().SetComputeMode(hopper0, fakenvml.ModeExclusive)
	requireAtRest(t, n.want(policy("p", gpus("x", ""))).settle(), 1)
	require.Equal(t, fakenvml.ModeExclusive, n.NVIDIA().ComputeMode(hopper0), "a plain pool leaves the mode alone")

	for sliced, units := range map[string]int{"mig: {profile: 3g.40gb}": 2, "api: DRA, mig: {profile: '*', onDemand: true}": 1} {
		requireAtRest(t, n.want(policy("p", gpus("x", sliced))).finish(), units)
		require.Equal(t, fakenvml.ModeDefault, n.NVIDIA().ComputeMode(hopper0))
		require.Empty(t, n.want().finish().Policies)
		require.Equal(t, fakenvml.ModeExclusive, n.NVIDIA().ComputeMode(hopper0))
	}
}

func TestAGPUGoesFromSlicesStraightToMPS(t *testing.T) {
	n := h100(t)
	n.want(policy("p", gpus("x", "mig: {profile: 3g.40gb}"))).settle()
	requireAtRest(t, n.want(sharedBy("strategy: MPS, replicas: 3")).finish(), 3)
}

func TestSlicesOnDemandPassOverAGPUThatHasOnlyAComputeMode(t *testing.T) {
	n := h100(t)
	n.want(policy("p", gpus("slices", "api: DRA, mig: {profile: '*', onDemand: true}"), gpus("x", ""))).plan()
	delete(n.gpuAt(hopper0).Settings, "mig")
	require.Len(t, offered(plan.Make(n.in))["x"], 1)
}
