package plan_test

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

func vfs(count int) v1alpha1.AssignedPolicy {
	return policy("p", onPort0("x", fmt.Sprintf("sriov: {numVFs: %d}", count)))
}

// serving returns a node that serves two VFs as example.com/x.
func serving(t *testing.T) *node {
	n := start(t, workstation())
	p := n.want(vfs(2)).settle()
	require.Nil(t, p.Change, "a first set-up needs no slot")
	require.Equal(t, map[string][]string{"x": {vf0, vf1}}, offered(p))
	return n
}

func requirePhase(t *testing.T, p *plan.Plan, phase v1alpha1.ChangePhase) {
	t.Helper()
	require.NotNil(t, p.Change)
	require.Equal(t, phase, p.Change.Phase)
}

func TestAChangeGoesThroughItsPhases(t *testing.T) {
	n := serving(t)
	n.hold(vf1, "x", "job")

	waiting := n.want(vfs(3)).settle()
	requirePhase(t, waiting, v1alpha1.ChangeWaiting)
	require.Equal(t, []string{"p"}, waiting.Change.Policies)
	require.Len(t, offered(waiting)["x"], 2, "a node that waits keeps serving")
	require.Equal(t, 3, counts(waiting)["x"])

	n.in.Spec.Slot = &v1alpha1.Slot{Change: "another"}
	requirePhase(t, n.settle(), v1alpha1.ChangeWaiting)

	draining := n.grant(waiting).settle()
	requirePhase(t, draining, v1alpha1.ChangeDraining)
	require.Equal(t, waiting.Change.Hash, draining.Change.Hash)
	require.Equal(t, []v1alpha1.Holder{{Device: vf1, Namespace: "default", Pod: "job"}}, draining.Change.Holders)
	require.Empty(t, offered(draining))
	require.Equal(t, vf1, draining.Pools[0].Retired[0].ID, "the holder's container can still restart")
	require.Len(t, n.state(port0).VFs, 2)

	n.release(vf1)
	done := n.settle()
	require.Nil(t, done.Change)
	require.Len(t, offered(done)["x"], 3)

	n.want(vfs(2)).grant(n.settle()).settle()
	requirePhase(t, n.want(vfs(3)).settle(), v1alpha1.ChangeWaiting)
	require.NotEqual(t, waiting.Change.Hash, n.plan().Change.Hash, "an old grant must not serve again")
}

func TestOnlyTheAffectedUnitsAreDrained(t *testing.T) {
	n := serving(t)
	n.hold(vf0, "x", "bystander")
	n.hold(vf1, "x", "job")
	other := policy("other", "resourceName: example.com/other, match: {kind: NIC, addresses: ['04:00.1']}, sriov: {numVFs: 1}")
	taker := policy("taker", onPort0("dpdk", "sriov: {vfs: '1'}, mode: VFIO"))
	taker.Drain = v1alpha1.DrainWait

	p := n.want(taker, vfs(2), other).settle()
	require.Len(t, offered(p)["other"], 1, "another card does not wait for the slot")
	require.Equal(t, []string{"p", "taker"}, p.Change.Policies, "the owners before and after")
	require.Equal(t, v1alpha1.DrainWait, p.Change.Drain, "the most cautious")

	p = n.grant(p).settle()
	require.Equal(t, []v1alpha1.Holder{{Device: vf1, Namespace: "default", Pod: "job"}}, p.Change.Holders)
	require.Equal(t, []string{vf0}, offered(p)["x"])
}

func TestAManualDrainWaitsForApprovalEvenWhenIdle(t *testing.T) {
	n := serving(t)
	manual := func(count int) v1alpha1.AssignedPolicy {
		p := vfs(count)
		p.Drain = v1alpha1.DrainManual
		return p
	}
	unapproved := n.want(manual(3)).grant(n.settle()).settle()
	requirePhase(t, unapproved, v1alpha1.ChangeWaiting)
	require.Len(t, offered(unapproved)["x"], 2, "nothing is taken away before the approval")

	edited := n.want(manual(4)).settle()
	require.NotEqual(t, unapproved.Change.Hash, edited.Change.Hash)
	require.Len(t, offered(n.approve(edited).settle())["x"], 4)
}

func TestAChangeThatTurnsManualWaitsForApproval(t *testing.T) {
	n := serving(t)
	n.hold(vf0, "x", "job")
	n.want(vfs(3)).grant(n.settle()).settle()
	manual := vfs(3)
	manual.Drain = v1alpha1.DrainManual
	n.release(vf0)
	requirePhase(t, n.want(manual).settle(), v1alpha1.ChangeDraining)
	require.Len(t, n.state(port0).VFs, 2)

	n.in.Spec.Slot.Approved = true
	require.Len(t, offered(n.settle())["x"], 3)
}

