package plan_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

func TestWhatTheHostUsesIsNeverTaken(t *testing.T) {
	const nic = "enp4s0f1np1"
	for _, test := range []struct {
		name, kind, address, naming string
		use                         func(*node) error
	}{
		{"an address", "NIC", port1, "198.51.100.7", func(n *node) error { return n.AddAddress(nic, "198.51.100.7/24") }},
		{"a route", "NIC", port1, "route", func(n *node) error { return n.AddRoute(nic, "203.0.113.0/24") }},
		{"a master", "NIC", port1, "bond0", func(n *node) error { return n.SetMaster(nic, "bond0") }},
		{"an upper device", "NIC", port1, "vlan7", func(n *node) error { return n.AddUpper(nic, "vlan7") }},
		{"a mount", "Other", disk, "/data", func(n *node) error { return n.Mount("nvme1n1p1", "/data") }},
		{"swap", "Other", disk, "swap", func(n *node) error { return n.SwapOn("nvme1n1p1") }},
		{"an array", "Other", disk, "md0", func(n *node) error { return n.AddHolder("nvme1n1", "md0") }},
	} {
		t.Run(test.name, func(t *testing.T) {
			n := start(t, workstation())
			require.NoError(t, test.use(n))
			p := n.want(policy("p", fmt.Sprintf("resourceName: example.com/x, mode: VFIO, match: {kind: %s, addresses: [%q]}", test.kind, test.address))).settle()
			requireProblem(t, p, v1alpha1.ReasonDeviceInUse, test.address, test.naming)
			require.Empty(t, offered(p))
			require.Empty(t, n.Writes())
		})
	}
}

func TestTheUplinkGetsVFsOnlyByName(t *testing.T) {
	n := start(t, workstation())
	pool := func(match string) v1alpha1.AssignedPolicy {
		return policy("p", "resourceName: example.com/x, sriov: {numVFs: 2}, match: {kind: NIC, "+match+"}")
	}

	p := n.want(pool("interfaces: ['en*']")).plan()
	require.Equal(t, 4, counts(p)["x"], "the other cards get theirs")
	require.Empty(t, p.Problems)

	p = n.want(pool("deviceIDs: ['1521']")).plan()
	require.Empty(t, p.Steps)
	requireProblem(t, p, v1alpha1.ReasonDeviceInUse, simhost.UplinkAddress, "match.interfaces")

	p = n.want(pool("interfaces: [eno1]")).finish()
	require.Len(t, offered(p)["x"], 2)
}

func TestAVFThatTheHostUsesPinsTheNumberOfVFs(t *testing.T) {
	n := start(t, workstation())
	require.NoError(t, n.SetNumVFs(port0, 2))
	require.NoError(t, n.AddAddress(n.state(vf0).Interface, "198.51.100.7/24"))

	p := n.want(policy("p", onPort0("x", "sriov: {numVFs: 2}"))).settle()
	require.Equal(t, map[string][]string{"x": {vf1}}, offered(p))
	require.Empty(t, p.Problems)

	p = n.want(policy("p", onPort0("x", "sriov: {numVFs: 4}"))).settle()
	requireProblem(t, p, v1alpha1.ReasonDeviceInUse, vf0)
	require.Nil(t, p.Change)
	require.Len(t, n.state(port0).VFs, 2)
	require.Equal(t, map[string][]string{"x": {vf1}}, offered(p), "what works stays on offer")
}

func TestIOMMUGroups(t *testing.T) {
	sharing := func(d simhost.Device) simhost.Hardware {
		d.Address, d.Parent, d.Group = "0000:05:00.2", "0000:00:05.0", "gpu"
		return workstation(d)
	}
	nic := simhost.Device{Class: "020000", Vendor: "8086", ID: "100e", Driver: "e1000", Interface: &simhost.Interface{Name: "eth5"}}

	t.Run("the whole group is bound, but for its bridge", func(t *testing.T) {
		p := start(t, workstation()).want(policy("p", gpuPool)).plan()
		require.Equal(t, []string{"bind " + gpu + " to vfio-pci", "bind " + audio + " to vfio-pci"}, steps(p))
	})
	t.Run("two matches in one group are one unit", func(t *testing.T) {
		n := start(t, sharing(simhost.Device{Class: "030000", Vendor: "1002", ID: "6758"}))
		require.Equal(t, map[string][]string{"gpu": {gpu}}, offered(n.want(policy("p", gpuPool)).settle()))
	})
	t.Run("a member that the host uses", func(t *testing.T) {
		n := start(t, sharing(nic))
		require.NoError(t, n.AddAddress("eth5", "198.51.100.7/24"))
		requireProblem(t, n.want(policy("p", gpuPool)).settle(), v1alpha1.ReasonIOMMUGroupNotViable, gpu, "0000:05:00.2", "eth5")
		require.Empty(t, n.Writes())
	})
	t.Run("a member in an earlier pool", func(t *testing.T) {
		p := start(t, sharing(nic)).want(policy("p", "resourceName: example.com/nic, match: {kind: NIC, interfaces: [eth5]}", gpuPool)).settle()
		requireProblem(t, p, v1alpha1.ReasonIOMMUGroupNotViable, "example.com/nic")
	})
	t.Run("a member that a later pool wants", func(t *testing.T) {
		p := start(t, sharing(nic)).want(policy("p", gpuPool, "resourceName: example.com/nic, match: {kind: NIC, interfaces: [eth5]}")).settle()
		require.Equal(t, map[string][]string{"gpu": {gpu}}, offered(p))
	})
	t.Run("an excluded member", func(t *testing.T) {
		p := start(t, workstation()).want(policy("p", "resourceName: example.com/gpu, mode: VFIO, match: {kind: GPU, exclude: ['05:00.1']}")).plan()
		requireProblem(t, p, v1alpha1.ReasonIOMMUGroupNotViable, audio, "excludes")
	})
}

