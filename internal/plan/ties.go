package plan

import (
	"slices"

	"riser.io/riser/api/v1alpha1"
)

// tie is a disagreement between two policies of equal priority. first is the one whose name sorts first.
type tie struct {
	first, second string
	// card is nil if they disagree about the whole node.
	card *card
	what string
}

// outvote records that a policy wants something of a card, or of the node, that an earlier policy decides otherwise.
func (p *planner) outvote(policy, winner string, c *card, what string) {
	if !p.noteTie(policy, winner, c, what) {
		p.findings.lose(policy, winner, what)
	}
}

// noteTie reports whether two policies that disagree have the same priority. Neither then takes anything
// away from the other.
func (p *planner) noteTie(policy, winner string, c *card, what string) bool {
	a, b := p.policies[policy].Priority, p.policies[winner].Priority
	if policy == winner || a == nil || b == nil || *a != *b {
		return false
	}
	p.ties = append(p.ties, tie{first: winner, second: policy, card: c, what: what})
	for _, concerned := range p.cards {
		if c == nil || concerned == c {
			concerned.refusedFor.add(policy, winner)
		}
	}
	return true
}

// reportTies tells each policy that does not get its way which other policy it disagrees with.
func (p *planner) reportTies() {
	type pair struct{ waiting, other string }
	var pairs []pair
	subjects := map[pair][]string{}
	for _, t := range p.ties {
		blocked := slices.ContainsFunc(p.cards, func(c *card) bool {
			return c.stuck && (t.card == nil || t.card == c) && p.initiators(c)[t.first]
		})
		between := pair{t.second, t.first}
		if blocked {
			between = pair{t.first, t.second}
		}
		if subjects[between] == nil {
			pairs = append(pairs, between)
		}
		if !slices.Contains(subjects[between], t.what) {
			subjects[between] = append(subjects[between], t.what)
		}
	}
	for _, between := range pairs {
		p.findings.add(about(problem(v1alpha1.ReasonPolicyConflict,
			"Policy %s disagrees with policy %s, which has the same priority, about %s. Nothing is taken from either. "+
				"Give one of them a higher spec.priority, or make them agree.", between.waiting, between.other, some(subjects[between])), between.waiting))
	}
}
