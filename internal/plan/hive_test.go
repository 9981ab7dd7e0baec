package plan_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/simhost"
)

func TestRevertingAFailedMemoryModeLeavesNoRequestInTheDriver(t *testing.T) {
	n := instincts(t)
	n.want(policy("p", gpus("x", ""))).settle()
	remove := n.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpUnbind {
			return syscall.EIO
		}
		return apply()
	})
	n.grant(n.want(policy("p", gpus("y", cpxNPS4))).settle()).settle()
	requirePhase(t, n.settle(), v1alpha1.ChangeFailed)
	remove()

	if p := n.want(policy("p", gpus("x", ""))).settle(); p.Change != nil {
		n.grant(p).settle()
	}
	require.Len(t, offered(n.settle())["x"], 2)
	require.NoError(t, n.Rebind(instinct0, "amdgpu"))
	require.Equal(t, "SPX/NPS1", n.Partition(instinct0))
}

func TestAMemoryModeThatCannotReachAGPUOnVFIODrainsNothing(t *testing.T) {
	n := instincts(t)
	vms := policy("vms", onGPU(instinct1, "vm", "mode: VFIO"))
	n.want(policy("p", onGPU(instinct0, "x", "")), vms).settle()
	p := n.want(policy("p", onGPU(instinct0, "y", cpxNPS4)), vms).settle()
	requireProblem(t, p, v1alpha1.ReasonUnsupportedDevice, instinct1+" may be in its XGMI hive")
	require.Empty(t, p.Steps)
}

func TestAGPULeavesAmdgpuOnlyOnceNoJobRunsOnAnyOther(t *testing.T) {
	otherHive := simhost.MI300X(2)
	otherHive[1].AMDGPU.Hive++
	for name, test := range map[string]struct {
		cards  []simhost.Device
		change string
	}{
		"for VFIO":                {simhost.MI210(2), "mode: VFIO"},
		"for VFIO, out of a hive": {simhost.MI300X(2), "mode: VFIO"},
		"for a memory mode":       {otherHive, cpxNPS4},
	} {
		t.Run(name, func(t *testing.T) {
			n := start(t, simhost.AMDServer(test.cards...))
			n.want(policy("p", gpus("x", ""))).settle()
			job, err := n.Spawn("train", "")
			require.NoError(t, err)
			require.NoError(t, job.Open("/dev/kfd"))
			n.hold(instinct1, "x", "neighbour")

			p := n.want(policy("p", onInstinct0("y", test.change), gpus("x", ""))).settle()
			require.Len(t, offered(p)["x"], 2, "without a slot both stay on offer")
			p = n.grant(p).settle()
			for _, w := range n.Writes() {
				require.Empty(t, w.Disturbed, w)
			}
			require.Equal(t, "neighbour", p.Change.Holders[0].Pod)
			require.Empty(t, offered(p))

			require.NoError(t, job.Exit())
			n.release(instinct1)
			p = n.settle()
			require.Nil(t, p.Change)
			require.Equal(t, []string{instinct1}, offered(p)["x"])

			t.Log("after a reboot the change is made again without a slot")
			require.NoError(t, n.Reboot())
			p = n.settle()
			require.Nil(t, p.Change)
			require.NotEmpty(t, offered(p)["y"])
			require.Equal(t, []string{instinct1}, offered(p)["x"])
		})
	}
}

func TestAGPUThatGotItsDriverAfterThePlanIsNotUnboundAgain(t *testing.T) {
	n := instincts(t)
	require.NoError(t, n.Rebind(instinct0, ""))
	p := n.want(policy("p", gpus("x", ""))).plan()
	require.NotEmpty(t, p.Batches)
	require.NoError(t, n.Rebind(instinct0, "amdgpu"))
	require.NoError(t, n.apply(p.Batches[0][0]))
	for _, w := range n.Writes() {
		require.NotEqual(t, simhost.OpUnbind, w.Op)
	}
}