func TestPoolsThatCannotBeHad(t *testing.T) {
	n := start(t, workstation())
	for _, test := range []struct {
		name, pool string
		reason     v1alpha1.Reason
		naming     string
	}{
		{"more VFs than the card has", onPort0("x", "sriov: {numVFs: 9}"), v1alpha1.ReasonVFCreationFailed, "it allows 8"},
		{"VFs without SR-IOV", "resourceName: example.com/x, match: {kind: GPU}, mode: VFIO, sriov: {numVFs: 1}", v1alpha1.ReasonUnsupportedDevice, gpu},
		{"RDMA without a device", "resourceName: example.com/x, match: {kind: NIC, interfaces: [eno1]}, sriov: {numVFs: 1}, rdma: true", v1alpha1.ReasonDeviceNodeMissing, "RDMA"},
		{"a disk for containers", "resourceName: example.com/x, match: {kind: Other, deviceIDs: [a80a]}", v1alpha1.ReasonUnsupportedDevice, "mode: VFIO"},
		{"too few units", onPort0("x", "sriov: {numVFs: 2}, minPerNode: 3"), v1alpha1.ReasonInsufficientDevices, "has 2"},
	} {
		t.Run(test.name, func(t *testing.T) {
			p := n.want(policy("p", test.pool, "resourceName: example.com/good, match: {kind: NIC, addresses: ['04:00.1']}")).plan()
			requireProblem(t, p, test.reason, test.naming)
			require.Equal(t, 1, counts(p)["good"], "one wrong pool must not stop another")
		})
	}
}

func TestANodeIsLimitedInUnits(t *testing.T) {
	inv := &device.Inventory{Families: family.All(), Vendors: family.Vendors()}
	for bus := range 3 {
		inv.Devices = append(inv.Devices, &device.Function{
			Address: fmt.Sprintf("0000:%d0:00.0", bus+1), Kind: v1alpha1.KindNIC, SRIOV: &device.SRIOV{TotalVFs: 1024},
		})
	}
	wide := policy("p", "resourceName: example.com/x, match: {kind: NIC}, sriov: {numVFs: 1024}")
	p := plan.Make(plan.Input{Inventory: inv, Spec: v1alpha1.DeviceNodeSpec{Policies: []v1alpha1.AssignedPolicy{wide}}})
	require.Equal(t, v1alpha1.MaxUnitsPerNode, counts(p)["x"])
	require.Len(t, p.Steps, 2)
	requireProblem(t, p, v1alpha1.ReasonTooManyUnits, "0000:30:00.0")
}

func TestNamingAVFDoesNotNameTheUplink(t *testing.T) {
	n := start(t, workstation())
	require.NoError(t, n.SetNumVFs(simhost.UplinkAddress, 1))
	vf := n.state(simhost.UplinkAddress).VFs[0]
	p := n.want(policy("p", fmt.Sprintf("resourceName: example.com/x, match: {kind: NIC, addresses: [%q]}, sriov: {mtu: 9000}", vf))).settle()
	require.Equal(t, 1500, n.state(simhost.UplinkAddress).MTU)
	requireProblem(t, p, v1alpha1.ReasonDeviceInUse, simhost.UplinkAddress)
}

func TestAnNVSwitchIsNoBridge(t *testing.T) {
	const nvswitch = "0000:07:00.0"
	n := start(t, workstation(simhost.Device{Address: nvswitch, Class: "068000", Vendor: "10de", ID: "22a3"}))
	p := n.want(policy("p", "resourceName: example.com/x, match: {kind: Other, deviceIDs: ['22a3']}, mode: VFIO")).settle()
	require.Equal(t, map[string][]string{"x": {nvswitch}}, offered(p))
}
