package fault_test

import (
	"slices"
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/simhost"
)

// This file is the observer's part in repairs.

// injury is a fault that the history has given a GPU, from then until the GPU is back on offer.
type injury struct {
	simhost.Fault
	since  time.Time
	bootID string
	// noticed is true once the agent has reported a fault of the GPU. Until then Riser may offer it in good faith.
	noticed bool
	// treated is true once the GPU has been reset or has left its driver, and computed once it has run a kernel.
	treated, computed bool
}

// injure breaks a GPU, unless it is still being repaired or has no driver, and reports whether it has done so.
func (o *observer) injure(node, address string, fault simhost.Fault) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	n := o.nodes[node]
	repairing := slices.ContainsFunc(n.status.Repairs, func(r v1alpha1.DeviceRepairs) bool { return r.Device == address && r.Current != nil })
	if last := n.injuries[address]; repairing || last != nil && (last.noticed || last.bootID == n.Host.BootID()) {
		return false
	}
	struck := &injury{Fault: fault, since: time.Now().Truncate(time.Second), bootID: n.Host.BootID()}
	if n.Host.Break(address, fault) != nil {
		return false
	}
	n.injuries[address] = struck
	return true
}

// needsReboot reports whether a GPU has a fault that only a reboot ends.
func (o *observer) needsReboot(node, address string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	n := o.nodes[node]
	return n.injuries[address] != nil && n.injuries[address].Until == simhost.UntilReboot && n.injuries[address].bootID == n.Host.BootID()
}

// followRepairs takes in a node's new status and spec.
func (o *observer) followRepairs(n *nodeRecord) {
	for _, fault := range n.status.Faults {
		if struck := n.injuries[fault.Device]; struck != nil && fault.Recovery != v1alpha1.RecoveryNone && !fault.Since.Time.Before(struck.since) {
			struck.noticed = true
		}
	}
	slot := n.spec().Slot
	for _, change := range n.status.Changes() {
		if slot != nil && slot.Change == change.Hash && change.Reason == v1alpha1.ChangeForRepair {
			n.repair = &change
		}
	}
	if slot == nil && len(n.licences) == 0 {
		n.repair = nil
	}
}

// treating notes what a write does for the GPUs that it reaches.
func (o *observer) treating(n *nodeRecord, w simhost.Write) {
	for _, unit := range o.machine.reach(n.Host, w) {
		if struck := n.injuries[unit]; struck != nil {
			struck.treated = struck.treated || slices.Contains([]simhost.Op{simhost.OpRecoverGPU, simhost.OpUnbind, simhost.OpRemoveDriver, simhost.OpUnload}, w.Op)
			struck.computed = struck.computed || w.Op == simhost.OpNVIDIACheck
		}
	}
}

// returning checks a GPU that comes on offer. NVIDIA's check shows on the host. AMD's only reads, so the
// observer can see no more than that something was done for the GPU.
func (o *observer) returning(n *nodeRecord, unit string) {
	struck := n.injuries[unit]
	if struck == nil || !struck.noticed {
		return
	}
	delete(n.injuries, unit)
	o.activity.add("faulty GPUs back on offer")
	treated := struck.treated || struck.bootID != n.Host.BootID()
	if proved := struck.computed || isInstinct(unit) && treated; !proved {
		o.fail(provedHealthy.violated("%s of %s is on offer again after its fault %s", unit, n.Name, struck.Kind))
	}
}

// gaveWayToRepair reports whether the pod was evicted under a repair's slot, and stood in that repair's way.
func (p *podRecord) gaveWayToRepair(m machine) bool {
	e := p.eviction
	if e.repair == nil {
		return false
	}
	// A reboot's drain takes the pods that hold nothing. A holder may also end while its eviction is on its way.
	if holdsNothing := len(p.setups) == 0 || e.ended; holdsNothing && e.repair.Reboot {
		return true
	}
	if len(p.setups) == 0 {
		return false
	}
	evicts := slices.ContainsFunc(e.specs[len(e.specs)-1].Policies, func(policy v1alpha1.AssignedPolicy) bool {
		return policy.Repair.WithDefaults().Drain == v1alpha1.DrainEvict
	})
	reached := e.injured || e.repair.Reboot || m == instincts // A reset of one of AMD's GPUs takes in all.
	return evicts && reached
}
