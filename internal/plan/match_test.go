package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
)

func TestMatching(t *testing.T) {
	n := start(t, workstation())
	require.NoError(t, n.SetNumVFs(port0, 3))

	for _, test := range []struct {
		name, pool string
		count      int
	}{
		{"a vendor's name, in any case", "match: {kind: NIC, vendors: [MellanoX]}", 3},
		{"a vendor's ID with a prefix", "match: {kind: NIC, vendors: ['0x15B3']}", 3},
		{"fields are ANDed", "match: {kind: NIC, vendors: [intel], addresses: ['04:00.0']}", 0},
		{"values are ORed", "match: {kind: NIC, addresses: ['04:00.2', '00000000:04:00.3']}", 2},
		{"the kind must fit", "match: {kind: GPU, vendors: [mellanox]}, mode: VFIO", 0},
		{"a VF by its own ID", "match: {kind: NIC, deviceIDs: ['1018']}", 3},
		{"a PF's ID gives its VFs, or itself if it has none", "match: {kind: NIC, deviceIDs: ['1017']}", 4},
		{"a VF's ID with its PF's interface", "match: {kind: NIC, deviceIDs: ['1018'], interfaces: [enp4s0f0np0]}", 3},
		{"a glob does not name a whole NIC", "match: {kind: NIC, interfaces: ['enp4s0f[01]np?']}", 3},
		{"an exact interface does", "match: {kind: NIC, interfaces: [enp4s0f1np1]}", 1},
		{"a pool of VFs never takes a whole NIC", "match: {kind: NIC, interfaces: [enp4s0f1np1]}, sriov: {}", 0},
		{"a product, whose brackets are text", "match: {kind: NIC, products: ['*[connectx-5]']}", 3},
		{"a product whose name has a slash", "match: {kind: GPU, products: ['Turks*7670*']}, mode: VFIO", 1},
		{"another product", "match: {kind: NIC, products: ['*[ConnectX-6]*']}", 0},
		{"a link type", "match: {kind: NIC, linkTypes: [Ethernet]}", 3},
		{"another link type", "match: {kind: NIC, linkTypes: [InfiniBand]}", 0},
		{"an excluded VF", "match: {kind: NIC, exclude: ['04:00.3']}", 2},
		{"an excluded PF takes its VFs along", "match: {kind: NIC, exclude: ['enp4s0f0np*']}", 0},
		{"a range of VFs", "match: {kind: NIC}, sriov: {vfs: '0,2-5'}", 2},
		{"a management display is no GPU", "match: {kind: GPU}, mode: VFIO", 1},
		{"an Other device must be named", "match: {kind: Other, vendors: ['144d']}, mode: VFIO", 0},
		{"an Other device by ID", "match: {kind: Other, deviceIDs: [a80a]}, mode: VFIO", 1},
		{"a bridge is never a unit", "match: {kind: Other, addresses: ['00:05.0']}, mode: VFIO", 0},
		{"VFs to come, by their ID", "match: {kind: NIC, deviceIDs: ['1018']}, sriov: {numVFs: 5}", 10},
	} {
		t.Run(test.name, func(t *testing.T) {
			p := n.want(policy("p", "resourceName: example.com/x, "+test.pool)).plan()
			require.Empty(t, p.Problems)
			require.Equal(t, test.count, counts(p)["x"])
		})
	}
}

func TestAVFMatchesByItsOwnDriverOnly(t *testing.T) {
	n := start(t, workstation())
	require.NoError(t, n.SetNumVFs(port0, 2))
	require.NoError(t, n.Rebind(vf1, "vfio-pci"))
	p := n.want(policy("p", "resourceName: example.com/x, match: {kind: NIC, drivers: [mlx5_core]}")).settle()
	require.Equal(t, map[string][]string{"x": {vf0}}, offered(p))
}

func TestVFsOnAnotherDriverAreNotMadeAnew(t *testing.T) {
	n := start(t, workstation())
	require.NoError(t, n.SetNumVFs(port0, 2))
	pool := "resourceName: example.com/x, match: {kind: NIC, addresses: ['04:00.0'], drivers: [iavf]}, sriov: {numVFs: 8}"
	require.Empty(t, n.want(policy("p", pool)).plan().Steps)
}

func TestTheDriverOfVFsToComeIsNotGuessed(t *testing.T) {
	n := start(t, workstation())
	n.want(policy("p", "resourceName: example.com/x, match: {kind: NIC, addresses: ['04:00.0'], drivers: [mlx5_core]}, sriov: {numVFs: 2}"))
	before := n.plan()
	require.True(t, before.Partial)
	require.Zero(t, counts(before)["x"])

	after := n.settle()
	require.False(t, after.Partial)
	require.Equal(t, 2, counts(after)["x"])
}

