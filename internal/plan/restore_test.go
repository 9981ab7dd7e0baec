package plan_test

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/report"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/host"
	"riser.io/riser/internal/lab/fakenvml"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

// These tests check that Restore gives back what an admin had set up by hand.

// settleWithSlots settles the node, and grants each slot that it asks for on the way.
func (n *node) settleWithSlots() *plan.Plan {
	p := n.settle()
	if p.Change != nil {
		p = n.grant(p).settle()
	}
	return p
}

func (n *node) requireAsFound(found simhost.Snapshot) {
	p := n.want().settleWithSlots()
	require.Empty(n.t, p.Policies, "%v %v", p.Problems, p.Pending)
	n.settle() // One more scan removes a vendor's files.
	require.Empty(n.t, found.Diff(n.snapshot()))
}

func vfsOnPort0(count int) v1alpha1.AssignedPolicy {
	return policy("p", onPort0("x", fmt.Sprintf("sriov: {numVFs: %d}", count)))
}

var handSet = host.VFSettings{
	MAC: "02:00:00:00:00:07", VLAN: 100, QoS: 3, QinQ: true, MinRate: 10, MaxRate: 1000, SpoofCheck: true, Trust: true, QueryRSS: true, LinkState: 1,
}

// handMadeVFs returns a node whose first port has two VFs, the second with handSet.
func handMadeVFs(t *testing.T) (*node, simhost.Snapshot) {
	n := start(t, workstation())
	require.NoError(t, n.SetNumVFs(port0, 2))
	require.NoError(t, n.ConfigureVF(vf1, func(s *host.VFSettings) { *s = handSet }))
	return n, n.snapshot()
}

func TestACardThatIsAbsentForAScanIsStillRestored(t *testing.T) {
	n, found := handMadeVFs(t)
	n.want(vfsOnPort0(4)).settleWithSlots()
	require.NoError(t, n.Unplug(port0))
	n.settle()
	require.NoError(t, n.Plug(simhost.ConnectX5()[1]))
	require.NoError(t, n.SetLinkUp("enp4s0f0np0", true), "the host sets the port up, as it was")
	require.Len(t, offered(n.settleWithSlots())["x"], 4)
	n.requireAsFound(found)
}

func TestTheRecordOfAnAbsentCardEndsWithItsPolicyOrItsSlot(t *testing.T) {
	for name, end := range map[string]func(*node) *plan.Plan{
		"the policy leaves": func(n *node) *plan.Plan { return n.want().settleWithSlots() },
		"another card comes": func(n *node) *plan.Plan {
			require.NoError(n.t, n.Plug(simhost.Device{Address: port0, Class: "010802", Vendor: "144d", ID: "a80a"}))
			return n.settle()
		},
	} {
		t.Run(name, func(t *testing.T) {
			n, _ := handMadeVFs(t)
			n.want(vfsOnPort0(4)).settleWithSlots()
			require.NoError(t, n.Unplug(port0))
			require.Contains(t, n.settle().State.Originals, device.Ref(port0))
			require.Empty(t, end(n).State.Originals)
		})
	}
}

func TestVFsGetBackWhatWasSetOnThemByHand(t *testing.T) {
	for name, counts := range map[string][]int{"more": {4}, "fewer": {1}, "as many again": {4, 2}, "as many, then more": {4, 2, 3}} {
		t.Run(name, func(t *testing.T) {
			n, found := handMadeVFs(t)
			for _, count := range counts {
				require.Len(t, offered(n.want(vfsOnPort0(count)).settleWithSlots())["x"], count)
				settings, err := n.machine.VFSettings("enp4s0f0np0")
				require.NoError(t, err)
				require.False(t, slices.ContainsFunc(settings, func(s host.VFSettings) bool { return s.Trust }), "a pod would get the admin's settings")
			}
			n.requireAsFound(found)
			require.Equal(t, handSet.MAC, n.state(vf1).Address, "the VF's driver has not taken its address")
		})
	}
}

