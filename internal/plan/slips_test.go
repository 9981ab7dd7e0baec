package plan_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

// These tests make the slips of an admin's hand.

const twoVFs = "sriov: {numVFs: 2}"

func onPort1(name, more string) string {
	return "resourceName: example.com/" + name + ", match: {kind: NIC, addresses: ['04:00.1']}, " + more
}

func withPriority(priority int32, p v1alpha1.AssignedPolicy) v1alpha1.AssignedPolicy {
	p.Priority = &priority
	return p
}

// requireUntouched settles, and checks that the node writes nothing and offers what it did.
func (n *node) requireUntouched(before *plan.Plan) *plan.Plan {
	writes := len(n.Writes())
	p := n.settle()
	require.Equal(n.t, offered(before), offered(p))
	require.Len(n.t, n.Writes(), writes)
	return p
}

func TestWhateverTakesAUnitAwayNeedsASlot(t *testing.T) {
	for name, c := range map[string]struct {
		next     []v1alpha1.AssignedPolicy
		policies []string
		summary  string
		after    map[string][]string
	}{
		"a deletion":  {nil, []string{"p"}, "withdraw 2 of example.com/x", map[string][]string{}},
		"a rename":    {[]v1alpha1.AssignedPolicy{policy("p", onPort0("y", twoVFs))}, []string{"p"}, "as example.com/y", map[string][]string{"y": {vf0, vf1}}},
		"another API": {[]v1alpha1.AssignedPolicy{policy("p", onPort0("x", twoVFs+", api: DRA"))}, []string{"p"}, "through DRA", map[string][]string{"x": {vf0, vf1}}},
		"a narrowing": {[]v1alpha1.AssignedPolicy{policy("p", onPort0("x", "sriov: {numVFs: 2, vfs: '0'}"))}, []string{"p"}, "withdraw 1 of", map[string][]string{"x": {vf0}}},
		"an override": {[]v1alpha1.AssignedPolicy{policy("rival", onPort0("y", twoVFs)), vfs(2)}, []string{"p", "rival"}, "as example.com/y", map[string][]string{"y": {vf0, vf1}}},
	} {
		t.Run(name, func(t *testing.T) {
			n := serving(t)
			before := n.settle()
			waiting := n.want(c.next...).requireUntouched(before)
			requirePhase(t, waiting, v1alpha1.ChangeWaiting)
			require.Equal(t, c.policies, waiting.Change.Policies)
			require.Contains(t, waiting.Change.Summary, c.summary)
			require.Empty(t, waiting.Change.Held)
			require.Equal(t, v1alpha1.API(""), waiting.Pools[len(waiting.Pools)-1].API, "the pool is what it was")

			require.NoError(t, n.Reboot())
			require.Equal(t, offered(before), offered(n.settle()), "a reboot must not get round the budget")

			done := n.grant(waiting).settle()
			require.Nil(t, done.Change)
			require.Equal(t, c.after, offered(done))
		})
	}
}

func TestWhatTakesNothingAwayNeedsNoSlot(t *testing.T) {
	n := serving(t)
	before := n.settle()
	renamed := policy("renamed", onPort0("x", twoVFs))
	renamed.Drain = v1alpha1.DrainManual
	p := n.want(renamed).requireUntouched(before)
	require.Nil(t, p.Change)
	require.Equal(t, []string{"renamed"}, p.Policies)

	n.in.Spec.Released = []v1alpha1.ReleasedPolicy{{Name: "renamed", DeletionPolicy: v1alpha1.DeletionRetain, Manual: true}}
	p = n.want().settle()
	require.Nil(t, p.Change, "Retain lets go at once")
	require.Empty(t, offered(p))
}

func TestAPolicyUnderANewNameTakesOverAllThatIsToBeRestored(t *testing.T) {
	n := start(t, workstation())
	found, pool := n.snapshot(), onPort0("x", twoVFs+", mode: VFIO")
	before := n.want(policy("old", pool)).settle()
	require.Equal(t, []string{"new"}, n.want(policy("new", pool)).requireUntouched(before).Policies)
	n.requireRestored()
	require.Empty(t, found.Diff(n.snapshot()))
}

