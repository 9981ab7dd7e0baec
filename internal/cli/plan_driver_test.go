package cli_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/lab/simhost"
)

func TestPlanRefusesADriverContainerOnAHostThatHasItsOwn(t *testing.T) {
	const pool = "pools: [{resourceName: nvidia.com/gpu, match: {kind: GPU, vendors: [nvidia]}}]"
	h, _ := simhost.Start(t, simhost.H100(2))
	c := startCluster(t)
	c.installRiser()
	c.addNode("a", "gpu", "nvidia.com/gpu")
	c.addReport("a", h, c.addPolicy(policy("p", pool)))
	c.addPod("job", "a", "nvidia.com/gpu")

	container := policy("p", pool, `drivers: {nvidia: {source: Container, version: "595.91.07"}}`)
	for _, where := range []string{"--root=" + h.Dir(), c.reader} {
		outcome := riser(t, container, "plan", "-f", "-", "-o", "json", where).expect(t, 2, "the host has a driver of its own")
		node := decode[preview.Report](t, outcome).Nodes[0]
		require.Equal(t, []v1alpha1.Reason{v1alpha1.ReasonDriverFailed}, reasons(node))
		require.Empty(t, node.Steps)
		require.Empty(t, node.Evictions)
	}
}
