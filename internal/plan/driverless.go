package plan

import (
	"cmp"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/device/gpu"
)

// checkDriverless reports each GPU that a pool for containers passes over only because it has no driver
// for match.drivers to find. The node would otherwise be Ready, and lose its startup taint, with no GPU.
func (p *planner) checkDriverless() {
	for _, dev := range p.Inventory.Devices {
		unbound := dev.Driver == "" && dev.Override == "" || slices.Contains(p.Vendors.TraitsOf(dev).UnusableDrivers, dev.Driver)
		_, divided := p.wanted.divisions[dev.Address]
		if !unbound || p.Vendors.Of(dev) == nil || p.owners[dev.Ref()] != nil || divided {
			continue
		}
		i := slices.IndexFunc(p.entries, func(e *entry) bool {
			return e.Mode == v1alpha1.ModeContainer && len(e.Match.Drivers) > 0 && e.matcher.matches(p.lineage(dev))
		})
		if i >= 0 {
			p.out.Poll = true // A driver's files appear without an event.
			p.findings.add(p.withOptOut(p.driverMissing(dev), p.entries[i].policy))
		}
	}
}

// noDriver says why a GPU's driver cannot be used, and makes the plan partial for that.
func (p *planner) noDriver(f *device.Function) v1alpha1.Problem {
	// A driver's files appear without an event.
	p.out.Poll, p.out.Partial = true, true
	return p.driverMissing(f)
}

func (p *planner) driverMissing(f *device.Function) v1alpha1.Problem {
	driver := p.driverOf(f)
	if installation := p.Spec.Installation(driver.Vendor); gpu.Paused(driver.Allowed, installation) {
		return installationProblem(installation, "The operator is changing the "+string(driver.Vendor)+" driver.")
	}
	return problem(v1alpha1.ReasonDriverPending, "%s",
		cmp.Or(driver.Message, "The "+string(driver.Vendor)+" driver does not show "+f.String()+". Look in the node's kernel log (dmesg)."))
}

// withOptOut makes a missing driver a policy's problem, and says how the node can be Ready without that driver.
func (p *planner) withOptOut(why v1alpha1.Problem, policy string) v1alpha1.Problem {
	switch assigned := p.policies[policy]; {
	case assigned == nil || slices.ContainsFunc(p.Spec.Drivers, func(d v1alpha1.DriverInstallation) bool { return d.Installed+d.Prepared != "" }):
		// Riser is installing a driver, and the message says how that stands.
	case assigned.Default:
		why.Message += " To run the node without its GPUs, label it nvidia.com/gpu.deploy.operands=false, or list them in a policy's match.exclude."
	default:
		why.Message += " To run the node without its GPUs, list them in match.exclude of policy " + policy + "."
	}
	return about(why, policy)
}