func TestAPolicyThatHasLeftStillHasASay(t *testing.T) {
	n := serving(t)
	before := n.settle()
	n.hold(vf0, "x", "job")
	n.in.Spec.Released = []v1alpha1.ReleasedPolicy{{Name: "p", DeletionPolicy: v1alpha1.DeletionRestore, Manual: true}}
	waiting := n.want().settle()
	require.True(t, waiting.Change.NeedsApproval())
	requirePhase(t, n.grant(waiting).requireUntouched(before), v1alpha1.ChangeWaiting)

	n.in.Spec.Released[0].Manual = false
	n.settle()
	draining := n.settle()
	requirePhase(t, draining, v1alpha1.ChangeDraining)
	require.Equal(t, v1alpha1.DrainWait, draining.Change.Drain, "Restore never evicts")

	n.release(vf0)
	require.Empty(t, n.settle().Policies)
}

func TestARenameKeepsItsSlotUntilTheHeldUnitsHaveMoved(t *testing.T) {
	n := serving(t)
	n.hold(vf0, "x", "job")
	n.want(policy("p", onPort0("y", twoVFs)))
	p := n.finish()
	requirePhase(t, p, v1alpha1.ChangeDraining)
	require.Equal(t, []v1alpha1.Holder{{Device: vf0, Namespace: "default", Pod: "job", WaitOnly: true}}, p.Change.Holders)

	n.release(vf0)
	require.Nil(t, n.settle().Change)
}

func TestAStepOnACardThatTheHostUsesNeedsASlot(t *testing.T) {
	n := start(t, workstation())
	n.want(policy("p", "resourceName: example.com/x, match: {kind: NIC, interfaces: [eno1]}, sriov: {numVFs: 2}"))
	waiting := n.requireUntouched(&plan.Plan{})
	requirePhase(t, waiting, v1alpha1.ChangeWaiting)
	require.Len(t, offered(n.grant(waiting).settle())["x"], 2)

	require.NoError(t, n.Reboot())
	p := n.settle()
	require.Nil(t, p.Change, "what stood before a reboot comes back unasked")
	require.Len(t, offered(p)["x"], 2)
}

func TestAnEditThatEmptiesAPoolIsHeld(t *testing.T) {
	for name, pool := range map[string]string{
		"a mistyped interface":  "resourceName: example.com/x, match: {kind: NIC, interfaces: [enp4s0f0np9]}, " + twoVFs,
		"a lost number of VFs":  onPort0("x", "sriov: {}"),
		"an optional pool, too": "resourceName: example.com/x, minPerNode: 0, match: {kind: NIC, deviceIDs: ['1071']}, " + twoVFs,
	} {
		t.Run(name, func(t *testing.T) {
			n := serving(t)
			before := n.settle()
			held := n.want(policy("p", pool, onPort1("new", twoVFs))).requireUntouched(before)
			require.Contains(t, held.Change.Held, "example.com/x")
			requirePhase(t, n.grant(held).requireUntouched(before), v1alpha1.ChangeWaiting)

			done := n.approve(held).settle()
			require.Nil(t, done.Change)
			require.Empty(t, offered(done)["x"])
			require.Len(t, offered(done)["new"], 2)
		})
	}
}

func TestASlipDuringADrainDoesNotRideOnItsSlot(t *testing.T) {
	for name, slip := range map[string]v1alpha1.AssignedPolicy{
		"one that is held":    policy("p", onPort0("x", "sriov: {}")),
		"one that is refused": vfs(80),
	} {
		t.Run(name, func(t *testing.T) {
			n := serving(t)
			n.hold(vf0, "x", "job")
			granted := n.want(vfs(3)).grant(n.settle()).settle()

			p := n.want(slip).settle()
			require.Equal(t, granted.Change.Hash, p.Change.Hash)
			require.Equal(t, v1alpha1.DrainWait, p.Change.Drain, "no pod is evicted for what is no longer wanted")
			require.NotZero(t, len(p.Queued)+len(p.Problems))

			n.release(vf0)
			n.settle()
			require.Len(t, offered(n.settle())["x"], 3)
		})
	}
}

func TestAnEditThatCannotWorkIsRefusedBeforeAnyDrain(t *testing.T) {
	t.Run("an MTU past the card's limit", func(t *testing.T) {
		n := serving(t)
		before := n.settle()
		for _, sriov := range []string{"sriov: {numVFs: 2, mtu: 10000}", "sriov: {numVFs: 3, mtu: 10000}"} {
			p := n.want(policy("p", onPort0("x", sriov))).requireUntouched(before)
			requireProblem(t, p, v1alpha1.ReasonUnsupportedDevice, "10000", "9978")
			require.Nil(t, p.Change)
		}
	})
	t.Run("a GPU's slices", func(t *testing.T) {
		n := start(t, simhost.H100(2))
		before := n.want(policy("p", gpus("x", "mig: {profile: 1g.10gb}"))).settle()
		require.Len(t, offered(before)["x"], 14)
		for edit, reason := range map[string]v1alpha1.Reason{
			"mig: {profile: 1g.11gb}":                            v1alpha1.ReasonUnsupportedDevice,
			"mig: {profile: 1g.10gb}, sharing: {replicas: 5000}": v1alpha1.ReasonTooManyUnits,
		} {
			p := n.want(policy("p", gpus("x", edit))).requireUntouched(before)
			requireProblem(t, p, reason)
			require.Nil(t, p.Change)
		}
	})
}

