package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

func TestAHeldUnitIsNotOfferedUnderANewName(t *testing.T) {
	n := serving(t)
	n.hold(vf0, "x", "job")
	p := n.want(policy("p", onPort0("y", "sriov: {numVFs: 2}"))).finish()
	require.Equal(t, map[string][]string{"y": {vf1}}, offered(p))
	requireProblem(t, p, v1alpha1.ReasonDeviceHeld, vf0, "default/job")

	n.release(vf0)
	require.Equal(t, map[string][]string{"y": {vf0, vf1}}, offered(n.settle()))
}

func TestAPoolIsWithheldWhileAHeldIDIsUnknown(t *testing.T) {
	n := start(t, workstation())
	n.hold("17", "gpu", "vm")
	p := n.want(policy("p", gpuPool)).settle()
	requireProblem(t, p, v1alpha1.ReasonUnknownHolder, "default/vm", `"17"`)
	require.Empty(t, n.Writes())
}

func TestAnotherPluginsDevicesAreLeftAlone(t *testing.T) {
	for _, resource := range []string{"example.com/x", "intel.com/other-name"} {
		t.Run(resource, func(t *testing.T) {
			n := start(t, workstation())
			require.NoError(t, n.SetNumVFs(port0, 2))
			n.in.Usage.ForeignResources = map[string]bool{resource: true}
			n.in.Usage.ForeignDevices = map[string]string{vf0: resource, vf1: resource}
			for _, count := range []int{4, 2} {
				p := n.want(vfs(count)).settle()
				requireProblem(t, p, v1alpha1.ReasonForeignOwner, resource)
				require.Empty(t, offered(p))
				require.Nil(t, p.Change)
			}

			n.in.Usage.ForeignResources, n.in.Usage.ForeignDevices = nil, nil
			require.Len(t, offered(n.settle())["x"], 2)
			require.Empty(t, n.Writes(), "a host that matches is adopted with no step")
		})
	}
}

func TestNothingChangesWhileTheKubeletIsSilent(t *testing.T) {
	n := serving(t)
	writes := len(n.Writes())
	n.in.Usage.Unknown = "no answer"
	requireProblem(t, n.want().settle(), v1alpha1.ReasonKubeletUnreachable, "no answer")
	require.Len(t, n.Writes(), writes)
}

func TestRestorePutsEverythingBack(t *testing.T) {
	n := start(t, workstation())
	require.NoError(t, n.SetNumVFs(port0, 2))
	require.NoError(t, n.Rebind(vf1, "vfio-pci"))
	require.NoError(t, n.SetMTU(n.state(vf0).Interface, 1400))
	require.NoError(t, n.SetMTU("enp4s0f1np1", 4000))
	require.NoError(t, n.SetLinkUp("enp4s0f1np1", true))
	found := n.snapshot()

	p := n.want(policy("p", gpuPool,
		onPort0("a", "sriov: {numVFs: 6, vfs: '0-2', mtu: 9000}"), onPort0("b", "sriov: {numVFs: 6}, mode: VFIO"),
		"resourceName: example.com/c, match: {kind: NIC, addresses: ['04:00.1']}, mode: VFIO",
	)).settle()
	require.Empty(t, p.Problems)
	require.Equal(t, map[string]int{"gpu": 1, "a": 3, "b": 3, "c": 1}, counts(p))
	require.Equal(t, 9000, n.state(port0).MTU)
	require.Equal(t, 9000, n.state(vf1).MTU)
	require.True(t, n.state(port0).Up)

	p = n.want().finish()
	require.Empty(t, found.Diff(n.snapshot()))
	require.Empty(t, p.Policies)
	require.Empty(t, p.Labels)
	require.Empty(t, p.State.Originals)
}

func TestRestoreWaitsForHoldersAndNeverEvicts(t *testing.T) {
	n := serving(t)
	n.hold(vf0, "x", "job")
	n.want(vfs(3)).grant(n.settle()).settle()

	p := n.want().settle()
	require.Equal(t, v1alpha1.DrainWait, p.Change.Drain)
	require.Empty(t, offered(p))
	require.Equal(t, []string{"p"}, p.Policies)
	requireProblem(t, p, v1alpha1.ReasonRestoring, "default/job")
	require.Len(t, n.state(port0).VFs, 2)

	successor := n.want(policy("next", onPort0("y", "sriov: {numVFs: 4}"))).settle()
	require.Equal(t, v1alpha1.DrainWait, successor.Change.Drain)

	n.release(vf0)
	require.Empty(t, n.want().finish().Policies)
	require.Empty(t, n.state(port0).VFs)
}

func TestRetainLeavesTheHardware(t *testing.T) {
	n := serving(t)
	n.in.Spec.Released = []v1alpha1.ReleasedPolicy{{Name: "p", DeletionPolicy: v1alpha1.DeletionRetain}}
	p := n.want().settle()
	require.Empty(t, p.Policies)
	require.Empty(t, offered(p))
	require.Len(t, n.state(port0).VFs, 2)
}

