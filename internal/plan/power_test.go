package plan_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/agent/report"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/family"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

func limited(watts int) v1alpha1.AssignedPolicy {
	return policy("p", gpus("x", fmt.Sprint("powerLimitWatts: ", watts)))
}

// onEachVendor runs a test on a node with one GPU, which allows up to most watts.
func onEachVendor(t *testing.T, test func(t *testing.T, n *node, address string, most float64)) {
	t.Parallel()
	t.Run("nvidia", func(t *testing.T) { test(t, start(t, simhost.H100(1)), hopper0, 700) })
	t.Run("amd", func(t *testing.T) { test(t, start(t, simhost.AMDServer(simhost.MI300X(1)...)), instinct0, 750) })
}

// previewOf plans as riser plan does, from the status that follows a plan.
func (n *node) previewOf(p *plan.Plan, policies ...v1alpha1.AssignedPolicy) *plan.Plan {
	status := report.Status(n.in.Inventory, p)
	in := report.Input(&status, family.Vendors())
	in.Spec.Policies = policies
	return plan.Make(in)
}

func TestAPowerLimitChangesOnceItsHolderHasFinishedAndIsRestored(t *testing.T) {
	onEachVendor(t, func(t *testing.T, n *node, address string, most float64) {
		found := n.snapshot()
		p := n.want(limited(500)).settle()
		requireAtRest(t, p, 1)
		require.EqualValues(t, 500, n.PowerLimit(address), "a GPU that was not on offer needs no slot")
		id := offered(p)["x"][0]

		require.Nil(t, n.previewOf(p, limited(500)).Change)
		preview := n.previewOf(p, limited(400))
		require.Equal(t, "set the power limit of "+address+": 500 W → 400 W", device.Fold(preview.Steps)[0].String())
		require.NotNil(t, preview.Change)

		was := 500.0
		for _, edit := range []struct {
			policy v1alpha1.AssignedPolicy
			watts  float64
		}{{limited(400), 400}, {policy("p", gpus("x", "")), most}, {limited(600), 600}} {
			n.holdAs(id, "x", "job")
			p = n.want(edit.policy).settle()
			requirePhase(t, p, v1alpha1.ChangeWaiting)
			require.Equal(t, []string{id}, offered(p)["x"])
			p = n.grant(p).settle()
			requirePhase(t, p, v1alpha1.ChangeDraining)
			require.Len(t, p.Change.Holders, 1)
			require.True(t, p.Change.Holders[0].WaitOnly)
			require.Empty(t, offered(p)["x"])
			require.InDelta(t, was, n.PowerLimit(address), 0)
			n.release(id)
			requireAtRest(t, n.settle(), 1)
			require.InDelta(t, edit.watts, n.PowerLimit(address), 0)
			was = edit.watts
		}

		require.Empty(t, n.want().finish().Policies)
		n.settle()
		require.Empty(t, found.Diff(n.snapshot()))
	})
}

func TestThePowerLimitInForceComesBackUnasked(t *testing.T) {
	onEachVendor(t, func(t *testing.T, n *node, address string, most float64) {
		n.holdAs(offered(n.want(limited(500)).settle())["x"][0], "x", "job")
		waiting := n.want(limited(400)).settle().Change.Hash

		require.NoError(t, n.scanner.Close())
		require.NoError(t, n.Reboot())
		n.scanner = newNode(t, n.Host, n.machine).scanner
		require.InDelta(t, most, n.PowerLimit(address), 0)
		p := n.settle()
		require.EqualValues(t, 500, n.PowerLimit(address), "the edit still waits for its slot")
		require.Equal(t, waiting, p.Change.Hash)
		require.Len(t, offered(p)["x"], 1)
	})
}

func TestALostPowerLimitIsSetAgainUnderItsHolder(t *testing.T) {
	n := start(t, simhost.H100(1))
	n.holdAs(offered(n.want(limited(500)).settle())["x"][0], "x", "job")
	n.NVIDIA().SetPowerLimit(hopper0, 700_000)
	require.NoError(t, n.scanner.Close())
	n.scanner = newNode(t, n.Host, n.machine).scanner
	requireAtRest(t, n.settle(), 1)
	require.EqualValues(t, 500, n.PowerLimit(hopper0))
}

func TestAPowerLimitIsSetAgainAfterAReset(t *testing.T) {
	n := start(t, simhost.H100(1))
	p := n.want(policy("p", gpus("x", "powerLimitWatts: 500, mig: {profile: 3g.40gb}"))).settle()
	requireAtRest(t, p, 2)
	require.NoError(t, n.scanner.Session(v1alpha1.VendorNVIDIA).Reset(t.Context(), []*device.Function{{Address: hopper0}}))
	require.EqualValues(t, 700, n.PowerLimit(hopper0))
	requireAtRest(t, n.settle(), 2)
	require.EqualValues(t, 500, n.PowerLimit(hopper0))
}

func TestAHandSetPowerLimitIsRestoredToTheMilliwatt(t *testing.T) {
	n := start(t, simhost.H100(1))
	n.NVIDIA().SetPersistent(hopper0, true)
	n.NVIDIA().SetPowerLimit(hopper0, 612_500)
	n.want(limited(500)).settle()
	n.want(limited(400)).finish()
	require.Empty(t, n.want().finish().Policies)
	require.InDelta(t, 612.5, n.PowerLimit(hopper0), 0)
}

