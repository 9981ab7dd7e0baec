package fault_test

import (
	"slices"
	"time"

	"riser.io/riser/api/v1alpha1"
)

// slipGuards are those that stand between an admin's slip and the fleet.
func slipGuards() []guard {
	// slipping makes one slip on busy nodes, and corrects it.
	slipping := func(victim policy, fragile fragility, maker func(policy) slip) []event {
		var jobs []pod
		for node := range nodeCount {
			jobs = append(jobs, pod{node: node, resource: resourceName(victim.family, "a"), holding: inContainer, fragile: fragile})
		}
		s := maker(victim)
		return slices.Concat([]event{apply(victim), converge(), occupy(jobs), beginSlip(s, victim.budget)},
			s.mistake, []event{settle()}, s.correction, []event{converge(), endSlip()})
	}
	mistype := func(m machine, field string, o outcome) func(policy) slip {
		all := typos()
		return all[slices.IndexFunc(all, func(t *typo) bool { return t.machine == m && t.field == field && t.outcome == o })].on
	}
	victim, manual := victimOn(nics), victimOn(nics)
	manual.drain = v1alpha1.DrainManual
	rename, moreVFs := mistype(nics, "pools.resourceName", rollsOut), mistype(nics, "pools.sriov.numVFs", rollsOut)
	// lingering gives Riser time to go wrong, before the jobs finish or the slip is corrected.
	lingering := func(p policy) slip {
		s := moreVFs(p)
		s.mistake = append(s.mistake, pause(10*time.Second))
		return s
	}

	return []guard{{
		name:    "a loss needs a slot",
		edits:   []edit{{"plan/safety/safety.go", `range c.Losses {`, `range c.Losses[:0] {`}},
		history: slipping(victim, "", rename),
		breaks:  withinBudget, symptom: "is withdrawn",
	}, {
		name:    "a policy that has left has a say",
		edits:   []edit{{"plan/model/node.go", `Retained(offer.Assignment.Policy) && !swapped`, `Left(offer.Assignment.Policy) && !swapped`}},
		history: slipping(manual, "", prune.on),
		breaks:  withinBudget, symptom: "is withdrawn",
	}, {
		name:    "approval comes before the slot",
		edits:   []edit{{"operator/checks/change.go", `return ahead && change.NeedsApproval()`, `return false && ahead && change.NeedsApproval()`}},
		history: slipping(manual, "", lingering),
		breaks:  withinBudget, symptom: "without approval",
	}, {
		name:    "a selector that selects nothing is held",
		edits:   []edit{{"operator/fleet/policy.go", `if p.Deleting() || p.Approved() || !p.Deselects(s) {`, `if !p.Default() {`}},
		history: slipping(victim, "", mistype(nics, "nodeSelector.matchLabels", costsNothing)),
		breaks:  slipContained, symptom: "nodeSelector.matchLabels",
	}, {
		name:    "an edit that empties a pool is held",
		edits:   []edit{{"plan/safety/edits.go", `k.begun, k.emptiedPools()`, `k.begun, map[string]string{}`}},
		history: slipping(victim, "", mistype(nics, "pools.match.interfaces", costsNothing)),
		breaks:  slipContained, symptom: "pools.match.interfaces",
	}, {
		name:    "what cannot work is refused before the drain",
		edits:   []edit{{"plan/match/obstacles.go", "	}\n	return limit\n", "	}\n	return max(limit, math.MaxInt)\n"}},
		history: slipping(victim, "", mistype(nics, "pools.sriov.mtu", costsNothing)),
		breaks:  slipContained, symptom: "pools.sriov.mtu",
	}, {
		name:    "a change that leaves a pool short has failed",
		edits:   []edit{{"plan/progress/shortfall.go", `if offered >= expected || `, `if offered >= 0 || `}},
		history: slipping(victimOn(bareH100s), "", mistype(bareH100s, "drivers.nvidia.source", stops)),
		machine: bareH100s,
		breaks:  slipContained, symptom: "drivers.nvidia.source",
	}, {
		name:    "a tie is a conflict",
		edits:   []edit{{"plan/match/conflicts.go", `*a != *b {`, `*a >= *b {`}},
		history: slipping(victim, "", equalRival.on),
		breaks:  slipContained, symptom: string(equalRival),
	}, {
		name:    "a fragile pod is left alone",
		edits:   []edit{{"operator/checks/pod.go", `local := slices.ContainsFunc(`, `local := false && slices.ContainsFunc(`}},
		history: slipping(victim, withLocalData, lingering),
		breaks:  sparesFragile, symptom: string(withLocalData),
	}, {
		name:    "the plan names each eviction",
		edits:   []edit{{"cli/preview/pods.go", `n.Evictions = append(n.Evictions, name)`, ``}},
		history: slipping(victim, "", moreVFs),
		breaks:  planIsTrue, symptom: "was evicted",
	}, {
		name:    "the plan names a loss that has no step",
		edits:   []edit{{"cli/preview/changes.go", `n.Changes = append(n.Changes, change)`, ``}},
		history: slipping(victim, "", mistype(nics, "pools.api", rollsOut)),
		breaks:  planIsTrue, symptom: "is withdrawn",
	}}
}