func TestAHandEditIsRepairedAndNotTakenForTheOriginal(t *testing.T) {
	n := start(t, workstation())
	require.NoError(t, n.SetNumVFs(port0, 2))
	found := n.snapshot()
	n.want(vfs(2)).settle()

	for _, edit := range []func() error{
		func() error { return n.Rebind(vf0, "vfio-pci") },
		func() error { return n.Rebind(vf1, "") },
		func() error { return n.SetNumVFs(port0, 5) },
	} {
		require.NoError(t, edit())
		require.Nil(t, n.plan().Change)
		require.Len(t, offered(n.settle())["x"], 2)
	}
	n.want().finish()
	require.Empty(t, found.Diff(n.snapshot()))
}

func TestAVFInAPodStaysAsItWasSeen(t *testing.T) {
	hardware := workstation()
	hardware.ExclusiveRDMA = true
	n := start(t, hardware)
	before := n.want(policy("p", onPort0("x", "sriov: {numVFs: 2, mtu: 9000}, rdma: true"))).settle()
	pod, err := n.Spawn("job", "")
	require.NoError(t, err)
	require.NoError(t, pod.TakeInterface(vf0))

	after := n.settle()
	require.Empty(t, after.Steps)
	require.Equal(t, before.Pools[0].Units, after.Pools[0].Units)

	p := n.want(vfs(3)).grant(n.settle()).settle()
	require.Contains(t, p.Change.Holders[0].Description, "network namespace", "it is held even if the kubelet does not say so")
}

func TestAPodIsNotEvictedForItsOwnMTU(t *testing.T) {
	n := start(t, workstation())
	n.want(policy("p", onPort0("x", "sriov: {numVFs: 1, mtu: 9000}"))).settle()
	n.hold(vf0, "x", "job")
	require.NoError(t, n.SetMTU(n.state(vf0).Interface, 1400))
	require.Nil(t, n.settle().Change)

	n.release(vf0)
	n.settle()
	require.Equal(t, 9000, n.state(vf0).MTU)
}

func TestAUnitThatAStrangerHasIsNotOfferedUntilItIsFree(t *testing.T) {
	n := start(t, workstation())
	require.NoError(t, n.SetNumVFs(port0, 3))
	require.NoError(t, n.Rebind(vf2, "vfio-pci"))
	stranger, err := n.Spawn("router", "")
	require.NoError(t, err)
	require.NoError(t, stranger.TakeInterface(vf0))
	n.in.Usage.Holders[vf2] = []plan.Holder{{Holder: v1alpha1.Holder{Description: "process 7 (qemu)"}}}

	p := n.want(policy("p", onPort0("dpdk", "sriov: {vfs: '2'}, mode: VFIO"), onPort0("x", "sriov: {}"))).settle()
	require.Equal(t, map[string][]string{"x": {vf1}}, offered(p))
	requireProblem(t, p, v1alpha1.ReasonDeviceHeld, vf0, "network namespace")

	require.NoError(t, stranger.Exit())
	n.release(vf2)
	require.Equal(t, map[string][]string{"x": {vf0, vf1}, "dpdk": {vf2}}, offered(n.settle()))
}

func TestACardsFirstVFsDisturbNoUserOfTheCardItself(t *testing.T) {
	n := start(t, workstation())
	n.in.Usage.Holders[port0] = []plan.Holder{{Holder: v1alpha1.Holder{Description: "process 7 (ibacm)"}}}
	require.Len(t, offered(n.want(vfs(2)).settle())["x"], 2)
}

func TestARuntimeWithoutCDIIsNamed(t *testing.T) {
	n := start(t, workstation())
	configuration := "version = 2\n[plugins.'io.containerd.grpc.v1.cri']\nenable_cdi = false\n"
	require.NoError(t, n.Files().WriteFile("/etc/containerd/config.toml", []byte(configuration), 0o644))
	require.Empty(t, n.settle().Problems, "a node without pools has no use for CDI")
	requireProblem(t, n.want(vfs(1)).settle(), v1alpha1.ReasonCDIDisabled, "enable_cdi", "/etc/containerd/config.toml")
}

func TestAVendorsOwnDRADriverKeepsItsGPUs(t *testing.T) {
	n := start(t, simhost.H100(2))
	n.in.Usage.ForeignGPUs = map[string]string{"10de": "gpu.nvidia.com"}
	for _, fields := range []string{"mode: Container", "mig: {profile: 1g.10gb}"} {
		p := n.want(policy("p", gpus("x", fields))).settle()
		requireProblem(t, p, v1alpha1.ReasonForeignOwner, "gpu.nvidia.com")
		require.Empty(t, offered(p))
		require.Empty(t, p.State.Originals)
	}
	n.in.Usage.ForeignGPUs = nil
	require.Len(t, offered(n.settle())["x"], 14)
}
