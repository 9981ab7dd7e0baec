package plan

import (
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// noteOtherUsers withholds each pool that another plugin serves, or whose held IDs cannot all
// be placed: any of its units might then be one that is held.
func (p *planner) noteOtherUsers() {
	if p.Usage.Unknown != "" && (len(p.entries) > 0 || len(p.originals) > 0 || len(p.State.Offers) > 0) {
		p.out.Poll = true
		p.findings.add(problem(v1alpha1.ReasonKubeletUnreachable,
			"Nothing is changed until the kubelet says which devices are held: %s. Check the kubelet, and the chart's kubeletDir.", p.Usage.Unknown))
	}
	for _, pool := range p.pools.ordered {
		if pool.Foreign {
			pool.withheld, p.out.Poll = true, true
			p.findings.add(about(problem(v1alpha1.ReasonForeignOwner,
				"Another device plugin serves %s, so Riser neither serves it nor changes its devices. Stop that plugin on this node to hand it over.",
				pool.ResourceName), p.policiesWith(pool.ResourceName)...))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(p.holds)) {
		for _, holder := range p.holds[id] {
			if pool := p.pools.byName[holder.Resource]; pool != nil && !pool.Foreign && !device.IsAddress(device.Ref(id).Device()) {
				pool.withheld, p.out.Poll = true, true
				p.findings.add(about(problem(v1alpha1.ReasonUnknownHolder,
					"%s is withheld: %s holds it under the ID %q, which could be any of its devices. Let that pod finish, or delete it.",
					pool.ResourceName, holder, id), p.policiesWith(pool.ResourceName)...))
			}
		}
	}
}

// policiesWith returns the policies that list a pool.
func (p *planner) policiesWith(resource string) (policies []string) {
	for _, e := range p.entries {
		if e.ResourceName == resource {
			policies = append(policies, e.policy)
		}
	}
	return policies
}

// servedElsewhere reports whether another plugin offers f, and says so.
func (p *planner) servedElsewhere(f *device.Function) bool {
	resource, foreign := p.foreign[f.Address]
	if pool := p.pools.byName[resource]; foreign && (pool == nil || !pool.Foreign) {
		p.out.Poll = true
		p.findings.add(about(problem(v1alpha1.ReasonForeignOwner,
			"Another plugin serves devices of %s as %s, so Riser leaves them alone. Stop that plugin on this node to hand them over.",
			f.Ref().Device(), resource), p.policiesOn(p.cardOf(f))...))
	}
	return foreign
}

// mustLeaveAlone reports whether a card's steps could pull a device from under someone whom
// Riser cannot see, or cannot stop from taking it.
func (p *planner) mustLeaveAlone(c *card) bool {
	if p.Usage.Unknown != "" {
		return true
	}
	if len(c.toWanted.steps) == 0 {
		return false
	}
	for _, f := range c.toWanted.units {
		if p.pools.get(p.wanted.claims[f.Ref()].Resource).withheld {
			return true
		}
	}
	if c.isDriver() && slices.ContainsFunc(p.driven(c.devices[0]), func(f *device.Function) bool {
		pool := p.pools.byName[p.wanted.claims[f.Ref()].Resource]
		return pool != nil && pool.withheld
	}) {
		return true
	}
	for _, dev := range c.devices {
		if pool := p.pools.byName[p.wanted.divisions[dev.Address].Resource]; pool != nil && pool.withheld {
			return true
		}
	}
	return slices.ContainsFunc(c.toWanted.steps, func(step device.Step) bool {
		return slices.ContainsFunc(step.Affects, p.servedElsewhere)
	})
}
