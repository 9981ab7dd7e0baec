package repair

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// planRemedy plans a reset or a reboot. dev is nil if the GPU is gone from the bus.
func (c *considerer) planRemedy(job *model.RepairJob, dev *device.Function) {
	n := c.node
	if why := c.needsAdmin(job, dev); why != "" {
		if job.Attempt.Obstacle != "" {
			why = "The last attempt could not start (" + job.Attempt.Obstacle + "). " + why
		}
		stop(job, "%s", why)
		return
	}
	step := device.RepairRebootStep(job.Address, inUse(n))
	if job.Remedy == v1alpha1.RecoveryReset {
		step = device.ResetStep(resetGroup(n, dev), n.Vendors.NameOf(dev), job.Attempt.Name)
	}
	if leader := c.leader(step); leader != nil {
		wait(job, "It is repaired together with %s", leader.Address)
		return
	}
	step.Policy = c.out.Records[job.Address].Pools[0].Policy
	job.Step, job.Affects = &step, step.Affects
	job.Holders = c.holdersOf(step.Affects, func(h model.Holder) bool { return h.Obstructs(step) })
	c.weigh(job)

	jobs := c.jobsOn(step.Affects)
	foreign := slices.IndexFunc(step.Affects, func(f *device.Function) bool { return n.Foreign[f.Address] != "" })
	switch {
	case isRunning(n.Input, step.Key()):
	case !job.Attempt.Allowed && !slices.Contains(n.Spec.AllowedRepairs, job.Attempt.Name):
		job.Phase, job.Message = v1alpha1.RepairPending, "Riser is waiting for the operator to allow the repair"
	case foreign >= 0:
		wait(job, "Riser will not %s while another plugin serves %s", step, step.Affects[foreign])
	case len(jobs) > 0 && job.Drain != v1alpha1.DrainEvict:
		wait(job, "Riser is waiting for %s to release the device, and will then %s", model.Describe(jobs), step)
	case !job.Reboots() && !n.DriverOf(dev).Ready && job.Attempt.Step == "":
		wait(job, "Riser is waiting for the %s driver, and will then %s", step.Vendor, step)
	}
}

// needsAdmin says why Riser takes no remedy by itself, and the way out, or returns "".
func (c *considerer) needsAdmin(job *model.RepairJob, dev *device.Function) string {
	record := c.out.Records[job.Address]
	limit := upTo(c.node.Input, record.Pools)
	if job.Attempt.Allowed {
		limit = v1alpha1.StrongerRecovery(v1alpha1.RecoveryReset, limit)
	}
	quarantined := dev != nil && slices.ContainsFunc(c.node.Health.Faults(dev), func(f device.Fault) bool { return f.Code == device.FaultQuarantined })
	switch allowed := v1alpha1.CompareRecoveries(job.Remedy, limit) <= 0; {
	case job.Remedy == v1alpha1.RecoveryReplace:
		return c.replacement(job, record)
	case job.Remedy == v1alpha1.RecoveryNone:
		return "It failed under a new driver. Revert the driver or, if the GPU is at fault, run riser repair"
	case quarantined && !job.Attempt.Allowed:
		return "Riser does not repair a quarantined GPU by itself. Run riser repair"
	case job.Remedy == v1alpha1.RecoveryReboot && !allowed, job.Remedy == v1alpha1.RecoveryReset && dev == nil:
		return "It needs a reboot. Drain and reboot the node, or set repair.upTo: Reboot in its policy"
	case !allowed:
		return "It needs a reset. Run riser repair, or set repair.upTo: Reset in its policy"
	default:
		return ""
	}
}

