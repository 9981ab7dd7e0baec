package plan_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/property"
	"riser.io/riser/internal/lab/simhost"
	"riser.io/riser/internal/plan"
)

func drawNICPool(t *rapid.T) string {
	if rapid.IntRange(0, 7).Draw(t, "gpu") == 0 {
		return gpuPool
	}
	name := rapid.SampledFrom([]string{"a", "b", "dpdk"}).Draw(t, "name")
	pool := fmt.Sprintf("resourceName: example.com/%s, match: {kind: NIC, %s}", name, rapid.SampledFrom([]string{
		"addresses: ['04:00.0']", "interfaces: [enp4s0f1np1]", "interfaces: ['en*']", "deviceIDs: ['1017'], drivers: [mlx5_core]",
	}).Draw(t, "match"))
	if name == "dpdk" {
		pool += ", mode: VFIO"
	}
	return pool + rapid.SampledFrom([]string{
		"", ", sriov: {}", ", sriov: {numVFs: 2}", ", sriov: {numVFs: 3, vfs: '1-2'}", ", sriov: {numVFs: 3, vfs: '0', mtu: 9000}",
		", sriov: {mtu: 4000}", ", sriov: {numVFs: 9}",
	}).Draw(t, "sriov")
}

func drawGPUPool(t *rapid.T) string {
	pool := rapid.SampledFrom([]func(name, more string) string{gpus, onInstinct0}).Draw(t, "match")
	name := rapid.SampledFrom([]string{"a", "b", "shared", "vm"}).Draw(t, "name")
	if name == "vm" {
		return pool(name, "mode: VFIO")
	}
	more := rapid.SampledFrom([]string{
		"", "partition: {compute: DPX}, ", "partition: {compute: SPX}, ", "partition: {compute: CPX, memory: NPS4}, ", "partition: {memory: NPS1}, ",
	}).Draw(t, "partition")
	if name == "shared" {
		more += "sharing: {replicas: 2}"
	}
	return pool(name, more)
}

func drawPolicies(t *rapid.T, drawPool func(*rapid.T) string) []v1alpha1.AssignedPolicy {
	var policies []v1alpha1.AssignedPolicy
	for _, name := range []string{"one", "two"} {
		if pools := rapid.SliceOfN(rapid.Custom(drawPool), 0, 2).Draw(t, name); len(pools) > 0 {
			policies = append(policies, policy(name, pools...))
		}
	}
	return policies
}

// history is a node that things happen to, and what must hold on it throughout.
type history struct {
	*node
	last *plan.Plan
	// running holds the devices of the pods that have started in this boot.
	running map[string]bool
	// rebooted is true if the last plan is of an earlier boot.
	rebooted bool
}

// round plans, checks the plan, and takes its first steps only, as if the agent were then killed.
func (h *history) round(t *rapid.T) {
	p := h.plan()
	require.Equal(t, p, plan.Make(h.in), "the planner is not a pure function")
	names := map[string]string{}
	for _, pool := range p.Pools {
		for _, unit := range pool.Units {
			require.Empty(t, names[unit.ID], "%s is offered twice", unit.ID)
			names[unit.ID] = pool.ResourceName
			names[unit.Device] = pool.ResourceName
			for id, holders := range h.in.Usage.Holders {
				if device, _, _ := strings.Cut(id, "::"); device == unit.Device {
					require.Equal(t, holders[0].Resource, pool.ResourceName, "%s is held under another name", unit.ID)
				}
			}
		}
	}
	h.requireNoLossWithoutASlot(t, p)
	h.remember(p)
	h.last = p
	for _, batch := range p.Batches {
		for _, step := range batch {
			require.NotEqual(t, simhost.UplinkAddress, step.Device())
			require.True(t, !step.Disruptive || h.in.Spec.Slot != nil && h.in.Spec.Slot.Change == p.Change.Hash, "no slot to %s", step)
			for _, f := range step.Affects {
				id := f.ID(v1alpha1.ModeContainer)
				require.False(t, h.running[id], "%s is held, and cannot bear to %s", f, step)
				require.Empty(t, names[id], "%s is on offer, and cannot bear to %s", f, step)
			}
		}
		h.run(batch[:rapid.IntRange(1, len(batch)).Draw(t, "steps")])
	}
	for key, attempt := range h.in.Attempts {
		require.Empty(t, attempt.Failure, "%s failed on a host that refuses nothing reasonable", key)
	}
}

