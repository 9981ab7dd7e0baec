package plan

import (
	"fmt"
	"strings"

	"riser.io/riser/api/v1alpha1"
)

// checkHostPaths reports hostPaths that the agent has not put in force: it has rejected them or,
// in a plan made beforehand, has not looked there yet.
func (p *planner) checkHostPaths() {
	for _, driver := range p.Inventory.Drivers {
		if !p.Vendors.Named(driver.Vendor).Traits().UsesHostPaths {
			continue
		}
		wanted, inForce := p.Spec.HostPaths(), driver.HostPaths.OrDefault()
		// A driver that Riser installs is not there yet, and has a directory of its own.
		installs := p.wanted.drivers[string(driver.Vendor)].config != ""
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
			p.out.Partial = true
			p.findings.add(problem(v1alpha1.ReasonDriverPending,
				"%s. Whether NVIDIA's driver is there cannot be known until the node has looked. If it is not, the paths that work now stay in force.", change))
		case !installs:
			p.out.Poll = true // A driver's files appear without an event.
			p.findings.add(problem(v1alpha1.ReasonDriverFailed,
				"%s. No NVIDIA driver that can be used is found that way, so the earlier paths stay in force. Set them again in a policy, or move the driver.", change))
		}
	}
}
