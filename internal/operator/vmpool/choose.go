package vmpool

import (
	"cmp"
	"slices"
)

// goal is what decides which VMs go.
type goal struct {
	replicas, budget int
	// replace is false while no VM may go for being outdated.
	replace bool
}

// choose returns the machines that are to go, the ones that are already leaving among them. The function is pure.
//
// Machines beyond replicas go at once. An outdated machine goes when the budget has room; a machine that serves
// nothing needs less, or a bad template could never be mended.
func choose(machines []*machine, g goal) (going []*machine) {
	staying := slices.DeleteFunc(slices.Clone(machines), func(m *machine) bool { return m.vm.DeletionTimestamp != nil })
	rank := func(m *machine) []int {
		flags := []int{1, 1, 1, 1}
		for i, first := range []bool{m.leaving(), !m.running(), !m.ready, m.outdated} {
			if first {
				flags[i] = 0
			}
		}
		return flags
	}
	slices.SortFunc(staying, func(a, b *machine) int {
		return cmp.Or(slices.Compare(rank(a), rank(b)), b.vm.CreationTimestamp.Compare(a.vm.CreationTimestamp.Time), cmp.Compare(a.vm.Name, b.vm.Name))
	})
	surplus := max(0, len(staying)-g.replicas)
	going, staying = slices.Clone(staying[:surplus]), staying[surplus:]

	// absent are the replicas that are missing, on their way out, or new and yet to show that their
	// template works. unavailable are also the old ones that are not ready.
	absent := g.replicas - len(staying)
	unavailable := absent
	for _, m := range staying {
		if !m.ready {
			unavailable++
		}
		if !m.ready && !m.outdated {
			absent++
		}
	}
	for _, m := range staying {
		switch {
		case m.repairing() && !m.outdated:
			going = append(going, m) // The loop above has counted this machine as absent.
			continue
		case !m.outdated:
			continue
		case m.leaving():
		case !g.replace || g.budget == 0:
			continue
		case m.ready && unavailable < g.budget:
			unavailable++
		case m.ready || absent >= g.budget:
			continue
		}
		going, absent = append(going, m), absent+1
	}
	return going
}