func TestAFailedChangeStaysOpenUntilItIsReverted(t *testing.T) {
	n := serving(t)
	n.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpNumVFs && w.Value == "8" {
			return syscall.ENOMEM
		}
		return apply()
	})
	failed := n.want(vfs(8)).grant(n.settle()).settle()
	requirePhase(t, failed, v1alpha1.ChangeFailed)
	requireProblem(t, failed, v1alpha1.ReasonVFCreationFailed, port0, "above-4G")

	healed := n.want(vfs(2)).settle()
	require.Nil(t, healed.Change)
	require.Len(t, offered(healed)["x"], 2)
}

func TestRevertingDuringADrainOffersTheUnitsAgain(t *testing.T) {
	n := serving(t)
	n.hold(vf0, "x", "job")
	writes := len(n.Writes())
	n.want(vfs(3)).grant(n.settle()).settle()

	p := n.want(vfs(2)).settle()
	require.Nil(t, p.Change)
	require.Len(t, offered(p)["x"], 2)
	require.Len(t, n.Writes(), writes)
}

func TestAnImpossibleEditTakesNothingAway(t *testing.T) {
	hardware := workstation()
	hardware.NoIOMMU = true
	n := start(t, hardware)
	n.want(vfs(2)).settle()
	for _, edit := range []v1alpha1.AssignedPolicy{vfs(80), policy("p", onPort0("x", "sriov: {numVFs: 2}, mode: VFIO"))} {
		p := n.want(edit).settle()
		require.NotEmpty(t, p.Problems)
		require.Nil(t, p.Change)
		require.Len(t, offered(p)["x"], 2)
	}
}

func TestAfterARebootOnlyWhatStoodComesBackUnasked(t *testing.T) {
	n := serving(t)
	n.hold(vf0, "x", "job")
	require.NoError(t, n.Reboot())
	first := n.plan()
	require.Nil(t, first.Change)
	require.Len(t, offered(n.settle())["x"], 2)

	n.release(vf0)
	waiting := n.want(vfs(4)).settle()
	require.NoError(t, n.Reboot())
	p := n.settle()
	require.Len(t, offered(p)["x"], 2, "a reboot must not get round a paused rollout")
	require.Equal(t, waiting.Change.Hash, p.Change.Hash)
}

func TestReboots(t *testing.T) {
	withoutIOMMU := func(t *testing.T, reboot v1alpha1.RebootMode) *node {
		hardware := workstation()
		hardware.KernelArguments = "quiet"
		p := policy("gpus", gpuPool)
		p.Reboot = reboot
		return start(t, hardware).want(p)
	}
	t.Run("the argument is named if it is not staged", func(t *testing.T) {
		p := withoutIOMMU(t, v1alpha1.RebootIfNeeded).settle()
		requireProblem(t, p, v1alpha1.ReasonIOMMUDisabled, gpu, "intel_iommu=on")
		require.Nil(t, p.Change)
	})
	t.Run("any policy on the node can forbid one", func(t *testing.T) {
		n := withoutIOMMU(t, v1alpha1.RebootIfNeeded)
		require.NoError(t, n.ConfigureBoot("intel_iommu=on"))
		p := n.want(n.in.Spec.Policies[0], vfs(1)).settle()
		requireProblem(t, p, v1alpha1.ReasonRebootRequired, "intel_iommu=on")
		require.Nil(t, p.Change)
	})
	t.Run("it needs a slot and a drain", func(t *testing.T) {
		n := withoutIOMMU(t, v1alpha1.RebootIfNeeded)
		nics := vfs(1)
		nics.Reboot = v1alpha1.RebootIfNeeded
		n.want(n.in.Spec.Policies[0], nics).settle()
		n.hold(vf0, "x", "job")
		require.NoError(t, n.ConfigureBoot("intel_iommu=on"))
		boot := n.BootID()

		p := n.grant(n.settle()).settle()
		requirePhase(t, p, v1alpha1.ChangeDraining)
		require.Equal(t, []string{"gpus", "p"}, p.Change.Policies)
		require.Empty(t, offered(p))
		require.Equal(t, boot, n.BootID())

		n.release(vf0)
		p = n.settle()
		requirePhase(t, p, v1alpha1.ChangeDraining)
		require.True(t, p.Change.Reboot)
		require.Equal(t, boot, n.BootID(), "the pods without devices have yet to leave")

		n.in.Spec.Slot.Drained = true
		requirePhase(t, n.plan(), v1alpha1.ChangeRebooting)
		p = n.settle()
		require.Nil(t, p.Change)
		require.Equal(t, map[string][]string{"gpu": {gpu}, "x": {vf0}}, offered(p))
	})
	t.Run("one that does not help is not repeated", func(t *testing.T) {
		n := withoutIOMMU(t, v1alpha1.RebootIfNeeded)
		require.NoError(t, n.Files().WriteFile("/etc/default/grub", []byte(`GRUB_CMDLINE_LINUX="intel_iommu=on"`), 0o644))
		before := n.BootID()
		p := n.finish()
		require.NotEqual(t, before, n.BootID())
		requirePhase(t, p, v1alpha1.ChangeFailed)
		requireProblem(t, p, v1alpha1.ReasonRebootFailed, "intel_iommu=on")

		after := n.BootID()
		n.settle()
		require.Equal(t, after, n.BootID())
		require.Nil(t, n.want().settle().Change)
	})
}

