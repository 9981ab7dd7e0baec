package fault_test

import (
	"maps"
	"slices"
)

// This file writes the policies of machines whose GPUs are for containers.

// equip gives a new policy its pools, and a driver that works.
func (a *author) equip(p *policy) {
	for _, card := range a.machine.functions() {
		if len(p.pools) == 0 || a.chance(2) {
			p.pools = append(p.pools, a.divided(pool{name: a.freeName(*p), device: card}))
		}
	}
	p.machine, p.driver = a.machine, a.driver(oldDriver, newDriver)
}

// divided returns the pool with another division of its GPU, or with none.
func (a *author) divided(p pool) pool {
	p.profile, p.compute, p.memory = "", "", ""
	switch {
	case a.chance(4):
	case a.machine != instincts:
		p.profile = pick(a, slices.Sorted(maps.Keys(migProfiles()))...)
	case a.chance(2):
		p.compute, p.memory = pick(a, "QPX", "CPX"), "NPS4"
	default:
		p.compute = pick(a, "SPX", "DPX", "QPX", "CPX")
	}
	return p
}

// driver picks among the versions, unless the machine is to keep its own driver.
func (a *author) driver(versions ...string) string {
	if a.machine == h100s || a.machine == instincts && a.chance(3) {
		return ""
	}
	return pick(a, versions...)
}

func (a *author) editGPUs(p *policy) {
	i := a.IntN(len(p.pools))
	switch choice := a.IntN(9); {
	case choice < 3 && a.machine != h100s:
		p.driver = a.driver(oldDriver, oldDriver, newDriver, newDriver, crashingDriver, missingDriver)
	case choice < 7:
		p.pools[i] = a.divided(p.pools[i])
	case choice == 7:
		p.pools[i].name = a.freeName(*p)
	case len(p.pools) > 1:
		p.pools = slices.Delete(p.pools, i, i+1)
	default:
		others := slices.DeleteFunc(a.machine.functions(), func(card string) bool { return card == p.pools[0].device })
		p.pools = append(p.pools, a.divided(pool{name: a.freeName(*p), device: others[0]}))
	}
}

// withoutConflict writes anew until each node's policies agree on a memory mode.
func (a *author) withoutConflict(write func() event) event {
	for {
		before := maps.Clone(a.policies)
		e, conflict := write(), false
		for node := range nodeCount {
			conflict = conflict || a.policies.layout(node).conflict
		}
		if !conflict {
			return e
		}
		a.policies = before
	}
}

// mendDrivers replaces the versions that cannot work, as their admin would.
func (a *author) mendDrivers() (events []event) {
	for _, name := range slices.Sorted(maps.Keys(a.policies)) {
		if p := a.policies[name]; p.driver == crashingDriver || p.driver == missingDriver {
			p.driver = a.driver(oldDriver, newDriver)
			a.policies[name], events = p, append(events, apply(p))
		}
	}
	return events
}
