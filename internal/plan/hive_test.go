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