func TestARebindNeverUnmatches(t *testing.T) {
	n := start(t, workstation())
	p := n.want(policy("p",
		"resourceName: example.com/x, mode: VFIO, match: {kind: NIC, interfaces: [enp4s0f1np1], drivers: [mlx5_core], linkTypes: [Ethernet]}",
	)).settle()
	require.Equal(t, "vfio-pci", n.state(port1).Driver)
	require.Equal(t, map[string][]string{"x": {port1}}, offered(p))
}

func TestPrecedence(t *testing.T) {
	t.Run("the first pool takes a unit, and the next takes over when it goes", func(t *testing.T) {
		n := start(t, workstation())
		high, low := policy("high", onPort0("a", "sriov: {numVFs: 3, vfs: '0-1'}")), policy("low", onPort0("b", "sriov: {numVFs: 3}"))
		p := n.want(high, low).settle()
		require.Equal(t, map[string][]string{"a": {vf0, vf1}, "b": {vf2}}, offered(p))
		require.Empty(t, p.Problems)
		require.Equal(t, []v1alpha1.Override{{
			Policy: "low", Winner: "high", Message: "Policy high takes precedence for " + vf0 + ", " + vf1 + ".",
		}}, p.Overrides)

		writes := len(n.Writes())
		p = n.want(low).finish()
		require.Equal(t, map[string][]string{"b": {vf0, vf1, vf2}}, offered(p))
		require.Equal(t, []string{"low"}, p.Policies)
		require.Len(t, n.Writes(), writes)
	})
	t.Run("the first to divide a card decides", func(t *testing.T) {
		p := start(t, workstation()).want(
			policy("high", onPort0("a", "sriov: {numVFs: 2, vfs: '0'}")), policy("low", onPort0("b", "sriov: {numVFs: 8}"))).plan()
		require.Equal(t, map[string]int{"a": 1, "b": 1}, counts(p))
		require.Contains(t, p.Overrides[0].Message, "the number of VFs on "+port0+" (2, not 8)")
	})
	t.Run("one policy must agree with itself", func(t *testing.T) {
		p := start(t, workstation()).want(policy("p", onPort0("a", "sriov: {numVFs: 2}"), onPort0("b", "sriov: {numVFs: 8}"))).plan()
		requireProblem(t, p, v1alpha1.ReasonPoolConflict, "example.com/b", port0)
	})
	t.Run("a PF that is to get VFs is no unit", func(t *testing.T) {
		p := start(t, workstation()).want(policy("p", onPort0("a", "rdma: true"), onPort0("b", "sriov: {numVFs: 2}"))).settle()
		require.Equal(t, map[string][]string{"a": {vf0, vf1}}, offered(p))
	})
	t.Run("a later policy does not divide a card that an earlier one has whole", func(t *testing.T) {
		p := start(t, workstation()).want(policy("high", onPort0("a", "mode: VFIO")), policy("low", onPort0("b", "sriov: {numVFs: 2}"))).settle()
		require.Equal(t, map[string][]string{"a": {port0}}, offered(p))
		require.Equal(t, "high", p.Overrides[0].Winner)
	})
	t.Run("entries with one name form one pool, in the first one's mode", func(t *testing.T) {
		p := start(t, workstation()).want(
			policy("one", onPort0("a", "sriov: {numVFs: 3, vfs: '0'}")),
			policy("two", onPort0("a", "sriov: {numVFs: 3, vfs: '1'}"), onPort0("a", "sriov: {numVFs: 3}, mode: VFIO"))).settle()
		require.Equal(t, map[string][]string{"a": {vf0, vf1}}, offered(p))
		require.Equal(t, []string{"one", "two"}, p.Pools[0].Policies)
		requireProblem(t, p, v1alpha1.ReasonPoolConflict, "policy two", "mode VFIO", "policy one")
	})
	t.Run("two names cannot share their variables", func(t *testing.T) {
		p := start(t, workstation()).want(policy("p", onPort0("a.b", "sriov: {numVFs: 2, vfs: '0'}"), onPort0("a_b", "sriov: {numVFs: 2}"))).plan()
		require.Equal(t, map[string]int{"a.b": 1, "a_b": 0}, counts(p))
		requireProblem(t, p, v1alpha1.ReasonPoolConflict, "environment variables")
	})
	t.Run("a pool keeps its claim when its steps cannot succeed", func(t *testing.T) {
		hardware := workstation()
		hardware.NoIOMMU = true
		p := start(t, hardware).want(policy("p", onPort0("a", "sriov: {numVFs: 2}, mode: VFIO"), onPort0("b", "sriov: {numVFs: 2}"))).settle()
		require.Empty(t, offered(p))
	})
}