func (c *considerer) replacement(job *model.RepairJob, record model.DeviceRecord) string {
	var why string
	switch {
	case slices.ContainsFunc(job.Faults, func(fault device.Fault) bool { return fault.Recovery == v1alpha1.RecoveryReplace }):
		// No remedy can end such a fault, so what has been tried is beside the point.
	case job.Taken == v1alpha1.RecoveryReset:
		why = "A reset has not helped, and Riser may not reboot the node. If you reboot it yourself, run riser check afterwards. "
	case job.Taken == v1alpha1.RecoveryReboot:
		why = "A reboot has not helped. "
	case newLadder(c.node.Input, job.Address, record).relapses() >= relapseLimit:
		why = "It has failed for the third time in a day. "
	}
	return why + "Replace the GPU, whose serial number is " + cmp.Or(record.Serial, "unknown")
}

// resetGroup returns a GPU, followed by those that its reset takes in.
func resetGroup(n *model.Node, dev *device.Function) []*device.Function {
	group := []*device.Function{dev}
	for _, other := range n.Inventory.Devices {
		if other != dev && dev.GPU != nil && other.GPU != nil && dev.GPU.ResetGroup != "" && other.GPU.ResetGroup == dev.GPU.ResetGroup {
			group = append(group, other)
		}
	}
	return group
}

// inUse returns the functions that are in a pool, or that the kubelet has allocated.
func inUse(n *model.Node) []*device.Function {
	return only(n.Inventory.Functions(), func(f *device.Function) bool {
		_, offered := n.State.Offers[f.Address]
		return offered || slices.ContainsFunc(n.Holds[f.Address], model.Hold.FromKubelet)
	})
}

// leader returns an earlier job whose step does the same as this one, or nil.
func (c *considerer) leader(step device.Step) *model.RepairJob {
	for _, job := range c.out.Jobs {
		if job.Step == nil || job.Step.Action != step.Action || job.Phase == v1alpha1.RepairPending {
			continue
		}
		if job.Reboots() || slices.Contains(job.Affects, step.Function) {
			return job
		}
	}
	return nil
}

// weigh decides whether a remedy needs a slot, from whom, and whether it evicts.
func (c *considerer) weigh(job *model.RepairJob) {
	n := c.node
	job.Budgets, job.NeedsSlot = sets.New[string](), job.Reboots()
	for _, pool := range c.out.Records[job.Address].Pools {
		job.Budgets.Insert(pool.Policy)
	}
	for _, f := range job.Affects {
		if offer, known := n.State.Offers[f.Address]; known && !n.Policies.Retained(offer.Assignment.Policy) {
			job.Budgets.Insert(offer.Assignment.Policy)
			job.NeedsSlot = job.NeedsSlot || n.IsInForce(offer) && len(n.Health.Faults(f)) == 0
		}
	}
	job.Drain = c.drain(job)
	job.NeedsSlot = job.NeedsSlot || job.Drain == v1alpha1.DrainEvict && len(c.jobsOn(job.Affects)) > 0
	job.Step.Disruptive = job.NeedsSlot
}

// drain returns Evict only if every policy asks for it, and the evictions would let the remedy start. The
// chart's default policy counts only if it is alone.
func (c *considerer) drain(job *model.RepairJob) v1alpha1.DrainMode {
	policies := c.node.Policies
	if policies.Drain(sets.List(job.Budgets)) == v1alpha1.DrainManual {
		return v1alpha1.DrainManual
	}
	waits := slices.ContainsFunc(sets.List(job.Budgets), func(name string) bool {
		abstains := policies.IsDefault(name) && len(job.Budgets) > 1
		return policies.Left(name) || !abstains && policies.Get(name).Repair.WithDefaults().Drain != v1alpha1.DrainEvict
	})
	immovable := c.holdersOf(job.Affects, func(h model.Holder) bool {
		return !h.Service && !h.IsPod() || strings.HasPrefix(h.Resource, v1alpha1.TestResourcePrefix)
	})
	// A remedy that could not start last time must not cost new pods their work again and again.
	if waits || len(immovable) > 0 || job.Stalls > 0 {
		return v1alpha1.DrainWait
	}
	return v1alpha1.DrainEvict
}
