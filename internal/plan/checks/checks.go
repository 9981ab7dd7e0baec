// Package checks finds what keeps a node from being Ready although its plan can go ahead.
package checks

import (
	"fmt"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// Minimums reports the pools that will fall short of minPerNode, which a partial plan cannot tell, and the
// devices that might have made up for that if they could be read.
func Minimums(n *model.Node, w *model.Wanted, o *model.Offering, partial bool) (found model.Findings) {
	if len(w.Entries) == 0 || len(n.Running) > 0 {
		return found
	}
	if i := slices.IndexFunc(n.Inventory.Devices, func(f *device.Function) bool { return f.ReadError != "" && f.Vendor == "" }); i >= 0 {
		found.Add(model.Unresponsive(n.Inventory.Devices[i]))
	}
	for _, e := range w.Entries {
		known := !partial && n.Usage.Unknown == "" && !w.Withheld.Has(e.ResourceName)
		if count := o.Pool(e).Count; known && e.MinPerNode != nil && count < int(*e.MinPerNode) {
			found.Add(e.Blame(model.Problem(v1alpha1.ReasonInsufficientDevices,
				"%s has %d healthy units, and policy %s asks for %d. Repair the missing devices, widen the match, or lower minPerNode.",
				e.ResourceName, count, e.Policy, *e.MinPerNode)))
		}
	}
	return found
}

// Host reports the host's own configuration where it does not suit the policies. No event says when that is put right.
func Host(n *model.Node, w *model.Wanted, o *model.Offering) (found model.Findings) {
	host := n.Inventory.Host
	if host.CDIDisabled != "" && len(w.Assignments) > 0 {
		found.Poll = true
		found.Add(model.Problem(v1alpha1.ReasonCDIDisabled, "%s", host.CDIDisabled))
	}
	for _, status := range n.Inventory.Drivers {
		if n.Vendors.Named(status.Vendor).Traits().UsesHostPaths {
			found.Merge(hostPaths(n.Spec.HostPaths(), n.Drivers[status.Vendor]))
		}
	}
	for _, e := range w.Entries {
		if e.RDMAMode == "" || host.RDMAMode == "" || host.RDMAMode == e.RDMAMode || !o.Fills(e) {
			continue
		}
		parameter := 0
		if e.RDMAMode == v1alpha1.RDMAShared {
			parameter = 1
		}
		found.Poll = true
		found.Add(e.Blame(model.Problem(v1alpha1.ReasonRDMAModeMismatch,
			"The %s needs the RDMA mode %s, and the node has %s. Run `echo options ib_core netns_mode=%d > /etc/modprobe.d/ib_core.conf` on it, and reboot.",
			e, e.RDMAMode, host.RDMAMode, parameter)))
	}
	return found
}

// hostPaths reports paths that the agent has not put in force: it has rejected them or, in a plan made
// beforehand, has not looked there yet.
func hostPaths(wanted v1alpha1.HostPaths, driver model.Driver) (found model.Findings) {
	// A driver that Riser installs is not there yet, and has a directory of its own.
	inForce, installs := driver.HostPaths.OrDefault(), driver.Config != ""
	var changes []string
	if wanted.RootFS != inForce.RootFS {
		changes = append(changes, fmt.Sprintf("hostPaths.rootFS is %s, where it was %s", wanted.RootFS, inForce.RootFS))
	}
	if wanted.DriverInstallDir != inForce.DriverInstallDir && !installs {
		changes = append(changes, fmt.Sprintf("hostPaths.driverInstallDir is %s, where it was %s", wanted.DriverInstallDir, inForce.DriverInstallDir))
	}
	switch change := strings.Join(changes, ", and "); {
	case change == "":
	case driver.RejectedHostPaths == nil || *driver.RejectedHostPaths != wanted:
		found.Partial = true
		found.Add(model.Problem(v1alpha1.ReasonDriverPending,
			"%s. Whether the %s driver is there cannot be known until the node has looked. If it is not, the paths that work now stay in force.", change, driver.Vendor))
	case !installs:
		found.Poll = true
		found.Add(model.Problem(v1alpha1.ReasonDriverFailed,
			"%s. No usable %s driver is found there, so the earlier paths stay in force. Set them again in a policy, or move the driver.", change, driver.Vendor))
	}
	return found
}
