package plan_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device/pci"
	"riser.io/riser/internal/lab/simhost"
)

func TestVFsThatWereFoundOnAPortThatIsDown(t *testing.T) {
	n := start(t, simhost.Server(simhost.ConnectX5()...))
	require.NoError(t, errors.Join(n.SetNumVFs(port0, 2), n.SetLinkUp("enp4s0f0np0", false)))
	found := n.snapshot()

	p := n.want(policy("p", onPort0("x", "sriov: {}"))).settle()
	require.Zero(t, counts(p)["x"])
	require.Contains(t, p.Pools[0].Units[0].Unhealthy, "enp4s0f0np0 is set down")
	require.Equal(t, 2, counts(n.want(policy("p", onPort0("x", "sriov: {}, linkHealth: false"))).settle())["x"])
	require.Empty(t, n.Writes())

	require.Equal(t, 2, counts(n.want(vfs(2)).plan())["x"], "the preview counts on the port's coming up")
	p = n.settle()
	require.Nil(t, p.Change)
	require.True(t, n.state(port0).Up)
	require.Empty(t, p.Faults)
	n.want().finish()
	require.Empty(t, found.Diff(n.snapshot()))
}

func TestVFsGetADriverOnACardThatProbesNone(t *testing.T) {
	for _, existing := range []int{0, 2, 3} {
		t.Run(fmt.Sprint(existing, " VFs are found"), func(t *testing.T) {
			n := start(t, simhost.Server(simhost.ConnectX5()...))
			require.NoError(t, errors.Join(n.machine.WriteAttribute(pci.Path(port0, "sriov_drivers_autoprobe"), "0"), n.SetNumVFs(port0, existing)))
			found := n.snapshot()
			p := n.want(vfs(2)).settle()
			require.Empty(t, p.Problems)
			require.Len(t, offered(p)["x"], 2)
			require.Equal(t, "mlx5_core", n.state(vf1).Driver)
			require.Empty(t, n.want().finish().Policies)
			require.Empty(t, found.Diff(n.snapshot()), "with %d VFs", existing)
		})
	}
}

func TestACNIPluginMayRebindItsPodsVF(t *testing.T) {
	n := start(t, infiniBandServer())
	n.in.Now = time.Unix(1000, 0)
	before := n.want(policy("p", "resourceName: example.com/x, match: {kind: NIC, addresses: ['04:00.0'], drivers: [mlx5_core]}, sriov: {numVFs: 2}, rdma: true")).settle()
	require.Len(t, offered(before)["x"], 2)
	n.hold(vf0, "x", "job")

	for range 2 {
		require.NoError(t, n.Rebind(vf0, ""))
		for range 2 {
			p := n.settle()
			require.Nil(t, p.Change)
			require.Empty(t, p.Steps)
			require.Equal(t, before.Pools[0].Units, p.Pools[0].Units, "the pod's CDI entry must stay")
			require.True(t, p.Poll)
			n.in.Now = n.in.Now.Add(2 * time.Second)
		}
		require.NoError(t, n.Rebind(vf0, "mlx5_core"))
		n.settle()
		n.in.Now = n.in.Now.Add(time.Hour)
	}

	t.Log("a VF that stays unbound is repaired as before")
	n.want(policy("p", onPort0("x", "sriov: {numVFs: 2}, rdma: true"))).settle()
	require.NoError(t, n.Rebind(vf0, ""))
	n.settle()
	n.in.Now = n.in.Now.Add(time.Minute)
	n.settle()
	requirePhase(t, n.settle(), v1alpha1.ChangeWaiting)
}

func TestAVFInAPodShowsTheNodesThatItHasSinceARebind(t *testing.T) {
	n := start(t, infiniBandServer())
	before := n.want(infiniBandVFs()).settle().Pools[0].Units[1].Access.Nodes
	pod, err := n.Spawn("job", "")
	require.NoError(t, errors.Join(err, n.Rebind(port1, ""), n.Rebind(vf1, "mlx5_core"), pod.TakeInterface(vf1)))
	after := n.settle().Pools[0].Units[1].Access.Nodes
	require.NotEqual(t, before, after)
	require.Subset(t, after, n.state(vf1).Files)
}

func TestVFsThatWorkWithoutTheirPortsInterfaceStayHealthy(t *testing.T) {
	hardware := infiniBandServer()
	hardware.Devices = append(hardware.Devices, simhost.X710()...)
	n := start(t, hardware)
	require.NoError(t, errors.Join(n.SetNumVFs(port0, 2), n.SetLinkUp("enp4s0f0np0", false), n.SetNumVFs(x710Port, 2), n.SetLinkUp("ens1f0", false)))
	p := n.want(policy("p", "resourceName: example.com/x, sriov: {}, match: {kind: NIC, interfaces: [enp4s0f0np0, ens1f0]}")).settle()
	require.Empty(t, p.Faults)
	require.Equal(t, 4, counts(p)["x"])
}

func TestAnInterfaceThatAppearsLateGetsBackItsMTU(t *testing.T) {
	for name, fields := range map[string]string{"rebound": "sriov: {}, mode: VFIO", "made anew": "sriov: {numVFs: 3}"} {
		t.Run(name, func(t *testing.T) {
			n := start(t, simhost.Server(simhost.X710()...))
			require.NoError(t, errors.Join(n.SetNumVFs(x710Port, 2), n.SetMTU("ens1f0v1", 1400)))
			found := n.snapshot()
			require.NotEmpty(t, offered(n.want(policy("p", "resourceName: example.com/x, match: {kind: NIC, interfaces: [ens1f0]}, "+fields)).finish())["x"])
			require.Empty(t, n.want().finish().Policies)
			require.Empty(t, found.Diff(n.snapshot()))
		})
	}
}