func TestAPowerLimitOutOfRangeIsRefusedBeforeAnythingIsWithdrawn(t *testing.T) {
	n := start(t, simhost.H100(1))
	before := n.want(limited(500)).settle()
	for _, fields := range []string{
		"powerLimitWatts: 199", "powerLimitWatts: 701", "powerLimitWatts: 5000, mig: {profile: 3g.40gb}",
		"powerLimitWatts: 5000, api: DRA, mig: {profile: '*', onDemand: true}",
	} {
		edit := policy("p", gpus("x", fields))
		requireProblem(t, n.previewOf(before, edit), v1alpha1.ReasonUnsupportedDevice, "200 W to 700 W")
		p := n.want(edit).settle()
		requireProblem(t, p, v1alpha1.ReasonUnsupportedDevice, hopper0, "200 W to 700 W")
		require.Nil(t, p.Change)
		require.Equal(t, offered(before), offered(p))
		require.EqualValues(t, 500, n.PowerLimit(hopper0))
	}
}

func TestAGPUWithoutAPowerLimitIsRefused(t *testing.T) {
	n := start(t, simhost.H100(1))
	n.NVIDIA().FixPower(hopper0)
	requireAtRest(t, n.want(policy("p", gpus("x", ""))).settle(), 1)
	p := n.want(limited(500)).settle()
	requireProblem(t, p, v1alpha1.ReasonUnsupportedDevice, "lets no power limit be set")
	require.Len(t, offered(p)["x"], 1)
}

func TestAPowerLimitThatFailsKeepsTheSlot(t *testing.T) {
	onEachVendor(t, func(t *testing.T, n *node, _ string, _ float64) {
		n.want(limited(500)).settle()
		n.Intercept(func(w simhost.Write, apply func() error) error {
			if w.Op == simhost.OpPowerLimit {
				return syscall.EIO
			}
			return apply()
		})
		p := n.want(limited(400)).finish()
		requirePhase(t, p, v1alpha1.ChangeFailed)
		requireProblem(t, p, v1alpha1.ReasonConfigurationFailed, "set the power limit", "the driver refused")
		require.Empty(t, offered(p)["x"], "no pod is to get a GPU that lacks its limit")
	})
}

func TestTheSlicesOfACardShareOnePowerLimit(t *testing.T) {
	n := start(t, simhost.H100(1))
	large := gpus("large", "mig: {profile: 3g.40gb, count: 1}, powerLimitWatts: 500")
	small := func(more string) string { return gpus("small", "mig: {profile: 1g.10gb, count: 1}, "+more) }
	p := n.want(policy("p", small(""), large)).settle()
	require.Empty(t, p.Problems, "a pool without a limit has no opinion")

	p = n.want(policy("p", large, small("powerLimitWatts: 400"))).settle()
	requireProblem(t, p, v1alpha1.ReasonPoolConflict, "400 W", "500 W")
	require.Nil(t, p.Change)

	first, second := policy("p", large), policy("q", small("powerLimitWatts: 400"))
	first.Priority, second.Priority = new(int32(1)), new(int32(1))
	requireProblem(t, n.want(first, second).settle(), v1alpha1.ReasonPolicyConflict, "the power limit of "+hopper0)

	first.Priority = new(int32(2))
	p = n.want(first, second).finish()
	require.Empty(t, p.Problems)
	require.Contains(t, p.Overrides[0].Message, "(500 W, not 400 W)")
	require.Equal(t, map[string]int{"large": 1, "small": 1}, counts(p))
	require.EqualValues(t, 500, n.PowerLimit(hopper0))
}

func TestAPowerLimitOutlastsAChangeOfPartitionsAndEndsWithPassthrough(t *testing.T) {
	n := instincts(t)
	found := n.snapshot()
	n.want(limited(500)).settle()
	requireAtRest(t, n.want(policy("p", gpus("x", "powerLimitWatts: 500, "+cpxNPS4))).finish(), 16)
	require.EqualValues(t, 500, n.PowerLimit(instinct1))

	requireAtRest(t, n.want(policy("p", gpus("x", "mode: VFIO"))).finish(), 2)
	require.Empty(t, n.want().finish().Policies)
	n.settle()
	require.Empty(t, found.Diff(n.snapshot()))
}

// gpuAt returns what the last scan has found of a GPU, for a test to alter before it plans again.
func (n *node) gpuAt(address string) *device.GPU {
	all := n.in.Inventory.Functions()
	return all[slices.IndexFunc(all, func(f *device.Function) bool { return f.Address == address })].GPU
}

func TestAPowerLimitThatCannotBeReadForAWhileIsStillRestored(t *testing.T) {
	onEachVendor(t, func(t *testing.T, n *node, address string, most float64) {
		if address == hopper0 {
			n.NVIDIA().SetPersistent(hopper0, true) // Otherwise the driver forgets the limit by itself.
		}
		n.want(limited(500)).settle()
		n.want()
		for range 2 {
			n.plan()
			n.gpuAt(address).Power = nil
			p := plan.Make(n.in)
			n.remember(p)
			if p.Change != nil {
				n.approve(p)
			}
		}
		require.Empty(t, n.finish().Policies)
		require.InDelta(t, most, n.PowerLimit(address), 0)
	})
}