func TestAnEditThatNeedsMissingDeviceFilesTakesNothingAway(t *testing.T) {
	hardware := workstation()
	hardware.MissingModules = []string{"vhost_net"}
	n := start(t, hardware)
	pool := func(more string) v1alpha1.AssignedPolicy {
		return policy("p", "resourceName: example.com/x, match: {kind: NIC, interfaces: [eno1]}, sriov: {numVFs: 2}, "+more)
	}
	n.want(pool("")).finish()
	for edit, naming := range map[string]string{"rdma: true": "RDMA", "vhostNet: true": "vhost_net"} {
		p := n.want(pool(edit)).settle()
		requireProblem(t, p, v1alpha1.ReasonDeviceNodeMissing, naming)
		require.Nil(t, p.Change)
		require.Len(t, offered(p)["x"], 2, edit)
	}
}

func TestADeviceThatComesLateBringsNoSecondReboot(t *testing.T) {
	hardware := workstation()
	hardware.KernelArguments = "quiet"
	n := start(t, hardware)
	require.NoError(t, n.Files().WriteFile("/etc/default/grub", []byte(`GRUB_CMDLINE_LINUX="intel_iommu=on"`), 0o644))
	require.NoError(t, n.SetNumVFs(port0, 1))
	existing := policy("p", onPort0("x", "sriov: {}, mode: VFIO"))
	existing.Reboot = v1alpha1.RebootIfNeeded
	before := n.BootID()
	n.want(existing).finish()
	require.NotEqual(t, before, n.BootID())

	require.NoError(t, n.SetNumVFs(port0, 1)) // As a service of the host does, after the agent has started.
	p := n.settle()
	require.Empty(t, p.Steps)
	requireProblem(t, p, v1alpha1.ReasonRebootFailed, "intel_iommu=on")
}

// Some drivers, such as iavf, register an interface well after they have bound.
func TestAVFIsNotOfferedBeforeItsMTUCanBeSet(t *testing.T) {
	n := start(t, workstation())
	require.NoError(t, n.SetNumVFs(port0, 2))
	n.want(policy("p", onPort0("x", "sriov: {mtu: 1500}"))).plan()
	for _, f := range n.in.Inventory.Functions() {
		if f.Address == vf1 {
			f.Net = device.Net{}
		}
	}
	p := plan.Make(n.in)
	require.Equal(t, map[string][]string{"x": {vf0}}, offered(p))
	require.Equal(t, 2, counts(p)["x"])
	requireProblem(t, p, v1alpha1.ReasonConfiguring, port0, "interface")

	n.remember(p)
	require.Len(t, offered(n.settle())["x"], 2)
}

func TestANodeIsNotRebootedUnderAnotherPlugin(t *testing.T) {
	hardware := workstation()
	hardware.KernelArguments = "quiet"
	n := start(t, hardware)
	require.NoError(t, n.ConfigureBoot("intel_iommu=on"))
	gpus := policy("gpus", gpuPool)
	gpus.Reboot = v1alpha1.RebootIfNeeded
	n.in.Usage.ForeignResources = map[string]bool{"example.com/gpu": true}

	p := n.want(gpus).settle()
	requireProblem(t, p, v1alpha1.ReasonForeignOwner)
	require.Nil(t, p.Change)

	n.in.Usage.ForeignResources = nil
	requirePhase(t, n.settle(), v1alpha1.ChangeWaiting)
}
