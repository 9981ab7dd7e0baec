package plan

import (
	"cmp"
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// request is a part of the node's work that needs one slot.
type request struct {
	cards    []*card
	reboot   bool
	targets  map[string]string
	policies set[string]
	// links join it to other requests. They are its policies, and the names of the pools that it changes in
	// place, since a pool changes as a whole whichever policies fill it.
	links set[string]
	held  string
}

// requests returns one request for each card that needs a slot, and one for a reboot.
func (p *planner) requests() []*request {
	var all []*request
	for _, c := range p.cards {
		if !c.needsSlot {
			continue
		}
		r := &request{cards: []*card{c}, targets: map[string]string{}, policies: maps.Clone(c.policies), links: p.linksOf(c.policies), held: c.held}
		target := p.target(c)
		for _, dev := range c.devices {
			r.targets[dev.Address] = target
		}
		for _, offer := range c.losses {
			if next := p.wanted.claims[offer.Ref]; next.Resource == offer.Assignment.Resource {
				r.links.add(next.Resource)
			}
		}
		all = append(all, r)
	}
	if step := p.reboot.step; step != nil {
		all = append(all, &request{
			reboot: true, targets: map[string]string{rebootKey: step.Value}, policies: maps.Clone(p.reboot.policies), links: p.linksOf(p.reboot.policies),
		})
	}
	return all
}

// linksOf leaves out the default policy beside others. It has a hand on most GPUs, and never holds a change up.
func (p *planner) linksOf(policies set[string]) set[string] {
	links := maps.Clone(policies)
	maps.DeleteFunc(links, func(policy string, _ bool) bool { return len(policies) > 1 && p.isDefault(policy) })
	return links
}

func (r *request) absorb(other *request) {
	r.cards, r.reboot, r.held = append(r.cards, other.cards...), r.reboot || other.reboot, cmp.Or(r.held, other.held)
	maps.Copy(r.targets, other.targets)
	maps.Copy(r.policies, other.policies)
	maps.Copy(r.links, other.links)
}

// grouped joins the requests that share a policy or a pool. The others stay apart, so that a policy
// which is paused, or has no room, holds up no other.
func grouped(requests []*request) []*request {
	var groups []*request
	for _, r := range requests {
		var joined *request
		groups = slices.DeleteFunc(groups, func(group *request) bool {
			switch {
			case !group.links.intersects(r.links):
				return false
			case joined == nil:
				joined = group
				return false
			default:
				joined.absorb(group)
				return true
			}
		})
		if joined == nil {
			groups = append(groups, r)
		} else {
			joined.absorb(r)
		}
	}
	for len(groups) > v1alpha1.MaxQueuedChanges {
		last := len(groups) - 1
		groups[last-1].absorb(groups[last])
		groups = groups[:last]
	}
	return groups
}

// target digests a card's wanted layout. Unlike its steps, that stays the same as they are taken.
func (p *planner) target(c *card) string {
	divisions, claims := map[string]device.Division{}, map[device.Ref]device.PoolAssignment{}
	for _, dev := range c.devices {
		divisions[dev.Address] = p.wanted.divisions[dev.Address]
	}
	for _, f := range c.toWanted.units {
		claims[f.Ref()] = p.wanted.claims[f.Ref()]
	}
	return digest(divisions, claims, p.wanted.drivers[c.key].config)
}