func TestVFsThatHadNoAddressDoNotKeepRisers(t *testing.T) {
	n := start(t, workstation())
	require.NoError(t, n.SetNumVFs(port0, 2))
	found := n.snapshot()
	n.want(vfsOnPort0(4)).settleWithSlots()
	p := n.want(vfsOnPort0(2)).settleWithSlots()
	status := report.Status(n.in.Inventory, p)

	fromAfar := report.Input(&status, family.Vendors())
	fromAfar.Spec = v1alpha1.DeviceNodeSpec{Policies: []v1alpha1.AssignedPolicy{policy("p", onPort0("x", "sriov: {}"))}}
	require.Contains(t, steps(plan.Make(fromAfar)), "set the number of VFs on "+port0+" to 2", "a preview must show that they are made anew")
	n.requireAsFound(found)
}

func TestInfiniBandVFsGetBackTheirGUIDs(t *testing.T) {
	cards := simhost.ConnectX5()
	cards[1].Interface.InfiniBand = true
	n := start(t, simhost.Server(cards...))
	require.NoError(t, n.SetNumVFs(port0, 2))
	require.NoError(t, n.ConfigureVF(vf0, func(s *host.VFSettings) {
		s.NodeGUID, s.PortGUID = "02:00:00:00:00:00:00:01", "02:00:00:00:00:00:00:02"
	}))
	found := n.snapshot()
	n.want(vfsOnPort0(4)).settleWithSlots()
	n.requireAsFound(found)
}

func TestWhatAPodHadSetOnItsVFIsNotTakenForTheAdmins(t *testing.T) {
	n, found := handMadeVFs(t)
	n.want(vfsOnPort0(2)).settleWithSlots()
	n.hold(vf0, "x", "job")
	require.NoError(t, n.ConfigureVF(vf0, func(s *host.VFSettings) { s.VLAN = 7 }))
	n.want(vfsOnPort0(4)).settleWithSlots()
	require.Len(t, n.state(port0).VFs, 2)

	require.NoError(t, n.ConfigureVF(vf0, func(s *host.VFSettings) { s.VLAN = 0 }))
	n.release(vf0)
	require.Len(t, offered(n.settle())["x"], 4)
	n.requireAsFound(found)
}

func TestARestoreOfVFSettingsThatFailsIsReportedAndTriedAgain(t *testing.T) {
	n, found := handMadeVFs(t)
	n.want(vfsOnPort0(4)).settleWithSlots()
	mend := n.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpVFSettings {
			return syscall.EOPNOTSUPP
		}
		return apply()
	})
	requireProblem(t, n.want().settleWithSlots(), v1alpha1.ReasonVFCreationFailed, "not supported", "Retain")
	mend()
	n.requireAsFound(found)
}

func TestARecordWithoutVFSettingsStillRestoresTheCount(t *testing.T) {
	n, _ := handMadeVFs(t)
	n.want(vfsOnPort0(4)).settleWithSlots()
	n.in.State.Originals[port0].Settings[device.SettingNumVFs] = plan.Saved{Value: "2", Policy: "p"}
	require.Empty(t, steps(n.plan()))
	require.Empty(t, n.want().settleWithSlots().Policies)
	require.Len(t, n.state(port0).VFs, 2)
}

func TestAnInterfaceGetsBackTheAddressThatWasSetOnIt(t *testing.T) {
	for name, test := range map[string]struct {
		vfs        int
		link, pool string
	}{
		"a port on VFIO":      {0, "enp4s0f0np0", "mode: VFIO"},
		"a VF on VFIO":        {2, "enp4s0f0v1", "sriov: {}, mode: VFIO"},
		"a VF that is remade": {2, "enp4s0f0v1", "sriov: {numVFs: 4}"},
		"a VF in no pool":     {2, "enp4s0f0v1", `sriov: {numVFs: 4, vfs: "0"}`},
	} {
		t.Run(name, func(t *testing.T) {
			n := start(t, workstation())
			require.NoError(t, errors.Join(n.SetNumVFs(port0, test.vfs), n.machine.SetAddress(test.link, net.HardwareAddr{2, 0, 0, 0, 0, 9})))
			found := n.snapshot()
			require.NotEmpty(t, offered(n.want(policy("p", onPort0("x", test.pool))).settleWithSlots()))
			require.NotContains(t, n.snapshot()[vf1], "address=")
			n.requireAsFound(found)
		})
	}
}

