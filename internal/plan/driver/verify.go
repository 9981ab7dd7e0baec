package driver

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// Verify reports each driver of a policy's that is neither working nor gone, which keeps its operation open.
func Verify(n *model.Node, diffs []*model.Diff) (found model.Findings) {
	for _, c := range diffs {
		d := n.Drivers[c.Vendor]
		expectsHostsOwn := d.Config == "" && d.Owner == ""
		expected := d.Allowed != "" || expectsHostsOwn
		switch {
		case !c.IsDriver(), d.WantedBy == "" && d.Owner == "":
		case d.State == model.DriverSwitching:
			c.Refuse(&found, d.Awaited("changing"))
		case expected && !d.Ready && !d.Idle:
			found.Poll, found.Partial = true, true // A driver's files appear without an event.
			c.Refuse(&found, d.Missing("its GPUs"))
		case d.State == model.DriverReady && d.WantedBy != "":
			found.Merge(verifyGPUs(n, c, diffs))
		}
	}
	return found
}

// verifyGPUs waits until the GPUs that worked before a new driver do so again. A driver that loads and
// brings up none would otherwise go on to the next node.
func verifyGPUs(n *model.Node, driver *model.Diff, diffs []*model.Diff) (found model.Findings) {
	op := n.State.Begun()
	if op == nil || !op.Includes(driver.Card) {
		return found
	}
	const wayOut = "Revert the driver, or if the GPU is at fault, run riser quarantine for it"
	for _, f := range n.Driven(driver.Vendor) {
		c, faults := diffs[n.CardOf(f).Index], n.Health.Faults(f)
		awaitsVerdict := n.State.Devices[f.Address].Repair.Checking() && f.GPU != nil && !slices.ContainsFunc(faults, model.IsPassing)
		busy := len(c.ToWanted.Steps)+len(c.Running) > 0 || awaitsVerdict
		quarantined := slices.ContainsFunc(faults, func(fault device.Fault) bool { return fault.Code == device.FaultQuarantined })
		switch {
		case !slices.Contains(op.Working, f.Address) || quarantined || busy || len(f.VFs) > 0:
		case len(faults) > 0:
			driver.Refuse(&found, model.Problem(v1alpha1.ReasonDriverFailed,
				"%s worked before the %s driver was changed, and now %s. %s.", f, driver.Vendor, faults[0], wayOut))
		case f.GPU == nil:
			found.Poll = true
			driver.Refuse(&found, model.Problem(v1alpha1.ReasonDriverPending,
				"The new %s driver does not show %s yet. If this lasts, see the node's kernel log (dmesg). %s.", driver.Vendor, f, wayOut))
		}
	}
	return found
}
