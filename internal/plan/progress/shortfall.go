package progress

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// recordExpectations notes what the operation is to leave on offer, when it begins and whenever one of its
// policies is edited. Later plans predict less once something has gone wrong, so they cannot be asked.
func (t *tracker) recordExpectations() {
	n, op := t.node, t.op
	if n.Usage.Unknown != "" {
		return
	}
	stale := op.Granted == nil || n.Policies.Edited(op, op.Policies...)
	if op.Granted = (&model.Grant{Policies: n.Spec.Policies, Released: n.Spec.Released}); !stale {
		return
	}
	// A pool that this version of the policies empties has no more to lose to a later edit.
	op.Served = slices.DeleteFunc(slices.Clone(op.Served), func(pool model.PoolName) bool {
		return !slices.ContainsFunc(t.wanted.Entries, func(e *model.Entry) bool {
			fills := e.MayFill || t.offering.Fills(e)
			return fills && e.Name() == pool
		})
	})
	refused := sets.New[string]()
	op.Expected = map[string]int{}
	for _, c := range t.schedule.Cards {
		if !op.Reaches(c.Card) {
			continue
		}
		refused = refused.Union(t.wanted.Refused[c.Index])
		if _, troubled := t.before.Progress(c.Card); !op.Includes(c.Card) {
			refused = refused.Union(troubled)
		}
		for _, dev := range c.Devices {
			if count := t.expectedUnits(c, dev); count > 0 {
				op.Expected[dev.Address] = count
			}
		}
	}
	if op.Reboots() { // The lack of an IOMMU is what the reboot is for, and excuses nothing afterwards.
		refused = refused.Difference(t.wanted.NeedIOMMU)
	}
	op.Refused = sets.List(refused.Delete(""))
}

// expectedUnits returns how many units a device should have on offer in the end.
func (t *tracker) expectedUnits(c *model.CardSchedule, dev *device.Function) (count int) {
	for _, to := range t.offering.Predicted[dev.Address] {
		if !t.meantToLose(dev, model.PoolOf(to)) {
			count++
		}
	}
	// Units that cannot be foreseen must at least come.
	division, divided := t.wanted.Divisions[dev.Address]
	unknownSlices := divided && dev.Kind == v1alpha1.KindGPU && !c.Gate.Is(model.Unreachable) &&
		len(t.node.PartsUnder(t.wanted.Layout, dev).Functions) == 0 && !t.meantToLose(dev, model.PoolName{Policy: division.Policy, Resource: division.Resource})
	if unknownSlices || slices.ContainsFunc(t.wanted.Entries, func(e *model.Entry) bool { return e.Undecided.Has(dev.Address) }) {
		return max(count, 1)
	}
	return count
}

// meantToLose reports whether an optional pool is meant to lose a GPU with a change of its driver: the
// policy that installed the driver has left, or the new driver is for the node's pools of virtual GPUs.
func (t *tracker) meantToLose(dev *device.Function, pool model.PoolName) bool {
	required := slices.ContainsFunc(t.wanted.Entries, func(e *model.Entry) bool {
		fallback := e.Optional() && !e.Mode.Passthrough()
		return e.Name() == pool && !fallback
	})
	switch driver := t.node.DriverOf(dev); {
	case required:
		return false
	case driver.WantedBy == "":
		return driver.Owner != "" && t.node.Policies.Left(driver.Owner)
	default:
		return t.schedule.BringsDriverForVMs(driver) && slices.ContainsFunc(t.wanted.Entries, func(e *model.Entry) bool {
			virtual := device.RequestOf(e.Pool, 0).ForVMs() || e.SRIOV != nil
			return virtual && e.Match.Kind == v1alpha1.KindGPU
		})
	}
}

// reportShortfall reports whether a card offers less than the operation was to leave it with, and adds a problem if
// nothing else explains that.
func (t *tracker) reportShortfall(c *model.CardSchedule, unexplained bool) (short bool) {
	for _, dev := range c.Devices {
		expected, offered := t.op.Expected[dev.Address], t.offering.Served[dev.Address]
		// How many partitions a mode gives is the driver's to say, and an older kernel runs out of minors for the last.
		allSlices := offered > 0 && offered == len(dev.Slices)
		if offered >= expected || allSlices || len(t.node.Health.Faults(dev)) > 0 {
			continue
		}
		short = true
		switch driver := t.node.DriverOf(dev); {
		case c.AwaitsSlot, c.Gate.Is(model.Blocked), len(c.ToWanted.Steps)+len(c.Running)+len(t.offering.Awaited[c.Card]) > 0:
		case t.leftDriverless(driver):
			t.found.Add(model.Problem(v1alpha1.ReasonDriverFailed,
				"The node's pools have lost their %s GPUs, as Riser has removed its driver and the host has none of its own. "+
					"Put the driver back in a policy, install one on the host, or remove those pools.", driver.Vendor), t.op.Policies...)
		case unexplained:
			t.found.Add(model.Problem(v1alpha1.ReasonInsufficientDevices,
				"%s has %d units on offer after the change, and was to have %d. Compare the pools' match with status.devices, or revert the policy.",
				dev, offered, expected), t.op.Policies...)
		}
	}
	return short
}

// leftDriverless reports whether the operation has removed a driver, and no other has come or is coming.
func (t *tracker) leftDriverless(driver model.Driver) bool {
	return t.op.Replaces(driver.Vendor) && driver.State == model.DriverAbsent
}
