package plan_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/fakenvml"
)

func thirds() v1alpha1.AssignedPolicy {
	return policy("p", gpus("half", "mig: {profile: 4g.40gb, count: 1}"), gpus("third", "mig: {profile: 1c.3g.40gb, count: 3}"))
}

func TestComputeInstancesAreMadeServedAndTakenAway(t *testing.T) {
	n := h100(t)
	found := n.snapshot()
	require.Equal(t, map[string]int{"half": 1, "third": 3}, counts(n.want(thirds()).plan()))
	p := n.settle()
	require.Empty(t, p.Problems)
	require.Equal(t, map[int][]fakenvml.Compute{
		0: {{Slices: 4}}, 4: {{Slices: 1}, {Slices: 1, Start: 1}, {Slices: 1, Start: 2}},
	}, n.NVIDIA().Computes(hopper0))
	require.Equal(t, "3", p.Labels["nvidia.com/mig-1c.3g.40gb.count"])

	holders := map[string]int{}
	for _, unit := range p.Pools[1].Units {
		for _, node := range unit.Access.Edits.DeviceNodes {
			holders[node.Path]++
		}
	}
	require.Len(t, holders, 5, "the three share the GPU's file and their GPU instance's, and each has one of its own")
	n.requireAsFound(found)
}

func TestEachMixOfComputeInstancesThatFitsIsMade(t *testing.T) {
	n := h100(t)
	for _, mix := range []map[string]int{
		{"3c.7g.80gb": 1, "2c.7g.80gb": 2}, {"4c.7g.80gb": 1, "3c.7g.80gb": 1}, {"1c.3g.40gb": 4}, {"2c.3g.40gb": 2, "1c.3g.40gb": 2}, {"3g.40gb": 1, "1c.3g.40gb": 1},
	} {
		var pools []string
		for profile, count := range mix {
			pools = append(pools, gpus(profile, fmt.Sprintf("mig: {profile: %s, count: %d}", profile, count)))
		}
		p := n.want(policy("p", pools...)).finish()
		require.Empty(t, p.Problems, mix)
		for profile, count := range mix {
			require.Len(t, offered(p)[profile], count, mix)
		}
	}
	before := n.want(policy("p", gpus("x", "mig: {profile: 1c.3g.40gb}"))).finish()
	require.Len(t, offered(before)["x"], 6)
	p := n.want(policy("p", gpus("x", "mig: {profile: 1c.3g.40gb, count: 7}"))).requireUntouched(before)
	requireProblem(t, p, v1alpha1.ReasonUnsupportedDevice, "at most 6")
}

func TestMixedSlicesReturnToTheirHoldersAfterAReboot(t *testing.T) {
	for name, wanted := range map[string]v1alpha1.AssignedPolicy{
		"compute instances": thirds(),
		"GPU instances":     policy("p", gpus("half", "mig: {profile: 4g.40gb, count: 1}"), gpus("third", "mig: {profile: 1g.10gb}")),
	} {
		t.Run(name, func(t *testing.T) {
			n := h100(t)
			before := offered(n.want(wanted).settle())
			n.holdAs(before["half"][0], "half", "large")
			n.holdAs(before["third"][2], "third", "small")
			require.NoError(t, n.Reboot())
			p := n.settle()
			require.Nil(t, p.Change)
			require.Equal(t, before, offered(p))
		})
	}
}

func TestAGPUInstanceThatWasSplitByHandIsMadeWholeForItsPool(t *testing.T) {
	n := h100(t)
	require.NoError(t, n.NVIDIA().Divide(hopper0, fakenvml.Instance{Profile: "3g.40gb"}))
	require.NoError(t, n.NVIDIA().Split(hopper0, 0, fakenvml.Compute{Slices: 2}))
	found := n.snapshot()
	requireAtRest(t, n.want(policy("p", gpus("x", "mig: {profile: 3g.40gb, count: 1}"))).finish(), 1)
	n.requireAsFound(found)
}
