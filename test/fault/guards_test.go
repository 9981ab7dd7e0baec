package fault_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
)

// guard is a part of Riser without which an invariant breaks.
type guard struct {
	name string
	// edits take it out. Where a promise is kept twice over, they take out both.
	edits []edit
	// history is sound with the guard. Without it, it breaks the invariant, in words that include symptom.
	history []event
	machine machine
	breaks  invariant
	symptom string
}

// edit replaces the only occurrence of a text in a file under internal/.
type edit struct{ file, from, to string }

func guards() []guard { return slices.Concat(changeGuards(), slipGuards(), repairGuards()) }

// changeGuards are those that keep any change from harming a pod or a host.
func changeGuards() []guard {
	// The policy p, on one node or on two.
	one := func(drain v1alpha1.DrainMode, pools ...pool) policy {
		return policy{name: "p", family: "p", nodes: []int{0}, budget: 1, drain: drain, pools: pools}
	}
	two := func(pools ...pool) policy {
		return policy{name: "p", family: "p", nodes: []int{0, 1}, budget: 1, drain: v1alpha1.DrainWait, pools: pools}
	}
	vfs := pool{name: "a", device: port0, numVFs: 2, vfio: true}
	moreVFs := pool{name: "a", device: port0, numVFs: 3, vfio: true}
	card, renamedCard := pool{name: "b", device: gpu}, pool{name: "c", device: gpu}
	h100 := pool{name: "a", device: h100s.functions()[0]}
	halves, quarters := h100, h100
	halves.profile, quarters.profile = "3g.40gb", "1g.20gb"
	quarters.name = "b" // The new name takes the slot, so that only the wait for the holder rests on the guard.
	instinct, follower := pool{name: "a", device: instincts.functions()[0]}, pool{name: "b", device: instincts.functions()[1]}
	follower.compute = "QPX"
	nps4 := instinct
	nps4.compute, nps4.memory = "QPX", "NPS4"
	driven := func(version string) policy {
		p := one(v1alpha1.DrainWait, h100)
		p.machine, p.driver = bareH100s, version
		return p
	}
	user := func(number, node int, of pool, how holding) pod {
		return pod{number: number, node: node, resource: resourceName("p", of.name), holding: how}
	}
	hold := func(p policy, pods ...pod) []event {
		history := []event{apply(p), converge()}
		for _, holder := range pods {
			history = append(history, startPod(holder), awaitHolder(holder))
		}
		return history
	}
	// change gives Riser time to go wrong, before the ending lets the holders finish.
	change := func(p policy) []event { return []event{apply(p), awaitRollout(), pause(10 * time.Second)} }
	const evict, wait = v1alpha1.DrainEvict, v1alpha1.DrainWait

	return []guard{{
		name:  "a held unit is not offered under a new name",
		edits: []edit{{"plan/advertise/offers.go", `h.FromKubelet() && !counted`, `false && !counted`}},
		history: slices.Concat(hold(one(wait, card), user(1, 0, card, inContainer)),
			[]event{startPod(user(2, 0, renamedCard, inContainer))}, change(one(wait, renamedCard))),
		breaks: heldOnce, symptom: "as example.com/p.c, which",
	}, {
		name: "a step waits for its holders",
		edits: []edit{
			{"plan/schedule/schedule.go", `len(n.HoldersOf(c.Path.Layout, step)) > 0`, `false`},
			{"agent/apply.go", `return errHeld`, `_ = errHeld`},
		},
		history: append(hold(one(wait, vfs), user(1, 0, vfs, inContainer)), change(one(wait, moreVFs))...),
		breaks:  heldUnchanged, symptom: "sriov_numvfs",
	}, {
		name:  "an init container that has ended still holds its unit",
		edits: []edit{{"agent/holders/finder.go", `view.Grants, err = f.addCheckpoint(state)`, `_ = f.addCheckpoint`}},
		// An agent also remembers, for a while, what it has handed out itself.
		history: slices.Concat(hold(one(wait, vfs), user(1, 0, vfs, inEndedInit)), []event{killAgent(0)}, change(one(wait, moreVFs))),
		breaks:  heldUnchanged, symptom: "while the kubelet has given",
	}, {
		name:    "a MIG layout affects the GPU and all its slices",
		edits:   []edit{{"plan/diff/steps.go", `return f.WithParts(), nil`, `return nil, nil`}},
		history: append(hold(one(wait, halves), user(1, 0, halves, inEndedInit)), change(one(wait, quarters))...),
		machine: h100s,
		breaks:  heldUnchanged, symptom: "ComputeInstanceDestroy",
	}, {
		name: "a memory mode affects the whole hive",
		edits: []edit{
			{"plan/diff/steps.go", `fromHost = append(n.Peers(f), f)`, `fromHost = append(fromHost, f)`},
			{"plan/diff/steps.go", `range n.StalledBy(step.Function)`, `range n.StalledBy(step.Function)[:0]`},
			{"device/amd/apply.go", `if i != own && !slices`, `if false && !slices`},
		},
		history: append(hold(one(wait, instinct, follower), user(1, 0, follower, inContainer)), change(one(wait, nps4, follower))...),
		machine: instincts,
		breaks:  heldUnchanged, symptom: "current_memory_partition",
	}, {
		name:    "a driver affects all its GPUs",
		edits:   []edit{{"plan/diff/steps.go", `Affects = n.Driven(c.Vendor)`, `Affects = nil`}},
		history: append(hold(driven(oldDriver), user(1, 0, h100, inContainer)), change(driven(newDriver))...),
		machine: bareH100s,
		breaks:  heldUnchanged, symptom: "remove-driver nvidia",
	}, {
		name:    "the operator counts slots",
		edits:   []edit{{"operator/rollout/ledger.go", `others := l.used[name]`, `others := 0`}},
		history: append(hold(two(vfs), user(1, 0, vfs, inContainer), user(2, 1, vfs, inContainer)), change(two(moreVFs))...),
		breaks:  withinBudget, symptom: "which allows 1",
	}, {
		name:    "a step on an offered unit needs a slot",
		edits:   []edit{{"plan/safety/safety.go", `return held || k.cardOf(f).Offered.Has(f.Ref())`, `return held`}},
		history: append(hold(one(evict, vfs)), change(one(evict, moreVFs))...),
		breaks:  withinBudget, symptom: "without a slot",
	}, {
		name: "only the holders of affected units are drained",
		edits: []edit{{
			"plan/progress/describe.go", `n.HoldersOf(w.Layout, disruptive...)`, `n.HoldersOf(w.Layout, append(disruptive, device.Step{Affects: n.Inventory.Functions()})...)`,
		}},
		history: append(hold(one(evict, vfs, card), user(1, 0, vfs, inContainer), user(2, 0, card, inContainer)),
			change(one(evict, moreVFs, card))...),
		breaks: sparesBystander, symptom: "no change with a slot affected its unit " + gpu,
	}, {
		name:    "only Evict evicts",
		edits:   []edit{{"operator/rollout/drainplan.go", `t.mode == v1alpha1.DrainEvict && !holder.WaitOnly`, `!holder.WaitOnly`}},
		history: append(hold(one(wait, vfs), user(1, 0, vfs, inContainer)), change(one(wait, moreVFs))...),
		breaks:  sparesBystander, symptom: "does not evict",
	}, {
		name:    "a failed step is tried again",
		edits:   []edit{{"agent/runner.go", `BackingOff = r.backingOff(key)`, `BackingOff = attempt.Failure != ""`}},
		history: []event{setTrap(0, trap{kind: refuse}), apply(one(evict, vfs)), converge()},
		breaks:  converges, symptom: "PortVFs:0",
	}, {
		name:    "what was found is journalled",
		edits:   []edit{{"plan/restore/restore.go", `r.saveFor(c)`, ``}},
		history: []event{apply(one(evict, vfs, card))},
		breaks:  leavesNoTrace, symptom: "the host differs",
	}, {
		name:    "withdrawn names leave the Node",
		edits:   []edit{{"operator/withdraw/controller.go", `len(leftovers) > 0 {`, `false {`}},
		history: []event{apply(one(evict, vfs))},
		breaks:  leavesNoTrace, symptom: "capacity example.com/p.a",
	}}
}

// awaitRollout waits until the agents have reported on the policies, and one that asks for a slot has it.
func awaitRollout() event {
	return request("wait until the rollout has begun", func(ctx context.Context, r *run) error {
		var asks, granted bool
		for index, n := range r.nodes {
			var devices v1alpha1.DeviceNode
			if err := lab.Client.Get(ctx, client.ObjectKey{Name: n.Name}, &devices); err != nil {
				return err
			}
			has, want := layoutOf(devices.Spec.Policies), r.policies.layout(index)
			differs := func(f string) bool {
				return has.claims[f].resource != want.claims[f].resource || has.setup(f) != want.setup(f)
			}
			if slices.ContainsFunc(r.machine.functions(), differs) || devices.Status.ObservedGeneration != devices.Generation {
				return fmt.Errorf("%s has not reported on its policies", n.Name)
			}
			asks, granted = asks || devices.Status.Change != nil, granted || devices.Spec.Slot != nil
		}
		if asks && !granted {
			return errors.New("no slot has been granted")
		}
		return nil
	})
}
