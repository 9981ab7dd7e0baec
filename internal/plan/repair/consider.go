package repair

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// Consider returns what each repair can do next. It also opens the check of each GPU that is under a new driver.
func Consider(n *model.Node, w *model.Wanted, diffs []*model.Diff) (*model.Repairs, model.Findings) {
	c := considerer{node: n, pools: containerPools(n, w, diffs), out: &model.Repairs{Records: map[string]model.DeviceRecord{}}}
	for address, record := range n.State.Devices {
		if record, matters := c.carryOver(w, address, record); matters {
			c.out.Records[address] = record
		}
	}
	for address, pools := range c.pools {
		c.update(n.ByAddress[address], pools)
	}
	// A repair that has begun comes first, so that no other takes its place for a group of GPUs.
	addresses := slices.Sorted(maps.Keys(c.out.Records))
	for _, begun := range []bool{true, false} {
		for _, address := range addresses {
			if r := c.out.Records[address].Repair; r != nil && r.Attempt.Allowed == begun {
				c.out.Jobs = append(c.out.Jobs, c.job(address, *r))
			}
		}
	}
	c.warn(addresses)
	return c.out, c.found
}

type considerer struct {
	node *model.Node
	// pools has the pools for containers that each GPU is in, or is to be in.
	pools map[string][]model.PoolName
	out   *model.Repairs
	found model.Findings
}

func containerPools(n *model.Node, w *model.Wanted, diffs []*model.Diff) map[string][]model.PoolName {
	pools := map[string][]model.PoolName{}
	add := func(dev *device.Function, pool model.PoolName) {
		if dev.IsWholeGPU() && !dev.OnVFIO() && n.Vendors.Of(dev) != nil && !slices.Contains(pools[dev.Address], pool) {
			pools[dev.Address] = append(pools[dev.Address], pool)
		}
	}
	for _, d := range diffs {
		for _, path := range []model.Path{d.ToInForce, d.ToWanted} {
			for _, f := range path.Units {
				if to := path.Assignments[f.Ref()]; to.Mode == v1alpha1.ModeContainer && !w.Withheld.Has(to.Resource) {
					add(f.Whole(), model.PoolOf(to))
				}
			}
			// A divided GPU that is lost shows no slices.
			for _, dev := range d.Devices {
				if division, divided := path.Divisions[dev.Address]; divided && dev.GPU == nil && division.NumVFs == 0 {
					add(dev, model.PoolName{Policy: division.Policy, Resource: division.Resource})
				}
			}
		}
	}
	return pools
}

// carryOver returns a record as it goes on, and whether it still matters. A fault outlasts every policy, unless its device is gone too.
func (c *considerer) carryOver(w *model.Wanted, address string, record model.DeviceRecord) (_ model.DeviceRecord, matters bool) {
	if c.node.ByAddress[address] == nil {
		record.Pools = successors(w, record.Pools)
		return record, len(record.Pools) > 0
	}
	if record.Repair != nil && len(record.Faults()) == 0 && len(c.pools[address]) == 0 {
		l := newLadder(c.node.Input, address, record)
		l.close(v1alpha1.OutcomeUnchecked, "it is in no pool for containers")
		record = l.DeviceRecord
	}
	remembered := len(record.Pools)+len(record.History) > 0 && len(c.node.Spec.Policies) > 0
	return record, record.Repair != nil || remembered
}

// successors returns those of some pools that are still wanted, each under its own policy or else under one that has its name now.
func successors(w *model.Wanted, pools []model.PoolName) (next []model.PoolName) {
	for _, pool := range pools {
		i := slices.IndexFunc(w.Entries, func(e *model.Entry) bool { return e.Name() == pool })
		if i < 0 {
			i = slices.IndexFunc(w.Entries, func(e *model.Entry) bool { return e.ResourceName == pool.Resource })
		}
		if i >= 0 && !slices.Contains(next, w.Entries[i].Name()) {
			next = append(next, w.Entries[i].Name())
		}
	}
	return next
}

