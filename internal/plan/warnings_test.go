package plan_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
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
		t.Run(fmt.Sprint(found, " VFs are found"), func(t *testing.T) {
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
		})
	}
}

// x710Port is the first port of simhost.X710.
const x710Port = "0000:18:00.0"

func TestMellanoxVFsOnVFIOAreWarnedOfUnlessTheyAreForVMs(t *testing.T) {
	n := start(t, simhost.Server(append(simhost.ConnectX5(), simhost.X710()...)...))
	requireWarning(t, n.want(policy("p", onPort0("x", "sriov: {numVFs: 2}, mode: VFIO"))).plan(), "example.com/x", "DPDK", "rdma: true")
	require.Empty(t, n.want(policy("p", onPort0("x", "sriov: {numVFs: 2}, mode: VirtualMachine"))).plan().Warnings)
	intel := "resourceName: example.com/x, match: {kind: NIC, interfaces: [ens1f0]}, sriov: {numVFs: 2}, mode: VFIO"
	require.Empty(t, n.want(policy("p", intel)).plan().Warnings)
}

func TestTheExamplesForNICsGiveNoWarning(t *testing.T) {
	n := start(t, simhost.Server(append(simhost.ConnectX5(), simhost.X710()...)...))
	for _, file := range []string{"rdma.yaml", "dpdk.yaml", "dpdk-intel.yaml"} {
		text, err := os.ReadFile("../../examples/" + file)
		require.NoError(t, err)
		var example v1alpha1.DevicePolicy
		require.NoError(t, yaml.UnmarshalStrict(text, &example))
		p := n.want(example.Assignment()).plan()
		require.NotEmpty(t, p.Steps, file)
		require.Empty(t, p.Warnings, file)
	}
}

func TestAnExclusiveNodeUnderAPoolThatDoesNotSaySoIsWarnedOf(t *testing.T) {
	hardware := simhost.Server(simhost.ConnectX5()...)
	hardware.ExclusiveRDMA = true
	n := start(t, hardware)
	requireWarning(t, n.want(rdmaVFs()).settle(), "example.com/x", "rdmaMode: Exclusive")
	require.Empty(t, n.want(policy("p", onPort0("x", "sriov: {numVFs: 2, mtu: 9000}, rdma: true, rdmaMode: Exclusive"))).settle().Warnings)
}

func TestTheSRIOVOperatorsBootServiceIsWarnedOf(t *testing.T) {
	const unit, layout = "/etc/systemd/system/sriov-config.service", "/etc/sriov-operator/sriov-interface-config.yaml"
	n := start(t, simhost.Server(simhost.ConnectX5()...))
	require.NoError(t, n.Files().WriteFile(unit, []byte("[Unit]\n"), 0o644))
	require.NoError(t, n.Files().WriteFile(layout, []byte("spec: {}\n"), 0o644))
	require.Empty(t, n.settle().Warnings, "the node is still the other operator's")
	requireWarning(t, n.want(vfs(2)).settle(), "sriov-config.service", "systemctl disable")
	require.NoError(t, n.Files().Remove(unit))
	require.Empty(t, n.settle().Warnings)
}
