package plan

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// checkMinimums reports the pools that will fall short of minPerNode, and the devices that might
// have made up for it if they could be read.
func (p *planner) checkMinimums() {
	if len(p.entries) > 0 && len(p.Running) == 0 {
		unread := func(f *device.Function) bool { return f.ReadError != "" && f.Vendor == "" }
		if i := slices.IndexFunc(p.Inventory.Devices, unread); i >= 0 {
			p.findings.add(unresponsive(p.Inventory.Devices[i]))
		}
	}
	if p.out.Partial || p.Usage.Unknown != "" || len(p.Running) > 0 {
		return
	}
	for _, e := range p.entries {
		if pool := p.pools.get(e.ResourceName); e.MinPerNode != nil && pool.Count < int(*e.MinPerNode) && !pool.withheld {
			p.findings.add(about(problem(v1alpha1.ReasonInsufficientDevices,
				"%s has %d healthy units, and policy %s asks for %d. Repair the missing devices, widen the match, or lower minPerNode.",
				e.ResourceName, pool.Count, e.policy, *e.MinPerNode), e.policy))
		}
	}
}

// checkRDMAMode reports each pool that has units, and needs the RDMA subsystem in another mode.
func (p *planner) checkRDMAMode() {
	mode := p.Inventory.Host.RDMAMode
	for _, e := range p.entries {
		if e.RDMAMode == "" || mode == "" || mode == e.RDMAMode || !p.pools.get(e.ResourceName).policies[e.policy] {
			continue
		}
		parameter := 0
		if e.RDMAMode == v1alpha1.RDMAShared {
			parameter = 1
		}
		p.out.Poll = true // A change of mode raises no event.
		p.findings.add(about(problem(v1alpha1.ReasonRDMAModeMismatch,
			"The %s needs the RDMA mode %s, and the node has %s. Run `echo options ib_core netns_mode=%d > /etc/modprobe.d/ib_core.conf` on it, and reboot.",
			e, e.RDMAMode, mode, parameter), e.policy))
	}
}

// checkRuntime reports a container runtime that would start pods without their devices.
func (p *planner) checkRuntime() {
	if why := p.Inventory.Host.CDIDisabled; why != "" && len(p.wanted.claims) > 0 {
		p.out.Poll = true // An edit to its configuration raises no event.
		p.findings.add(problem(v1alpha1.ReasonCDIDisabled, "%s", why))
	}
}
