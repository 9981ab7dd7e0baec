package cli_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/lab/simhost"
)

func TestPlanSaysThatAHostKeepsItsOwnDriver(t *testing.T) {
	const pool = "pools: [{resourceName: nvidia.com/gpu, match: {kind: GPU, vendors: [nvidia]}}]"
	h, _ := simhost.Start(t, simhost.H100(2))
	c := startCluster(t)
	c.installRiser()
	c.addNode("a", "gpu", "nvidia.com/gpu")
	c.addReport("a", h, c.addPolicy(policy("p", pool)))
	c.addPod("job", "a", "nvidia.com/gpu")

	container := policy("p", pool, `drivers: {nvidia: {source: Container, version: "595.91.07"}}`)
	for _, where := range []string{"--root=" + h.Dir(), c.reader} {
		outcome := riser(t, container, "plan", "-f", "-", "-o", "json", where).expect(t, 0, "keeps its own nvidia driver 580.65.06")
		node := decode[preview.Report](t, outcome).Nodes[0]
		require.Empty(t, node.Problems)
		require.Equal(t, 2, node.Pools[0].Count)
		require.Empty(t, node.Steps)
		require.Empty(t, node.Evictions)
		riser(t, container, "plan", "-f", "-", where).expect(t, 0, "so policy p installs none")
	}
}