func TestAPoolsNameDoesNotComeToMeanASmallerDevice(t *testing.T) {
	n := instincts(t)
	whole, parts := gpus("whole", ""), onInstinct0("parts", "partition: {compute: CPX, memory: NPS4}")
	before := n.want(policy("p", whole)).settle()
	p := n.want(policy("parts", parts), policy("p", whole)).requireUntouched(before)
	requireProblem(t, p, v1alpha1.ReasonUnsupportedDevice, instinct1, "example.com/whole")
	require.Nil(t, p.Change)

	p = n.want(policy("parts", parts, gpus("quarters", "partition: {memory: NPS4}")), policy("p", whole)).finish()
	require.Equal(t, map[string]int{"parts": 8, "quarters": 4, "whole": 0}, counts(p))
}

func TestARefusedMemoryModeLeavesAHiveAtRest(t *testing.T) {
	n := instincts(t)
	require.NoError(t, n.SetComputePartition(instinct1, "DPX"))
	pools := func(partition string) v1alpha1.AssignedPolicy {
		return policy("p", onInstinct0("parts", partition), onGPU(instinct1, "halves", ""))
	}
	before := n.want(pools("partition: {compute: CPX}")).settle()
	require.Nil(t, n.want(pools(cpxNPS4)).requireUntouched(before).Change)
}

func TestEqualPrioritiesThatDisagreeAreAConflict(t *testing.T) {
	n := serving(t)
	incumbent := withPriority(0, vfs(2))
	before := n.want(incumbent).settle()
	for _, pool := range []string{onPort0("y", twoVFs), onPort0("x", "sriov: {numVFs: 3}")} {
		first, last := withPriority(0, policy("aaa", pool)), withPriority(0, policy("zzz", pool))
		for rival, policies := range map[string][]v1alpha1.AssignedPolicy{"aaa": {first, incumbent}, "zzz": {incumbent, last}} {
			p := n.want(policies...).requireUntouched(before)
			require.Nil(t, p.Change)
			requireProblem(t, p, v1alpha1.ReasonPolicyConflict, rival, "priority")
			require.Equal(t, []string{rival}, p.Problems[0].Policies)
		}
	}
	require.Empty(t, n.want(withPriority(0, policy("aaa", onPort0("x", twoVFs))), incumbent).settle().Problems, "these agree")
}

func TestADriverIsNotReplacedForATie(t *testing.T) {
	n, old := installed(t)
	incumbent, _ := withDriver("1")
	rival, digest := withDriver("2")
	rival.Name, rival.Pools = "aaa", nil
	p := n.want(withPriority(0, rival), withPriority(0, incumbent)).operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: old, Ready: true})
	requireProblem(t, p, v1alpha1.ReasonPolicyConflict, "aaa", "driver")
	require.Nil(t, p.Change)
	require.Empty(t, p.Steps)
}

func TestAChangeThatLeavesAPoolShortHasFailed(t *testing.T) {
	n := bareH100s(t, 2)
	with, digest := withNVIDIA("580.65.06", v1alpha1.ModuleDatacenter, gpus("x", ""))
	require.Len(t, offered(n.want(with).loadNVIDIA(digest, simhost.NVIDIADriver{Version: "580.65.06"}))["x"], 2)

	waiting := n.want(policy("p", gpus("x", ""))).settle()
	require.Equal(t, [3]int{2, 2, 2}, [3]int{waiting.Pools[0].Before, waiting.Pools[0].Count, waiting.Pools[0].Driverless})
	n.grant(waiting).settle()
	n.unloadNVIDIA()
	n.nvidiaOperator(v1alpha1.DriverInstallation{})
	failed := n.settle()
	requirePhase(t, failed, v1alpha1.ChangeFailed)
	requireProblem(t, failed, v1alpha1.ReasonDriverFailed, "removed its driver")

	n.want(with).nvidiaOperator(v1alpha1.DriverInstallation{Prepared: digest})
	n.finish()
	healed := n.loadNVIDIA(digest, simhost.NVIDIADriver{Version: "580.65.06"})
	require.Nil(t, healed.Change)
	require.Len(t, offered(healed)["x"], 2)
}

