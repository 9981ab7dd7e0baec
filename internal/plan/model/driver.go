package model

import (
	"cmp"
	"slices"
	"strings"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// DriverState is where a vendor's driver stands. A change takes a driver from Ready to Outdated, then
// through Switching once for the removal and once for the installation, and by way of Down to Ready.
type DriverState int

// The states of a driver.
const (
	// DriverAbsent means that no driver is up, and Riser has none on the node or on its way.
	DriverAbsent DriverState = iota
	// DriverOutdated means that a policy wants another configuration than the node allows.
	DriverOutdated
	// DriverSwitching means that the operator has yet to catch up with what the node allows.
	DriverSwitching
	// DriverDown means that Riser's driver is installed, and cannot be used.
	DriverDown
	// DriverReady means that a driver is up, be it Riser's or the host's own.
	DriverReady
)

// Driver is a vendor's driver on the node.
type Driver struct {
	v1alpha1.DriverStatus
	State        DriverState
	Installation v1alpha1.DriverInstallation
	// Owner is the policy for which Riser installed a driver that is not yet gone, or "".
	Owner string
	// WantedBy is the first policy that sets the driver, or "". Config is the digest of the configuration
	// that this policy wants, and is empty for the host's own driver. Wanted describes that configuration.
	WantedBy, Config string
	Wanted           device.ManagedDriver
	// Steps lead to the wanted configuration, or else put back the lack of one.
	Steps []device.Step
}

// Changing reports whether the driver is to be replaced, or is coming or going.
func (d Driver) Changing() bool { return d.State == DriverOutdated || d.State == DriverSwitching }

// Identity is the same for as long as the node has the same driver, with the same settings.
func (d Driver) Identity() string { return d.Version + "/" + d.Allowed }

// Awaited says what the node waits for from the operator, which adds any cause from its own condition.
func (d Driver) Awaited(doing string) v1alpha1.Problem {
	reason := v1alpha1.ReasonDriverPending
	if d.Installation.Failed {
		reason = v1alpha1.ReasonDriverFailed
	}
	return Problem(reason, "The operator is %s the %s driver.", doing, d.Vendor)
}

// Missing says why the driver is of no use for something.
func (d Driver) Missing(what string) v1alpha1.Problem {
	if d.State == DriverSwitching {
		return d.Awaited("changing")
	}
	fallback := "The " + string(d.Vendor) + " driver does not show " + what + ". Look in the node's kernel log (dmesg)."
	return Problem(v1alpha1.ReasonDriverPending, "%s.", strings.TrimSuffix(cmp.Or(d.Message, fallback), "."))
}

// DriverOf returns the driver of a GPU. For any other function it returns the zero Driver.
func (n *Node) DriverOf(f *device.Function) Driver { return n.Drivers[n.Vendors.NameOf(f)] }

// Driven returns what a change of a vendor's driver takes away.
func (n *Node) Driven(vendor v1alpha1.Vendor) []*device.Function {
	return slices.DeleteFunc(n.Inventory.Functions(), func(f *device.Function) bool {
		passedThrough := f.OnVFIO() && f.Parent == nil
		return passedThrough || n.Vendors.NameOf(f) != vendor
	})
}

// StalledBy returns the other GPUs whose work stops when their driver lets go of a GPU.
func (n *Node) StalledBy(f *device.Function) []*device.Function {
	if !f.IsWholeGPU() || f.Driver == "" || f.Driver != n.Vendors.TraitsOf(f).StallingDriver {
		return nil
	}
	return slices.DeleteFunc(except(f, n.Inventory.Devices), func(dev *device.Function) bool { return dev.Driver != f.Driver })
}

// AwaitsDriver reports whether an offer is for a GPU or a slice that cannot be seen until its driver is back.
func (n *Node) AwaitsDriver(offer Offer) bool {
	dev := n.ByAddress[offer.Ref.Device()]
	return offer.Vendor != "" && dev.GPU == nil && !n.DriverOf(dev).Ready
}

// AwaitsDefaultDriver reports whether a GPU has been let go to whichever driver there is, and none is up.
func (n *Node) AwaitsDefaultDriver(f *device.Function) bool {
	return f.IsWholeGPU() && f.Driver == "" && !n.DriverOf(f).Ready &&
		n.Originals[f.Ref()].Settings[device.SettingDriver].Value == device.DriverDefault
}

// MissingDriver makes a GPU's lack of a driver a policy's problem, and says how the node can be Ready without that driver.
func (n *Node) MissingDriver(f *device.Function, policy string) v1alpha1.Problem {
	why := n.DriverOf(f).Missing(f.String())
	installing := slices.ContainsFunc(n.Spec.Drivers, func(d v1alpha1.DriverInstallation) bool { return d.Installed+d.Prepared != "" })
	switch {
	case installing || n.Policies.Left(policy):
	case n.Policies.IsDefault(policy):
		why.Message += " To run the node without its GPUs, label it " + v1alpha1.LabelOptOut + "=false, or list them in a policy's match.exclude."
	default:
		why.Message += " To run the node without its GPUs, list them in match.exclude of policy " + policy + "."
	}
	return About(why, policy)
}
