package fault_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/simhost"
)

// repairMachineOf lets the machines with GPUs for containers take turns.
func repairMachineOf(seed uint64) machine { return []machine{h100s, bareH100s, instincts}[seed%3] }

// repairHistory returns a history in which GPUs fail while their policy is edited, and agents are killed while they repair them.
func repairHistory(seed uint64) []event {
	a := &author{Rand: rand.New(rand.NewPCG(seed, 1)), machine: repairMachineOf(seed), policies: policies{}}
	history := []event{a.withoutConflict(a.createRepaired), converge()}
	for range nodeCount {
		history = append(history, a.startPod())
	}
	for i := range historyLength {
		e := a.withoutConflict(a.nextAmongRepairs)
		if i == historyLength/2 && a.chance(3) {
			e = failOver(a.chance(2))
		}
		e.rest = a.upTo(500 * time.Millisecond)
		history = append(history, e)
	}
	// A fault that nothing has announced yet would still be there when the policy goes. A reboot ends every kind.
	history = append(history, converge())
	for node := range nodeCount {
		history = append(history, reboot(node, false))
	}
	return history
}

func (a *author) createRepaired() event {
	p := policy{
		name: "p", family: "p", nodes: []int{0, 1, 2}, budget: 2, drain: a.drain(), alsoEvict: a.alsoEvict(),
		machine: a.machine, driver: a.driver(oldDriver),
		repair: &v1alpha1.Repair{
			UpTo: pick(a, v1alpha1.RecoveryReset, v1alpha1.RecoveryReboot), Drain: pick(a, v1alpha1.DrainWait, v1alpha1.DrainEvict),
		},
	}
	for _, card := range a.machine.functions() {
		p.pools = append(p.pools, a.divided(pool{name: a.freeName(p), device: card}))
	}
	a.policies[p.name] = p
	return apply(p)
}

func (a *author) nextAmongRepairs() event {
	node := a.IntN(nodeCount)
	return a.choose([]choice{
		{30, func() event { return a.injure(node) }},
		{10, func() event { return killAgent(node) }},
		{2, func() event { return stopKubelet(node, a.upTo(time.Second)) }},
		{1, func() event { return reboot(node, a.chance(2)) }},
		{2, func() event { return cutOff(node, a.upTo(2*time.Second)) }},
		{5, a.editRepaired},
		{12, a.startPod},
		{6, func() event { return finishHolder(node, a.IntN(100)) }},
		{24, func() event { return unblock(node) }},
	})
}

// editRepaired starts a rollout that keeps both GPUs in their pools.
func (a *author) editRepaired() event {
	p := a.policies["p"]
	if i := a.IntN(len(p.pools)); a.machine == h100s || !a.chance(3) {
		p.pools = slices.Clone(p.pools)
		p.pools[i] = a.divided(p.pools[i])
	} else {
		p.driver = a.driver(oldDriver, newDriver)
	}
	a.policies[p.name] = p
	return apply(p)
}

// injure breaks a GPU, and most often sets a trap for one of the writes that its repair begins with.
func (a *author) injure(index int) event {
	faults := []simhost.Fault{
		{Kind: simhost.FaultECC, Until: simhost.UntilReset},
		{Kind: simhost.FaultRemapPending, Until: simhost.UntilReset},
		{Kind: simhost.FaultECC, Until: simhost.UntilReset},
		{Kind: simhost.FaultECC, Until: simhost.UntilReboot},
	}
	if a.machine != instincts {
		faults = append(faults, simhost.Fault{Kind: simhost.FaultXID, XID: 119, Until: simhost.UntilReset},
			simhost.Fault{Kind: simhost.FaultXID, XID: 62, Until: simhost.UntilReset}, simhost.Fault{Kind: simhost.FaultXID, XID: 79, Until: simhost.UntilReboot})
	}
	var traps []trap
	for range a.IntN(4) {
		traps = append(traps, trap{kind: pick(a, killBefore, killAfter, killAfter, killAfter, refuse, ignore), skip: a.IntN(2)})
	}
	return breakGPU(index, pick(a, a.machine.functions()...), pick(a, faults...), traps...)
}

func breakGPU(index int, address string, fault simhost.Fault, traps ...trap) event {
	text := fmt.Sprintf("on node %d, give %s the fault %+v, with the traps %v", index, address, fault, traps)
	return event{text: text, do: func(ctx context.Context, r *run) error {
		n := r.nodes[index]
		// The traps wait for the lock, so that none of the repair's writes passes before they are set.
		n.traps.mu.Lock()
		defer n.traps.mu.Unlock()
		if r.observer.injure(n.Name, address, fault) {
			r.fired(fmt.Sprint("GPU fault: ", fault.Kind, " until ", fault.Until), n.Name)
			n.traps.queue = append(n.traps.queue, traps...)
		}
		return ctx.Err()
	}}
}

// nurse does what a node's repairs wait for: it lets their holders finish, and does as the status says where one has stopped.
func (r *run) nurse(ctx context.Context, n *node, devices *v1alpha1.DeviceNode) error {
	var errs []error
	for _, repairs := range devices.Status.Repairs {
		switch current := repairs.Current; {
		case current == nil:
		case current.Phase != v1alpha1.RepairStopped:
			r.letRepairStart(n, repairs.Device, &devices.Status)
		case r.observer.needsReboot(n.Name, repairs.Device):
			r.trace.note("%s: the admin reboots it for %s", n.Name, repairs.Device)
			errs = append(errs, n.Reboot())
		case n.nursed[repairs.Device] != current.Attempt:
			errs = append(errs, r.askForRepair(ctx, n, repairs))
		}
	}
	return errors.Join(errs...)
}

// askForRepair does nothing while another request is open, which it might overwrite before the operator has seen it.
func (r *run) askForRepair(ctx context.Context, n *node, repairs v1alpha1.DeviceRepairs) error {
	var devices v1alpha1.DeviceNode
	if err := lab.Client.Get(ctx, client.ObjectKey{Name: n.Name}, &devices); err != nil || devices.Annotations[v1alpha1.AnnotationRepair] != "" {
		return err
	}
	r.trace.note("%s: the admin asks for the repair of %s: %s", n.Name, repairs.Device, repairs.Current.Message)
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, v1alpha1.AnnotationRepair, repairs.Device)
	if err := lab.Client.Patch(ctx, &devices, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return err
	}
	n.nursed[repairs.Device] = repairs.Current.Attempt
	r.activity.add("repairs that an admin asked for")
	return nil
}

// letRepairStart lets those finish whom a repair waits for, unless Riser means to evict them. Jobs on
// other GPUs run on, unless the repair takes those in too, so a repair that waited for one would never end.
func (r *run) letRepairStart(n *node, address string, status *v1alpha1.DeviceNodeStatus) {
	reboots := slices.ContainsFunc(status.Repairs, func(r v1alpha1.DeviceRepairs) bool {
		return r.Current != nil && r.Current.Remedy == v1alpha1.RecoveryReboot
	})
	for _, h := range n.Kubelet.Holdings() {
		doomed := false
		if status.Change != nil {
			_, doomed = r.standing(h, status.Change)
		}
		if inTheWay := reboots || r.machine == instincts || r.observer.unitOf(h.Pod) == address; inTheWay && !doomed {
			r.finish(n, h)
		}
	}
	if status.Change != nil && status.Change.Reboot {
		for _, uid := range r.observer.fragilePods() {
			_ = n.Kubelet.Finish(uid) // Most are on other nodes, or have ended.
		}
	}
}