func TestPoliciesOnOtherCardsAskForTheirSlotsApart(t *testing.T) {
	n := start(t, workstation())
	a := func(sriov string) v1alpha1.AssignedPolicy { return policy("a", onPort0("a", sriov)) }
	b := func(sriov string) v1alpha1.AssignedPolicy { return policy("b", onPort1("b", sriov)) }
	n.want(a(twoVFs), b(twoVFs)).settle()
	first := n.want(a("sriov: {numVFs: 3}"), b(twoVFs)).settle()

	both := n.want(a("sriov: {numVFs: 3}"), b("sriov: {numVFs: 4}")).settle()
	require.Equal(t, first.Change.Hash, both.Change.Hash, "an approval must not lapse with a neighbour's edit")
	require.Equal(t, []string{"b"}, both.Queued[0].Policies)

	p := n.grant(&plan.Plan{Change: &both.Queued[0]}).settle()
	require.Len(t, offered(p)["a"], 2)
	require.Len(t, offered(p)["b"], 4)
	require.Equal(t, first.Change.Hash, p.Change.Hash)
	require.True(t, p.Change.Intact, "the node has no more use for b's slot")
}

func TestAChangeThatHasBegunNeverWaitsForASecondSlot(t *testing.T) {
	n := start(t, workstation())
	a := func(more string) v1alpha1.AssignedPolicy {
		return policy("a", onPort0("a", "sriov: {numVFs: 2, vfs: '0'}, "+more))
	}
	b := func(more string) v1alpha1.AssignedPolicy {
		return policy("b", onPort0("b", "sriov: {numVFs: 2, vfs: '1'}, "+more))
	}
	n.want(a(""), b("")).settle()
	n.hold(vf0, "a", "job")
	granted := n.want(a("mode: VFIO"), b("")).grant(n.settle()).settle()

	p := n.want(a("mode: VFIO"), b("mode: VFIO")).settle()
	require.Equal(t, granted.Change.Hash, p.Change.Hash)
	require.Equal(t, granted.Change.Hash, p.Queued[0].Replaces)
	require.Equal(t, []string{"a", "b"}, p.Queued[0].Policies)

	n.release(vf0)
	n.settle()
	p = n.settle()
	require.Equal(t, "vfio-pci", n.state(vf0).Driver)
	require.Equal(t, "mlx5_core", n.state(vf1).Driver)
	require.True(t, p.Change.Intact)
	require.Equal(t, []string{"b"}, p.Change.Policies)
}

func TestAPolicyDoesNotActUnderAnothersSlot(t *testing.T) {
	n := serving(t)
	n.Intercept(func(w simhost.Write, apply func() error) error {
		if w.Op == simhost.OpNumVFs && w.Value == "8" {
			return syscall.ENOMEM
		}
		return apply()
	})
	requirePhase(t, n.want(vfs(8)).grant(n.settle()).settle(), v1alpha1.ChangeFailed)

	rival := policy("rival", onPort0("vm", "sriov: {numVFs: 1}, mode: VFIO"))
	rival.Drain = v1alpha1.DrainManual
	p := n.want(rival, vfs(8)).settle()
	requirePhase(t, p, v1alpha1.ChangeFailed)
	require.Empty(t, offered(p))
	require.True(t, p.Queued[0].NeedsApproval())

	require.Equal(t, []string{vf0}, offered(n.approve(&plan.Plan{Change: &p.Queued[0]}).settle())["vm"])
}

func TestANeighboursTroubleFailsNoChange(t *testing.T) {
	n := instincts(t)
	a := func(mode string) v1alpha1.AssignedPolicy {
		return policy("a", onInstinct0("a", "partition: {compute: "+mode+"}"))
	}
	b := policy("b", onGPU(instinct1, "b", "partition: {compute: TPX}"))
	n.want(a("DPX"), b).settle()
	p := n.want(a("CPX"), b).finish()
	require.Nil(t, p.Change)
	require.Len(t, offered(p)["a"], 8)
	require.Equal(t, []string{"b"}, p.Problems[0].Policies)
}

func defaultPolicy() v1alpha1.AssignedPolicy {
	p := policy("default", "resourceName: example.com/gpu, match: {kind: GPU, drivers: [nvidia, amdgpu]}, minPerNode: 0")
	p.Default = true
	return p
}

