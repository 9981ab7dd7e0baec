package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
)

func TestOnlyNewPoolsWaitForOpenShiftsReboot(t *testing.T) {
	n := instincts(t)
	n.want(policy("p", onGPU(instinct0, "old", ""))).settle()
	n.in.Spec.OpenShift = &v1alpha1.OpenShiftSpec{RebootFor: []string{"p"}}
	p := n.want(policy("p", onGPU(instinct0, "old", ""), onGPU(instinct1, "new", "mode: VFIO"))).settle()
	require.Len(t, offered(p)["old"], 1)
	require.Empty(t, offered(p)["new"])
	require.Nil(t, p.Change)
	requireProblem(t, p, v1alpha1.ReasonMachineConfigPending, "example.com/new")

	n.in.Spec.OpenShift.RebootFor = nil
	require.Len(t, offered(n.finish())["new"], 1)
}
