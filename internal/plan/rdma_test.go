package plan_test

import (
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/simhost"
)

const zeroGUID = "0000:0000:0000:0000"

func rdmaVFs() v1alpha1.AssignedPolicy {
	return policy("p", onPort0("x", "sriov: {numVFs: 2, mtu: 9000}, rdma: true"))
}

func infiniBandServer() simhost.Hardware {
	cards := simhost.ConnectX5()
	cards[1].Interface.InfiniBand = true
	return simhost.Server(cards...)
}

func TestARoCEVFHasANodeGUID(t *testing.T) {
	n := start(t, simhost.Server(simhost.ConnectX5()...))
	require.Len(t, offered(n.want(rdmaVFs()).settle())["x"], 2)
	require.NotContains(t, []string{n.state(vf0).NodeGUID, n.state(vf1).NodeGUID}, zeroGUID)
}

func TestAFreeVFThatWasLeftWithoutANodeGUIDGetsOneWithoutASlot(t *testing.T) {
	n := start(t, simhost.Server(simhost.ConnectX5()...))
	found := n.snapshot()
	n.want(rdmaVFs()).settle()
	// The VFs are made again as earlier releases made them, with the address set on the live interface.
	addresses := []string{n.state(vf0).Assigned, n.state(vf1).Assigned}
	require.NoError(t, n.SetNumVFs(port0, 2))
	for i, vf := range []string{vf0, vf1} {
		mac, err := net.ParseMAC(addresses[i])
		name := n.state(vf).Interface
		require.NoError(t, errors.Join(err, n.machine.SetVFAddress("enp4s0f0np0", i, mac), n.machine.SetAddress(name, mac), n.SetMTU(name, 9000)))
	}
	n.hold(vf0, "x", "job")

	p := n.plan()
	require.Nil(t, p.Change)
	require.Equal(t, []string{vf0}, offered(p)["x"], "only the VF that is rebound leaves the offer")
	p = n.settle()
	require.Nil(t, p.Change)
	require.Len(t, offered(p)["x"], 2)
	require.Equal(t, zeroGUID, n.state(vf0).NodeGUID, "a held VF was rebound")
	require.NotEqual(t, zeroGUID, n.state(vf1).NodeGUID)
	require.Equal(t, 9000, n.state(vf1).MTU)
	require.True(t, p.Poll, "no event says that the pod has gone")

	n.release(vf0)
	require.Nil(t, n.settle().Change)
	require.NotEqual(t, zeroGUID, n.state(vf0).NodeGUID)
	require.Empty(t, n.want().finish().State.Originals)
	require.Empty(t, found.Diff(n.snapshot()))
}

func TestAnInfiniBandVFsLinkFollowsItsPort(t *testing.T) {
	n := start(t, infiniBandServer())
	require.Len(t, offered(n.want(rdmaVFs()).settle())["x"], 2)
	settings, err := n.machine.VFSettings("enp4s0f0np0")
	require.NoError(t, err)
	require.False(t, slices.ContainsFunc(settings, func(vf host.VFSettings) bool { return vf.LinkState != host.VFLinkAuto }), settings)
}

func TestAVFThatIsStillInResetGetsItsAddress(t *testing.T) {
	for _, refusal := range []error{syscall.EAGAIN, syscall.EBUSY} {
		t.Run(refusal.Error(), func(t *testing.T) {
			n := start(t, simhost.Server(simhost.X710()...))
			var refused atomic.Bool
			n.Intercept(func(w simhost.Write, apply func() error) error {
				if w.Op == simhost.OpVFAddress && !refused.Swap(true) {
					return refusal
				}
				return apply()
			})
			p := n.want(policy("p", "resourceName: example.com/x, match: {kind: NIC, interfaces: [ens1f0]}, sriov: {numVFs: 2}")).settle()
			require.Empty(t, p.Problems)
			require.Len(t, offered(p)["x"], 2)
		})
	}
}

func vfsOnInfiniBand() v1alpha1.AssignedPolicy {
	return policy("p", "resourceName: example.com/x, match: {kind: NIC, linkTypes: [InfiniBand]}, sriov: {numVFs: 2}")
}

func TestAnInfiniBandPortGetsItsInterfaceBeforeItsVFs(t *testing.T) {
	hardware := infiniBandServer()
	hardware.NoRDMACore = true
	n := start(t, hardware)
	require.Len(t, offered(n.want(vfsOnInfiniBand()).settle())["x"], 2)
	require.NotEqual(t, zeroGUID, n.state(vf0).NodeGUID)
	require.True(t, n.state(port0).Up)
}

func TestAnInfiniBandPortWithoutIPoIBGetsNoVFs(t *testing.T) {
	hardware := infiniBandServer()
	hardware.NoRDMACore, hardware.MissingModules = true, []string{"ib_ipoib"}
	n := start(t, hardware)
	requireProblem(t, n.want(vfsOnInfiniBand()).settle(), v1alpha1.ReasonVFCreationFailed, "ib_ipoib")
	require.Empty(t, n.state(port0).VFs)

	require.NoError(t, n.SetNumVFs(port0, 2))
	requireWarning(t, n.settle(), port0, "ib_ipoib")
}

func TestAnRDMAPoolWithoutTheConnectionManagerIsWarnedOf(t *testing.T) {
	hardware := simhost.Server(simhost.ConnectX5()...)
	hardware.MissingModules = []string{"rdma_ucm"}
	requireWarning(t, start(t, hardware).want(rdmaVFs()).settle(), "example.com/x", "rdma_ucm")
}

func TestANewVFThatIsLeftUnboundIsNotRestoredSo(t *testing.T) {
	n := start(t, simhost.Server(simhost.ConnectX5()...))
	require.NoError(t, n.SetNumVFs(port0, 3))
	found := n.snapshot()
	var refused atomic.Bool
	n.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpProbe && !refused.Swap(true) {
			return syscall.EIO
		}
		return apply()
	})
	requireProblem(t, n.want(vfs(2)).settle(), v1alpha1.ReasonVFCreationFailed)
	require.Len(t, offered(n.settle())["x"], 2)
	n.want().finish()
	require.Empty(t, found.Diff(n.snapshot()))
}