func TestTheDefaultPolicyLeavesOutWhatAnotherExcludes(t *testing.T) {
	n := instincts(t)
	own := policy("p", "resourceName: example.com/gpu, match: {kind: GPU, exclude: ['"+instinct0+"']}")
	require.Equal(t, map[string][]string{"gpu": {instinct1}}, offered(n.want(own, defaultPolicy()).settle()))
}

func TestTheDefaultPolicyReportsAGPUWithoutADriver(t *testing.T) {
	n := bareH100s(t, 1)
	requireProblem(t, n.want(defaultPolicy()).settle(), v1alpha1.ReasonDriverPending, "nvidia.com/gpu.deploy.operands=false")

	excluding := policy("p", "resourceName: example.com/x, minPerNode: 0, match: {kind: GPU, exclude: ['"+hopper0+"']}")
	require.Empty(t, n.want(excluding, defaultPolicy()).settle().Pending)
}

func TestAHardwareBondIsNotBrokenUnasked(t *testing.T) {
	n := start(t, workstation())
	require.NoError(t, n.Bond("bond0", "enp4s0f0np0", "enp4s0f1np1"))
	p := n.want(policy("p", onPort1("x", twoVFs))).settle()
	requireProblem(t, p, v1alpha1.ReasonDeviceInUse, "mlx5_bond_0", "breakHardwareBond")
	require.Nil(t, p.Change)

	allowed := n.want(policy("p", onPort1("x", "sriov: {numVFs: 2, breakHardwareBond: true}"))).settle()
	requirePhase(t, allowed, v1alpha1.ChangeWaiting)
	require.Len(t, offered(n.finish())["x"], 2)
}

func TestAPolicyThatTakesANameOrExcludesAGPUHasASay(t *testing.T) {
	n := instincts(t)
	before := n.want(defaultPolicy()).settle()

	mistyped := policy("p", "resourceName: example.com/gpu, match: {kind: GPU, deviceIDs: ['0000']}, sharing: {replicas: 2}")
	p := n.want(mistyped, defaultPolicy()).requireUntouched(before)
	require.Equal(t, []string{"default", "p"}, p.Change.Policies)
	require.NotEmpty(t, p.Change.Held)

	excluding := policy("p", "resourceName: example.com/gpu, match: {kind: GPU, exclude: ['"+instinct0+"']}")
	p = n.want(excluding, defaultPolicy()).requireUntouched(before)
	require.Equal(t, []string{"default", "p"}, p.Change.Policies)
	require.Empty(t, p.Change.Held)
}

func TestTheDefaultPolicyTiesNoOthersTogether(t *testing.T) {
	n := start(t, simhost.H100(2))
	n.want(defaultPolicy()).settle()
	p := n.want(policy("a", onGPU(hopper0, "a", "")), policy("b", onGPU(simhost.H100Address(1), "b", "")), defaultPolicy()).settle()
	require.Equal(t, []string{"a", "default"}, p.Change.Policies)
	require.Equal(t, []string{"b", "default"}, p.Queued[0].Policies)
}

func TestADriversAbsenceDoesNotCarryOutAHeldEdit(t *testing.T) {
	n := bareH100s(t, 1)
	right, digest := withNVIDIA("580.65.06", v1alpha1.ModuleDatacenter, gpus("x", "mig: {profile: 1g.10gb}"))
	wrong, _ := withNVIDIA("580.65.06", v1alpha1.ModuleDatacenter, "resourceName: example.com/x, match: {kind: GPU, products: [H10]}, mig: {profile: 1g.10gb}")
	n.want(right).loadNVIDIA(digest, simhost.NVIDIADriver{Version: "580.65.06"})
	require.NotEmpty(t, n.want(wrong).settle().Change.Held)

	n.nvidiaOperator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest})
	n.unloadNVIDIA()
	require.NoError(t, n.Reboot())
	n.settle()
	require.NoError(t, errors.Join(
		n.LoadNVIDIA(simhost.NVIDIADriver{Version: "580.65.06", Layout: simhost.LayoutContainer}), n.Files().WriteFile(containerReady, nil, 0o644)))
	p := n.nvidiaOperator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest, Ready: true})
	require.Len(t, offered(p)["x"], 7)
	require.NotEmpty(t, p.Change.Held)
}

