// Package rollout groups the work that needs a slot into operations, carries the one under way forward,
// and begins the one that the operator has granted.
package rollout

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// Decide returns the operation that runs, and those that wait.
func Decide(n *model.Node, w *model.Wanted, cards []*model.Verdict, reboot model.Reboot, repairs *model.Repairs) model.Decision {
	d, asked := model.Decision{Operation: n.State.Begun()}, requests(n, cards, reboot)
	switch {
	case d.Operation != nil && d.Operation.Reason == v1alpha1.ChangeForRepair: // A repair's slot is good for nothing else.
	case d.Operation != nil:
		d, asked = extend(n, w, d.Operation, asked)
	case n.Usage.Unknown != "":
		// Nothing can be decided without the kubelet, and an approval must not lapse for that.
		for _, op := range n.State.Operations {
			d.Queue = append(d.Queue, model.Queued{Operation: op})
		}
		return d
	}
	for _, job := range repairs.Jobs {
		if job.Due() && job.NeedsSlot && !d.Operation.Covers(job) {
			d.Queue = append(d.Queue, queueRepair(n, job))
		}
	}
	for _, r := range grouped(asked) {
		d.Queue = append(d.Queue, queue(n, r, nil))
	}
	i := slices.IndexFunc(d.Queue, func(q model.Queued) bool {
		mayBegin := d.Operation == nil || q.TakesOver
		return mayBegin && n.Policies.SlotFor(&q.Operation) != nil && !n.Policies.AwaitApproval(&q.Operation)
	})
	if i >= 0 && n.Usage.Unknown == "" {
		d.Operation, d.ExceedsGrant = new(d.Queue[i].Operation), false
		d.Operation.Phase, d.Queue = v1alpha1.ChangeDraining, slices.Delete(d.Queue, i, i+1)
	}
	if d.Operation != nil {
		d.Slot = n.Policies.SlotFor(d.Operation)
	}
	if d.Slot != nil && d.Slot.Approved {
		d.Operation.Approved = true
	}
	return d
}

// extend gives the operation under way the requests that belong to it, and returns the others.
// If it would then need a further policy's slot or an approval of its own, it stays as it was granted,
// and the extended one is queued. A node thus never holds one slot while it waits for another.
func extend(n *model.Node, w *model.Wanted, op *model.Operation, asked []*request) (d model.Decision, others []*request) {
	own := newRequest(n, nil)
	for _, r := range asked {
		inScope := slices.ContainsFunc(r.cards, func(c *model.Verdict) bool { return overlaps(n, op, c) })
		samePolicies, sameReboot := r.withinPolicies(op) && r.held == "", r.reboots() && op.Reboots()
		if inScope || samePolicies || sameReboot {
			own.absorb(r)
		} else {
			others = append(others, r)
		}
	}
	newlyHeld, needsOwnGrant := own.held != "" && op.Held == "", own.held != "" || !own.withinPolicies(op)
	switch canKeep := n.Policies.CanKeepToGrant(op); {
	case canKeep && refusesEdit(n, w, op):
		return model.Decision{Operation: op, ExceedsGrant: true}, others
	case own.coveredBy(op) && !newlyHeld:
		return model.Decision{Operation: op}, others
	case canKeep && needsOwnGrant:
		return model.Decision{Operation: op, ExceedsGrant: true, Queue: []model.Queued{queue(n, own, op)}}, others
	default:
		next := queue(n, own, op).Operation
		next.Phase, next.Granted, next.Expected, next.Refused = op.Phase, op.Granted, op.Expected, op.Refused
		return model.Decision{Operation: &next}, others
	}
}

// overlaps reports whether a card, or what its steps affect, is within an operation's reach.
func overlaps(n *model.Node, op *model.Operation, c *model.Verdict) bool {
	return op.Reaches(c.Card) || slices.ContainsFunc(c.Steps, func(step device.Step) bool {
		return slices.ContainsFunc(step.Affects, func(f *device.Function) bool { return op.Includes(n.CardOf(f)) })
	})
}

// refusesEdit reports whether a card of an operation has been asked for the impossible since the grant.
func refusesEdit(n *model.Node, w *model.Wanted, op *model.Operation) bool {
	return slices.ContainsFunc(n.Cards, func(c *model.Card) bool {
		// If the card is to have another driver than was granted, what the present driver refuses says
		// little, and must not keep an admin from reverting that driver.
		var granted string
		if policy := (&v1alpha1.DeviceNodeSpec{Policies: op.Granted.Policies}).DriverPolicy(c.Vendor); policy != nil && !n.Drivers[c.Vendor].KeepsOwn() {
			granted, _ = policy.Drivers.Config(c.Vendor)
		}
		newlyRefused := w.Refused[c.Index].Clone().Delete(op.Refused...)
		return op.Reaches(c) && granted == n.Drivers[c.Vendor].Config && n.Policies.Edited(op, newlyRefused.UnsortedList()...)
	})
}

// queue returns the operation for a request: the journalled one that covers it, or a new one. An operation
// that takes over from one that has begun keeps that one's cards, so that a failure is not forgotten.
func queue(n *model.Node, r *request, begun *model.Operation) model.Queued {
	op, policies := model.Operation{Targets: map[string]string{}, Held: r.held}, r.policies.Clone()
	if begun != nil {
		op.Working, op.Served = begun.Working, begun.Served
		maps.Copy(op.Targets, begun.Targets)
		policies.Insert(begun.Policies...)
	} else {
		op.Working, op.Served = workingGPUs(n), servedPools(n)
	}
	maps.Copy(op.Targets, r.targets)
	op.Policies = sets.List(policies)
	op.Hash = digest(n.Generation, op.Targets, op.Policies)
	for _, asked := range n.State.Operations {
		if asked.Phase == "" && r.coveredBy(&asked) && slices.Equal(asked.Policies, op.Policies) {
			op.Hash = asked.Hash
			for key, target := range asked.Targets {
				op.Targets[key] = cmp.Or(op.Targets[key], target)
			}
		}
	}
	op.Reason = model.ReasonFor(op.Targets)
	return model.Queued{Operation: op, Cards: r.cards, Reboot: r.reboots(), TakesOver: begun != nil}
}

// queueRepair returns the operation for a repair: the journalled one that covers it, or a new one.
func queueRepair(n *model.Node, job *model.RepairJob) model.Queued {
	op := model.Operation{Reason: v1alpha1.ChangeForRepair, Device: job.Address, Attempt: job.Attempt.Name, Policies: sets.List(job.Budgets)}
	op.Hash = digest(n.Generation, op.Attempt, op.Policies)
	for _, asked := range n.State.Operations {
		if asked.Phase == "" && asked.Attempt == op.Attempt && slices.Equal(asked.Policies, op.Policies) {
			op.Hash = asked.Hash
		}
	}
	return model.Queued{Operation: op}
}

func workingGPUs(n *model.Node) (addresses []string) {
	for _, dev := range n.Inventory.Devices {
		if dev.GPU != nil && len(n.Health.Faults(dev)) == 0 {
			addresses = append(addresses, dev.Address)
		}
	}
	return addresses
}

// servedPools returns the pools that have a unit on offer.
func servedPools(n *model.Node) (served []model.PoolName) {
	for _, c := range n.Cards {
		for _, offer := range c.Offers {
			if pool := model.PoolOf(offer.Assignment); !slices.Contains(served, pool) {
				served = append(served, pool)
			}
		}
	}
	return served
}
