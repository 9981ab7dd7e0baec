package safety

import (
	"fmt"
	"maps"
	"slices"

	"riser.io/riser/internal/plan/model"
)

// guardOperation makes a card within reach of the operation under way need a slot if a policy that has not
// paid for that operation wants something new of the card, or if the operation lacks its approval. The
// operation has withdrawn its units, so such work disturbs nothing on offer, and would slip in under its slot.
func (k *checker) guardOperation() {
	op, policies := k.begun, k.node.Policies
	if op == nil {
		return
	}
	edited := policies.Edited(op, op.Policies...)
	for _, c := range k.cards {
		if c.Gate != model.Open || !op.Reaches(c.Card) {
			continue
		}
		for policy := range c.Initiators {
			// One of the operation's policies may also have made way for a policy that it overrode.
			unblocked := edited && !policies.IsDefault(policy)
			if isNew := unblocked || policies.Edited(op, policy); isNew && !slices.Contains(op.Policies, policy) {
				k.requireSlot(c, c.Steps...)
				c.Budgets.Insert(policy)
			}
		}
		if policies.AwaitApproval(op) && op.Includes(c.Card) && len(c.Steps) > 0 {
			k.requireSlot(c)
		}
	}
}

// holdEdits makes all that a held edit would do on the node wait with it, also what takes nothing away.
func (k *checker) holdEdits() {
	op, reasons := k.begun, k.emptiedPools()
	for _, policy := range slices.Sorted(maps.Keys(reasons)) {
		editsOperation := op != nil && k.node.Policies.Edited(op, policy) && slices.Contains(op.Policies, policy)
		for _, c := range k.cards {
			wanted := c.Gate == model.Open && c.Initiators.Has(policy)
			underWay := editsOperation && op.Includes(c.Card)
			if wanted || underWay {
				k.requireSlot(c, c.Steps...)
				c.Budgets.Insert(policy)
				c.Held = reasons[policy]
			}
		}
	}
}

// emptiedPools returns, by policy, why its edit is held: the edit would take every unit of the node from a
// pool that the policy still lists, which is what a mistyped match does.
func (k *checker) emptiedPools() map[string]string {
	had := map[model.PoolName]bool{}
	if k.begun != nil {
		for _, pool := range k.begun.Served {
			had[pool] = k.node.Policies.Edited(k.begun, pool.Policy)
		}
	}
	for _, c := range k.cards {
		for _, loss := range c.Losses {
			switch pool := model.PoolOf(loss.Assignment); {
			case c.Gate != model.Open:
			case k.wanted.Displaced[pool] != "":
				had[model.PoolName{Policy: k.wanted.Displaced[pool], Resource: pool.Resource}] = true
			case !loss.Overridden:
				had[pool] = true
			}
		}
	}
	for _, to := range k.wanted.Assignments {
		delete(had, model.PoolOf(to))
	}
	reasons := map[string]string{}
	for _, e := range k.wanted.Entries {
		if had[e.Name()] && !k.node.Policies.IsDefault(e.Policy) && !e.MayFill {
			reasons[e.Policy] = fmt.Sprintf("The %s would lose every unit that it has on this node.", e)
		}
	}
	return reasons
}
