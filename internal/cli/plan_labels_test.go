package cli_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPlanForOneMachineGoesByItsLabels(t *testing.T) {
	root := connectX5(t).Dir()
	few := policy("few", "nodeSelector: {matchExpressions: [{key: vfs, operator: NotIn, values: [many]}]}", vfPool("example.com/a", 0, 2))
	many := policy("many", "nodeSelector: {matchLabels: {vfs: many}}", vfPool("example.com/a", 0, 8))
	plan := func(policies string, flags ...string) outcome {
		return riser(t, policies, append([]string{"plan", "-f", "-"}, flags...)...)
	}

	t.Log("without labels, the plan asks for them where they decide")
	require.Empty(t, plan(few+many, "--root", root).expect(t, 1, "--node-labels", "choose by vfs").stdout)
	inRack := func(numVFs int) string {
		return policy("rack", "nodeSelector: {matchLabels: {rack: a}}", vfPool("example.com/b", 0, numVFs))
	}
	plan(many+inRack(4), "--root", root).expect(t, 1, "--node-labels", "choose by rack, vfs")
	plan(many+strings.Replace(inRack(4), "04:00.0", "04:00.1", 1), "--root", root).expect(t, 0, "example.com/b 0 → 4", "assumes that every policy selects")
	plan(many+strings.Replace(inRack(4), "rack: a", "vfs: many", 1), "--root", root).expect(t, 2, "PolicyConflict")

	plan(few+many, "--root", root, "--node-labels", "kubernetes.io/os=linux,vfs=many,worker=").expect(t, 0, "example.com/a 0 → 8", "do not select this machine: few.")
	plan(few+many, "--root", root, "--node-labels=").expect(t, 0, "example.com/a 0 → 2")
	plan(few, "--root", root, "--node-labels", "vfs").expect(t, 1, "KEY=VALUE")
	plan(few, "--node-labels", "vfs=many").expect(t, 1, "needs --root or --node-file")

	t.Log("a file's labels count, and the flag wins over them")
	described := riser(t, "", "inspect", "--root", root, "-o", "yaml").stdout
	file := writeFile(t, "node.yaml", strings.Replace(described, "\nmetadata:\n", "\nmetadata:\n  labels: {vfs: many}\n", 1))
	plan(few+many, "--node-file", file).expect(t, 0, "example.com/a 0 → 8")
	plan(few+many, "--node-file", file, "--node-labels", "vfs=few").expect(t, 0, "example.com/a 0 → 2")
}