// requireNoLossWithoutASlot checks that a unit which was on offer in this boot stays so, unless the change has its slot.
func (h *history) requireNoLossWithoutASlot(t *rapid.T, p *plan.Plan) {
	ops, slot := h.in.State.Operations, h.in.Spec.Slot
	hasSlot := len(ops) > 0 && (ops[0].Phase != "" || slot != nil && slot.Change == ops[0].Hash)
	if h.rebooted || hasSlot {
		h.rebooted = false
		return
	}
	now := offered(p)
	for name, ids := range offered(h.last) {
		require.Subset(t, now[name], ids, "%s lost a unit without a slot", name)
	}
}

func (h *history) allocate(t *rapid.T) {
	pools := offered(h.last)
	if len(pools) == 0 {
		t.Skip()
	}
	name := rapid.SampledFrom(slices.Sorted(maps.Keys(pools))).Draw(t, "pool")
	if id := rapid.SampledFrom(pools[name]).Draw(t, "unit"); len(h.in.Usage.Holders[id]) == 0 {
		h.holdAs(id, name, "pod-"+id)
		device, _, _ := strings.Cut(id, "::")
		h.running[device] = true
	}
}

func (h *history) endPods() {
	clear(h.in.Usage.Holders)
	clear(h.running)
}

// converge lets every change through.
func (h *history) converge(t *rapid.T) *plan.Plan {
	h.endPods()
	p := h.finish()
	require.Empty(t, p.Steps)
	return p
}

func TestAnyHistoryIsSafeAndLeavesNoTrace(t *testing.T) {
	t.Parallel()
	t.Run("NICs", func(t *testing.T) { checkHistories(t, workstation(), drawNICPool) })
	t.Run("GPUs", func(t *testing.T) { checkHistories(t, simhost.AMDServer(simhost.MI300X(2)...), drawGPUPool) })
}

func checkHistories(t *testing.T, hardware simhost.Hardware, drawPool func(*rapid.T) string) {
	t.Parallel()
	property.Check(t, func(rt *rapid.T) {
		sim, err := simhost.New(t.TempDir(), hardware)
		require.NoError(rt, err)
		defer sim.Close()
		machine, err := simhost.Open(sim.Dir())
		require.NoError(rt, err)
		h := &history{node: newNode(rt, sim, machine), running: map[string]bool{}}
		h.in.Attempts = map[string]plan.Attempt{}
		defer h.scanner.Close()
		found := h.snapshot()

		h.want(drawPolicies(rt, drawPool)...)
		h.last = h.settle()
		rt.Repeat(map[string]func(*rapid.T){
			"":         h.round,
			"edit":     func(t *rapid.T) { h.want(drawPolicies(t, drawPool)...) },
			"allocate": h.allocate,
			"finish":   func(*rapid.T) { h.endPods() },
			"grant": func(t *rapid.T) {
				if h.last.Change == nil {
					t.Skip()
				}
				h.approve(h.last)
			},
			"reboot": func(t *rapid.T) {
				require.NoError(t, h.Reboot())
				clear(h.running)
				h.rebooted = true
			},
		})

		p := h.converge(rt)
		for _, pool := range p.Pools {
			require.Len(rt, pool.Units, pool.Count, "%s does not have what was promised", pool.ResourceName)
		}
		h.want()
		p = h.converge(rt)
		require.Nil(rt, p.Change)
		require.Empty(rt, p.Policies)
		h.plan() // As in the agent, one more scan removes a vendor's files.
		require.Empty(rt, found.Diff(h.snapshot()))
	})
}
