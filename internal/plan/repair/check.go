package repair

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// planCheck plans a check or a test. Neither needs a slot: the GPU is faulty, is not on offer yet, or was named by an admin.
func (c *considerer) planCheck(job *model.RepairJob, dev *device.Function) {
	n := c.node
	if dev == nil {
		job.Stalled = true
		wait(job, "Riser is waiting for it to come back to the PCI bus")
		return
	}
	job.Affects = dev.WithParts()
	if job.Attempt.Stage == model.StageCheck {
		job.Step = new(device.CheckStep(dev, n.Vendors.NameOf(dev), job.Attempt.Name))
	}
	holders := c.holdersOf(job.Affects, func(h model.Holder) bool {
		isTest := job.Attempt.Stage == model.StageTest && (h.Resource == v1alpha1.TestResource(dev.Address) || h.Resource == "")
		return !h.Service && !isTest
	})
	passing := only(n.Health.Faults(dev), func(fault device.Fault) bool { return isPassing(fault) && fault.Code != device.FaultCheckFailed })
	switch driver := n.DriverOf(dev); {
	case len(holders) > 0:
		wait(job, "Riser is waiting for %s to let go, to check it", model.Describe(holders))
	case !driver.Ready || driver.State == model.DriverSwitching:
		wait(job, "Riser is waiting for the %s driver, to check it", driver.Vendor)
	case dev.GPU == nil:
		job.Stalled = true
		wait(job, "Riser is waiting for the %s driver to show it, to check it", driver.Vendor)
	case len(passing) > 0:
		job.Stalled = true
		wait(job, "Riser will check it once its fault %s has ended", passing[0].Code)
	default:
		c.holdUp(job, dev)
	}
}

// holdUp keeps an operation open while a GPU within its reach is being checked. Only a driver's check keeps the node from being Ready.
func (c *considerer) holdUp(job *model.RepairJob, dev *device.Function) {
	n, vendor := c.node, c.node.Vendors.NameOf(dev)
	if job.Stalls > 0 {
		return
	}
	c.found.Await(n.CardOf(dev))
	op := n.State.Begun()
	changed := op != nil && op.Replaces(vendor)
	if !changed && job.Cause != v1alpha1.CauseDriver {
		return
	}
	var policies []string
	for _, pool := range c.pools[dev.Address] {
		policies = append(policies, pool.Policy)
	}
	checking := model.Problem(v1alpha1.ReasonChecking, "Riser is checking the GPUs under the %s driver %s.", vendor, n.DriverOf(dev).Version)
	c.found.Refuse(n.CardAt[string(vendor)], checking, slices.Compact(policies)...)
}
