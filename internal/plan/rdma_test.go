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

func infiniBandVFs() v1alpha1.AssignedPolicy {
	return policy("p", onPort0("x", "sriov: {numVFs: 2, mtu: 4092}, rdma: true"))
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

// remakeWithoutNodeGUIDs makes the first port's VFs again as earlier releases did, with each address set on the live interface.
func (n *node) remakeWithoutNodeGUIDs() {
	var before []simhost.DeviceState
	for _, vf := range n.state(port0).VFs {
		before = append(before, n.state(vf))
	}
	require.NoError(n.t, n.SetNumVFs(port0, len(before)))
	for i, vf := range before {
		mac, err := net.ParseMAC(vf.Assigned)
		require.NoError(n.t, errors.Join(err, n.machine.SetVFAddress("enp4s0f0np0", i, mac), n.machine.SetAddress(vf.Interface, mac), n.SetMTU(vf.Interface, vf.MTU)))
	}
}

func TestAPoolKeepsServingWhileItsVFsGetTheirNodeGUIDs(t *testing.T) {
	n := start(t, simhost.Server(simhost.ConnectX5()...))
	n.want(vfs(4)).settle()
	n.remakeWithoutNodeGUIDs()
	require.Len(t, offered(n.plan())["x"], 3)

	t.Log("a VF whose rebind fails holds up no other")
	n.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpUnbind && w.Device == vf0 {
			return syscall.EIO
		}
		return apply()
	})
	p := n.settle()
	require.Nil(t, p.Change)
	requireProblem(t, p, v1alpha1.ReasonConfigurationFailed, vf0)
	require.Equal(t, n.state(port0).VFs[1:], offered(p)["x"])
	for _, vf := range n.state(port0).VFs[1:] {
		require.NotEqual(t, zeroGUID, n.state(vf).NodeGUID)
	}
}

func TestACardWhoseChangeWaitsKeepsItsVFsWithoutNodeGUIDsOnOffer(t *testing.T) {
	for name, edited := range map[string]v1alpha1.AssignedPolicy{"more VFs": vfs(6), "another name": policy("p", onPort0("y", "sriov: {numVFs: 4}"))} {
		t.Run(name, func(t *testing.T) {
			n := start(t, simhost.Server(simhost.ConnectX5()...))
			n.want(vfs(4)).settle()
			n.remakeWithoutNodeGUIDs()
			p := n.want(edited).settle()
			require.NotNil(t, p.Change)
			require.Len(t, offered(p)["x"], 4)

			if n.grant(p).settle().Poll {
				n.settle()
			}
			for _, vf := range n.state(port0).VFs {
				require.NotEqual(t, zeroGUID, n.state(vf).NodeGUID)
			}
		})
	}
}

func TestAFreeVFThatWasLeftWithoutANodeGUIDGetsOneWithoutASlot(t *testing.T) {
	n := start(t, simhost.Server(simhost.ConnectX5()...))
	found := n.snapshot()
	n.want(rdmaVFs()).settle()
	n.remakeWithoutNodeGUIDs()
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
	require.Len(t, offered(n.want(infiniBandVFs()).settle())["x"], 2)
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

func TestInfiniBandVFsDoNotKeepRisersGUIDs(t *testing.T) {
	for name, counts := range map[string]struct {
		found int
		made  []int
	}{"none found": {0, []int{2}}, "fewer found": {2, []int{4}}, "more found than made last": {3, []int{4, 1}}} {
		t.Run(name, func(t *testing.T) {
			n := start(t, infiniBandServer())
			require.NoError(t, n.SetNumVFs(port0, counts.found))
			found := n.snapshot()
			for _, count := range counts.made {
				require.Len(t, offered(n.want(vfs(count)).finish())["x"], count)
			}
			require.Empty(t, n.want().finish().Policies)
			require.Empty(t, found.Diff(n.snapshot()))
			require.NoError(t, n.SetNumVFs(port0, 2))
			require.Empty(t, n.state(vf0).Assigned+n.state(vf1).Assigned, "the admin's next VFs have Riser's GUIDs")
		})
	}
}

func TestAnMTUThatIPoIBCannotHaveCostsNoVF(t *testing.T) {
	n := start(t, infiniBandServer())
	n.want(infiniBandVFs()).settle()
	p := n.want(policy("p", onPort0("x", "sriov: {numVFs: 2, mtu: 9000}, rdma: true"))).settle()
	require.Nil(t, p.Change)
	requireProblem(t, p, v1alpha1.ReasonUnsupportedDevice, "they allow 4092")
	require.Len(t, offered(p)["x"], 2)
}
