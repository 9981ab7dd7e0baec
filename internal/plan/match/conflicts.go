package match

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/plan/model"
)

// conflicts records where policies want different things: as a tie if their priorities are equal, and
// otherwise as an override.
type conflicts struct {
	node   *model.Node
	wanted *model.Wanted
	lost   []*override
}

// override is what one policy lost to another.
type override struct {
	policy, winner string
	what           []string
}

// overNode finds the disagreements about drivers and host paths, which the first policy that sets them decides.
func (c *conflicts) overNode() {
	for _, status := range c.node.Inventory.Drivers {
		driver, name := c.node.Drivers[status.Vendor], string(status.Vendor)
		for _, policy := range c.node.Spec.Policies {
			if config, set := policy.Drivers.Config(driver.Vendor); set && config != driver.Config && !driver.KeepsOwn() {
				c.record(policy.Name, driver.WantedBy, c.node.CardAt[name], "the "+name+" driver")
			}
		}
	}
	var first *v1alpha1.AssignedPolicy
	for _, policy := range c.node.Spec.Policies {
		if policy.HostPaths == nil {
			continue
		}
		if first = cmp.Or(first, &policy); !reflect.DeepEqual(first.HostPaths, policy.HostPaths) {
			c.record(policy.Name, first.Name, nil, "hostPaths")
		}
	}
}

// record records that a policy wants something of a card, or of the node, that an earlier policy decides otherwise.
func (c *conflicts) record(policy, winner string, card *model.Card, what string) {
	if !c.tie(policy, winner, card, what) {
		c.lose(policy, winner, what)
	}
}

// tie records a disagreement if the two policies have the same priority, and reports whether they do.
// Neither policy then takes anything away from the other.
func (c *conflicts) tie(policy, winner string, card *model.Card, what string) bool {
	a, b := c.node.Policies.Get(policy).Priority, c.node.Policies.Get(winner).Priority
	if policy == winner || a == nil || b == nil || *a != *b {
		return false
	}
	c.wanted.Ties = append(c.wanted.Ties, model.Tie{First: winner, Second: policy, Card: card, What: what})
	for i, refused := range c.wanted.Refused {
		if card == nil || card.Index == i {
			refused.Insert(policy, winner)
		}
	}
	return true
}

// lose records that policy lost something to winner. Within one policy the order of the pools
// is the admin's own choice, and no news.
func (c *conflicts) lose(policy, winner, what string) {
	if policy == winner {
		return
	}
	i := slices.IndexFunc(c.lost, func(o *override) bool { return o.policy == policy && o.winner == winner })
	if i < 0 {
		i, c.lost = len(c.lost), append(c.lost, &override{policy: policy, winner: winner})
	}
	if !slices.Contains(c.lost[i].what, what) {
		c.lost[i].what = append(c.lost[i].what, what)
	}
}

func (c *conflicts) overrides() (all []v1alpha1.Override) {
	for _, o := range c.lost {
		message := fmt.Sprintf("Policy %s takes precedence for %s.", o.winner, model.FirstFew(o.what))
		all = append(all, v1alpha1.Override{Policy: o.policy, Winner: o.winner, Message: message})
	}
	return all
}
