package repair

import (
	"slices"
	"time"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// processWait is how long a driver's check waits for a process on the host, such as a monitor that opens each GPU as the driver comes up.
const processWait = time.Minute

// provesDriver reports whether a repair, which may be nil, is only the check of a GPU without a fault under a new driver.
func provesDriver(r *model.Repair) bool {
	return r != nil && r.Cause == v1alpha1.CauseDriver && r.Attempt.Stage == model.StageCheck && len(r.Faults) == 0
}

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
	passing := only(n.Health.Faults(dev), model.IsPassing)
	mayBeServing := job.Cause == v1alpha1.CauseRequest && job.Taken == "" && job.Attempt.Stage == model.StageCheck && job.Attempt.Step == ""
	switch driver := n.DriverOf(dev); {
	case len(holders) > 0 && driver.Ready && provesDriver(&job.Repair): // The GPU stays off offer, for processWait at most.
		job.Holders = holders
		c.holdUp(job, dev)
	case len(holders) > 0:
		job.Stalled = true
		wait(job, "Riser is waiting for %s to release it, and will then check it", model.Describe(holders))
	case n.Usage.Unknown != "" && mayBeServing:
		wait(job, "Riser is waiting for the kubelet to say whether a pod holds it, and will then check it")
	case !driver.Ready || driver.State == model.DriverSwitching:
		wait(job, "Riser is waiting for the %s driver, and will then check it", driver.Vendor)
	case dev.GPU == nil:
		job.Stalled = true
		wait(job, "Riser is waiting for the %s driver to show it, and will then check it", driver.Vendor)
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