func TestAPolicyDoesNotActUnderTheSlotOfADriver(t *testing.T) {
	manual := func(priority int32, pool string) v1alpha1.AssignedPolicy {
		p := withPriority(priority, policy("rival", pool))
		p.Drain = v1alpha1.DrainManual
		return p
	}
	for name, c := range map[string]struct {
		before []v1alpha1.AssignedPolicy
		rival  v1alpha1.AssignedPolicy
	}{
		"by dividing GPUs that it cannot see yet": {nil, manual(1, gpus("parts", "partition: {compute: DPX}"))},
		"by a higher priority":                    {[]v1alpha1.AssignedPolicy{manual(-1, gpus("vm", "mode: VFIO"))}, manual(1, gpus("vm", "mode: VFIO"))},
	} {
		t.Run(name, func(t *testing.T) {
			n, old := installed(t)
			next, digest := withDriver("2")
			next = withPriority(0, next)
			n.want(append([]v1alpha1.AssignedPolicy{next}, c.before...)...)
			n.grant(n.operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: old, Ready: true})).settle()
			require.NoError(t, n.UnloadAMDGPU())
			n.operator(v1alpha1.DriverInstallation{Prepared: digest})

			n.want(c.rival, next).operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest, Failed: true})
			require.NoError(t, n.LoadAMDGPU("2"))
			n.operator(v1alpha1.DriverInstallation{Prepared: digest, Installed: digest, Ready: true})
			p := n.settle()
			require.Equal(t, map[string][]string{"x": {instinct0, instinct1}}, offered(p))
			require.True(t, p.Change.NeedsApproval())
		})
	}
}

func TestARebootThatLeavesItsPoolWithoutUnitsHasFailed(t *testing.T) {
	hardware := workstation()
	hardware.KernelArguments = "quiet"
	n := start(t, hardware)
	require.NoError(t, n.ConfigureBoot("intel_iommu=on"))
	gpus := policy("gpus", "resourceName: example.com/gpu, match: {kind: GPU, exclude: ['"+audio+"']}, mode: VFIO")
	gpus.Reboot = v1alpha1.RebootIfNeeded
	p := n.want(gpus).finish()
	requireProblem(t, p, v1alpha1.ReasonIOMMUGroupNotViable)
	requirePhase(t, p, v1alpha1.ChangeFailed)
}

func TestADriverForVMsThatLeavesAPoolForContainersEmptyHasFailed(t *testing.T) {
	n := bareH100s(t, 1)
	pool := gpus("x", "mig: {profile: 3g.40gb}, minPerNode: 0")
	right, old := withNVIDIA("580.65.06", v1alpha1.ModuleDatacenter, pool)
	wrong, digest := withNVIDIA("580.65.06", v1alpha1.ModuleVGPUManager, pool)
	n.want(right).loadNVIDIA(old, simhost.NVIDIADriver{Version: "580.65.06"})
	n.grant(n.want(wrong).nvidiaOperator(v1alpha1.DriverInstallation{Prepared: digest, Installed: old, Ready: true})).settle()
	n.unloadNVIDIA()
	requirePhase(t, n.loadNVIDIA(digest, simhost.NVIDIADriver{Version: "580.65.06", VGPUManager: true}), v1alpha1.ChangeFailed)

	n.want(right).nvidiaOperator(v1alpha1.DriverInstallation{Prepared: old, Installed: digest, Ready: true})
	n.finish()
	n.unloadNVIDIA()
	healed := n.loadNVIDIA(old, simhost.NVIDIADriver{Version: "580.65.06"})
	require.Nil(t, healed.Change)
	require.Len(t, offered(healed)["x"], 2)
}

func TestOneEditTakesAGPUFromVGPUsToSlices(t *testing.T) {
	n := bareH100s(t, 1)
	vms, old := withNVIDIA("580.65.06", v1alpha1.ModuleVGPUManager, gpus("v", "mode: VirtualMachine, vgpu: {type: H100-20C}"))
	slices, digest := withNVIDIA("580.65.06", v1alpha1.ModuleDatacenter, gpus("x", "mig: {profile: 3g.40gb}"))
	n.want(vms).loadNVIDIA(old, simhost.NVIDIADriver{Version: "580.65.06", VGPUManager: true})
	n.want(slices).nvidiaOperator(v1alpha1.DriverInstallation{Prepared: digest, Installed: old, Ready: true})
	n.finish()
	n.unloadNVIDIA()
	p := n.loadNVIDIA(digest, simhost.NVIDIADriver{Version: "580.65.06"})
	require.Nil(t, p.Change)
	require.Len(t, offered(p)["x"], 2)
}