// update notes what a GPU in a pool is now, and opens or drops its driver's check.
func (c *considerer) update(dev *device.Function, pools []model.PoolName) {
	n, driver := c.node, c.node.DriverOf(dev)
	l := newLadder(n.Input, dev.Address, c.out.Records[dev.Address])
	defer func() { c.out.Records[dev.Address] = l.DeviceRecord }()
	// Track needs the pools to open a repair, and no event may follow.
	c.found.Poll = c.found.Poll || l.Repair == nil && len(l.Pools) == 0 && len(dev.Faults) > 0
	l.Pools = pools
	if dev.GPU == nil || !driver.Ready || n.Usage.Unknown != "" {
		return
	}
	l.ID, l.Serial = cmp.Or(identity(dev), l.ID), cmp.Or(dev.GPU.Serial, l.Serial)
	served := slices.ContainsFunc(n.CardOf(dev).Offers, func(offer model.Offer) bool { return offer.Ref.Device() == dev.Address })
	untried := !served && (driver.Allowed != "" || n.Spec.Health().Test != nil)
	if isNew := l.Driver != "" || untried; l.Repair == nil && l.Driver != driver.Identity() && isNew {
		l.open(v1alpha1.CauseDriver, model.StageCheck)
	}
	l.Driver = driver.Identity()
	if !provesDriver(l.Repair) || isRunning(n.Input, l.Repair.Attempt.Step) {
		return
	}
	allocated := c.holdersOf(dev.WithParts(), func(h model.Holder) bool { return h.Resource != "" })
	switch holders := c.jobsOn(dev.WithParts()); {
	case len(allocated) > 0: // A pod that has kept its GPU over a reboot cannot start until the GPU is on offer.
		l.Repair = nil
	case len(holders) > 0 && n.Now.Sub(l.Repair.Since) >= processWait:
		l.close(v1alpha1.OutcomeUnchecked, model.Describe(holders)+" has it open")
	}
}

// warn reports the requests that cannot be met, and the GPUs that serve unchecked.
func (c *considerer) warn(addresses []string) {
	for _, request := range c.node.Spec.Requests {
		taken := slices.ContainsFunc(addresses, func(address string) bool {
			dev := cmp.Or(c.node.ByAddress[address], &device.Function{Address: address})
			return c.out.Records[address].Requests[request.Action] == request.ID && dev.OrPartIsNamed(request.Device)
		})
		if !taken {
			c.found.Warn("The request for %s is ignored, because it is not a GPU in a pool for containers.", request.Device)
		}
	}
	for _, address := range addresses {
		record := c.out.Records[address]
		serves := record.Repair == nil && len(c.pools[address]) > 0
		if last := len(record.History) - 1; serves && last >= 0 && record.History[last].Outcome == v1alpha1.OutcomeUnchecked {
			c.found.Warn("%s could not be checked: %s. Remove the cause, and run riser check.", address, record.History[last].Message)
		}
	}
}

func (c *considerer) job(address string, r model.Repair) *model.RepairJob {
	job, dev := &model.RepairJob{Repair: r, Address: address}, c.node.ByAddress[address]
	switch {
	case dev != nil && len(c.pools[address]) == 0:
		stop(job, "It is in no pool for containers, so Riser cannot repair or check it. Put it in one, or run riser release")
	case r.Checking():
		c.planCheck(job, dev)
	default:
		c.planRemedy(job, dev)
	}
	if job.Due() && c.node.Now.Before(r.Attempt.NotBefore) {
		job.Stalled = true
		wait(job, "The last attempt could not start (%s). Riser will try again", r.Attempt.Obstacle)
	}
	// A pod's end raises no event, and nor does the time.
	c.found.Poll = c.found.Poll || job.Phase == v1alpha1.RepairWaiting || len(job.Holders) > 0
	return job
}

func stop(job *model.RepairJob, format string, args ...any) {
	job.Phase, job.Message, job.Stalled = v1alpha1.RepairStopped, fmt.Sprintf(format, args...), true
}

func wait(job *model.RepairJob, format string, args ...any) {
	job.Phase, job.Message = v1alpha1.RepairWaiting, fmt.Sprintf(format, args...)
}

// holdersOf returns all who hold some functions and pass a filter, each once. Unlike a step that rebuilds
// a unit, a repair excuses no pod that has kept its allocation over a reboot.
func (c *considerer) holdersOf(functions []*device.Function, counts func(model.Holder) bool) (holders []v1alpha1.Holder) {
	for _, f := range functions {
		for _, h := range c.node.Holds[f.Address] {
			if h.Device = f.Address; counts(h.Holder) && !slices.ContainsFunc(holders, h.Same) {
				holders = append(holders, h.Holder.Holder)
			}
		}
		if f.InOtherNetns && len(c.node.Holds[f.Address]) == 0 {
			holders = append(holders, v1alpha1.Holder{Device: f.Address, Description: "a network namespace that has its interface"})
		}
	}
	return holders
}

// jobsOn returns the holders that are not a vendor's own daemons.
func (c *considerer) jobsOn(functions []*device.Function) []v1alpha1.Holder {
	return c.holdersOf(functions, func(h model.Holder) bool { return !h.Service })
}
