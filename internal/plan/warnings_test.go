package plan_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

// requireWarning checks that the plan has no problem and one warning, and what that names.
func requireWarning(t *testing.T, p *plan.Plan, naming ...string) {
	t.Helper()
	require.Empty(t, p.Problems)
	require.Len(t, p.Warnings, 1, strings.Join(p.Warnings, "\n"))
	for _, part := range naming {
		require.Contains(t, p.Warnings[0], part)
	}
}

func TestABondedPortThatIsNotNamedIsWarnedOfBeforeAndAfterAReboot(t *testing.T) {
	for found, units := range map[int]int{4: 8, 0: 4} {
		n := start(t, simhost.Server(simhost.X710()...))
		require.NoError(t, n.SetNumVFs(x710Port, found))
		require.NoError(t, n.SetMaster("ens1f0", "bond0"))
		const pool = "resourceName: example.com/x, sriov: {numVFs: 4}, match: {kind: NIC, "
		p := n.want(policy("p", pool+"deviceIDs: ['1572']}")).finish()
		require.Len(t, offered(p)["x"], units)
		requireWarning(t, p, "ens1f0 is a port of bond0", "match.interfaces")

		p = n.want(policy("p", pool+"interfaces: [ens1f0, ens1f1]}")).finish()
		require.Len(t, offered(p)["x"], 8)
		require.Empty(t, p.Warnings)
	}
}

// x710Port is the first port of simhost.X710.
const x710Port = "0000:18:00.0"
