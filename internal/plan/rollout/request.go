package rollout

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/plan/model"
)

// request is a part of the node's work that needs one slot.
type request struct {
	cards    []*model.Verdict
	targets  map[string]string
	policies sets.Set[string]
	// links join the request to others. They are its policies, and the names of the pools that it changes in
	// place, since a pool changes as a whole whichever policies fill it.
	links sets.Set[string]
	held  string
}

func newRequest(n *model.Node, policies sets.Set[string]) *request {
	r := &request{targets: map[string]string{}, policies: policies.Clone(), links: policies.Clone()}
	// The default policy has a hand on most GPUs, and never holds an operation up.
	maps.DeleteFunc(r.links, func(policy string, _ sets.Empty) bool { return len(policies) > 1 && n.Policies.IsDefault(policy) })
	return r
}

// requests returns one request for each card that needs a slot, and one for a reboot.
func requests(n *model.Node, cards []*model.Verdict, reboot model.Reboot) (all []*request) {
	for _, c := range cards {
		if !c.NeedsSlot {
			continue
		}
		r, digest := newRequest(n, c.Budgets), target(n, c)
		r.cards, r.held = []*model.Verdict{c}, c.Held
		for _, key := range c.Keys {
			r.targets[key] = digest
		}
		for _, loss := range c.Losses {
			if next := c.ToWanted.Assignments[loss.Ref]; next.Resource == loss.Assignment.Resource {
				r.links.Insert(next.Resource)
			}
		}
		all = append(all, r)
	}
	if reboot.Step != nil {
		r := newRequest(n, reboot.Budgets)
		r.targets[model.RebootTarget] = reboot.Step.Value
		all = append(all, r)
	}
	return all
}

func (r *request) reboots() bool { return r.targets[model.RebootTarget] != "" }

func (r *request) absorb(other *request) {
	r.cards, r.held = append(r.cards, other.cards...), cmp.Or(r.held, other.held)
	maps.Copy(r.targets, other.targets)
	maps.Copy(r.policies, other.policies)
	maps.Copy(r.links, other.links)
}

// withinPolicies reports whether all of the request's policies are among an operation's.
func (r *request) withinPolicies(op *model.Operation) bool {
	return sets.New(op.Policies...).IsSuperset(r.policies)
}

func (r *request) coveredBy(op *model.Operation) bool {
	for key, target := range r.targets {
		if op.Targets[key] != target {
			return false
		}
	}
	return r.withinPolicies(op)
}

// grouped joins the requests that share a policy or a pool. The others stay apart, so that a policy
// which is paused, or has no room, holds up no other.
func grouped(requests []*request) (groups []*request) {
	for _, r := range requests {
		var joined *request
		groups = slices.DeleteFunc(groups, func(group *request) bool {
			switch {
			case len(group.links.Intersection(r.links)) == 0:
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

// target digests a card's wanted layout. Unlike the card's steps, that stays the same as they are taken.
func target(n *model.Node, c *model.Verdict) string {
	divisions, assignments, config := map[string]device.Division{}, map[device.Ref]device.PoolAssignment{}, ""
	for _, key := range c.Keys {
		divisions[key] = c.ToWanted.Divisions[key]
	}
	for _, f := range c.ToWanted.Units {
		assignments[f.Ref()] = c.ToWanted.Assignments[f.Ref()]
	}
	if c.IsDriver() {
		config = n.Drivers[c.Vendor].Config
	}
	return digest(divisions, assignments, config)
}

func digest(values ...any) string {
	data, _ := json.Marshal(values) // Plain data always encodes, and maps do so in order.
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}