// sliceByHand gives the first GPU a layout that Riser would never make: away from the first free
// places, with one GPU instance split, and one that has no compute instance.
func (n *node) sliceByHand() {
	gpu := n.NVIDIA()
	require.NoError(n.t, errors.Join(
		gpu.Divide(hopper0, fakenvml.Instance{Profile: "1g.10gb", Start: 0}, fakenvml.Instance{Profile: "1g.10gb", Start: 3}, fakenvml.Instance{Profile: "3g.40gb", Start: 4}),
		gpu.Split(hopper0, 4, fakenvml.Compute{Slices: 1, Start: 2}, fakenvml.Compute{Slices: 1, Start: 1}),
		gpu.Split(hopper0, 0),
	))
}

func TestMIGPlacementsAndComputeInstancesAreRestored(t *testing.T) {
	large, small := gpus("x", "mig: {profile: 3g.40gb, count: 1}"), gpus("y", "mig: {profile: 1g.10gb, count: 1}")
	for name, edits := range map[string][][]string{
		"other profiles":          {{gpus("x", "mig: {profile: 3g.40gb}")}},
		"the same profiles again": {{small}, {large, small}},
	} {
		t.Run(name, func(t *testing.T) {
			n := h100(t)
			n.sliceByHand()
			found := n.snapshot()
			var p *plan.Plan
			for _, pools := range edits {
				p = n.want(policy("p", pools...)).settleWithSlots()
			}
			require.Len(t, slices.Concat(offered(p)["x"], offered(p)["y"]), 2)
			n.requireAsFound(found)
		})
	}
}

func TestMIGPlacementsAndComputeInstancesComeBackWithANewDriver(t *testing.T) {
	n := bareH100s(t, 1)
	first, old := withNVIDIA("580.65.06", v1alpha1.ModuleDatacenter, gpus("x", anySlice))
	n.want(first).loadNVIDIA(old, simhost.NVIDIADriver{Version: "580.65.06"})
	n.nvidiaOperator(v1alpha1.DriverInstallation{Prepared: old, Installed: old}) // So that the GPU is read anew.
	n.sliceByHand()
	before := offered(n.nvidiaOperator(v1alpha1.DriverInstallation{Prepared: old, Installed: old, Ready: true}))["x"]
	require.Len(t, before, 3)
	found := n.snapshot()[hopper0]

	next, digest := withNVIDIA("595.91.07", v1alpha1.ModuleDatacenter, gpus("x", anySlice))
	n.grant(n.want(next).nvidiaOperator(v1alpha1.DriverInstallation{Prepared: digest, Installed: old, Ready: true})).settle()
	n.unloadNVIDIA()
	require.ElementsMatch(t, before, offered(n.loadNVIDIA(digest, simhost.NVIDIADriver{Version: "595.91.07"}))["x"])
	require.Equal(t, found, n.snapshot()[hopper0])
}

func TestAPartitionThatSomeoneElseMadeOutlastsRisersDriver(t *testing.T) {
	n, digest := installed(t)
	require.NoError(t, n.SetComputePartition(instinct0, "CPX"))
	n.want().settleWithSlots()
	require.Empty(t, n.allowed())
	require.NoError(t, n.UnloadAMDGPU())
	n.operator(v1alpha1.DriverInstallation{Installed: digest})
	require.NoError(t, n.LoadAMDGPU(""))
	n.operator(v1alpha1.DriverInstallation{})
	require.Empty(t, n.settleWithSlots().Policies)
	require.Equal(t, "CPX/NPS1", n.Partition(instinct0))
}

func TestAVFInResetCostsNoOtherItsSettings(t *testing.T) {
	n, found := handMadeVFs(t)
	require.NoError(t, n.SetInReset(vf0, true))
	n.want(vfsOnPort0(4)).settleWithSlots()
	require.Empty(t, n.want().settleWithSlots().Policies)
	require.Equal(t, found[vf1], n.snapshot()[vf1])
}
