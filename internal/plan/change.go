package plan

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/device"
)

// queuedChange is a change that has not begun, with what it is asked for.
type queuedChange struct {
	*Change
	request *request
	// replaces is true if it is to take over from the change that is under way.
	replaces bool
}

// askForSlots carries the change that has begun forward, asks for the others, and begins the one that is granted.
func (p *planner) askForSlots() {
	requests := p.requests()
	switch p.change = p.begunChange(); {
	case p.change != nil:
		requests = p.extendChange(requests)
	case p.Usage.Unknown != "":
		// Nothing can be decided without the kubelet, and an approval must not lapse for that.
		requests = nil
		for _, change := range p.State.changes() {
			p.queue = append(p.queue, queuedChange{Change: &change, request: &request{}})
		}
	}
	for _, r := range grouped(requests) {
		p.queue = append(p.queue, queuedChange{Change: p.changeFor(r, nil), request: r})
	}
	p.beginGranted()
	if p.change == nil {
		return
	}
	if slot := p.slotFor(p.change); slot != nil {
		p.granted, p.change.Approved = true, p.change.Approved || slot.Approved
	}
	for _, c := range p.cards {
		c.granted = p.granted && p.change.includes(c) && c.policies.within(p.change.Policies)
	}
}

// begunChange returns a copy of the journalled change, if that has had a slot.
func (p *planner) begunChange() *Change {
	if p.State.Change == nil || !p.State.Change.Begun {
		return nil
	}
	return new(*p.State.Change)
}

func (p *planner) slotFor(change *Change) *v1alpha1.Slot {
	if slot := p.Spec.Slot; slot != nil && slot.Change == change.Hash {
		return slot
	}
	return nil
}

// extendChange gives the change under way the requests that belong to it, and returns the others.
// If it would then need a further policy's slot or an approval of its own, it stays as it was granted,
// and the extended one is queued. A node thus never holds one slot while it waits for another.
func (p *planner) extendChange(requests []*request) (others []*request) {
	own := &request{targets: map[string]string{}, policies: set[string]{}, links: set[string]{}}
	for _, r := range requests {
		inScope := slices.ContainsFunc(r.cards, func(c *card) bool { return p.overlaps(p.change, c) })
		samePolicies := r.policies.within(p.change.Policies) && r.held == ""
		if inScope || samePolicies || r.reboot && p.change.reboots() {
			own.absorb(r)
		} else {
			others = append(others, r)
		}
	}
	newlyHeld := own.held != "" && p.change.Held == ""
	switch {
	case p.refusesEdit(p.change):
		p.outgrown = true
	case p.change.covers(own) && !newlyHeld:
	case p.canKeepTo(p.change) && (own.held != "" || !own.policies.within(p.change.Policies)):
		p.outgrown = true
		p.queue = append(p.queue, queuedChange{Change: p.changeFor(own, p.change), request: own, replaces: true})
	default:
		next := p.changeFor(own, p.change)
		next.Begun, next.Granted, next.Expected, next.Refused = true, p.change.Granted, p.change.Expected, p.change.Refused
		p.change = next
	}
	return others
}

// changeFor returns the change for a request: the journalled one that covers it, or a new one. A change
// that takes over from one that has begun keeps that one's cards, so that its failure is not forgotten.
func (p *planner) changeFor(r *request, begun *Change) *Change {
	change := &Change{Targets: map[string]string{}, Held: r.held, Working: p.workingGPUs(), Served: p.servedPools()}
	policies := maps.Clone(r.policies)
	if begun != nil {
		change.Working, change.Served = begun.Working, begun.Served
		maps.Copy(change.Targets, begun.Targets)
		policies.add(begun.Policies...)
	}
	maps.Copy(change.Targets, r.targets)
	change.Policies = policies.sorted()
	change.Hash = digest(p.Generation, change.Targets, change.Policies)
	for _, asked := range p.State.changes() {
		if !asked.Begun && asked.covers(r) && slices.Equal(asked.Policies, change.Policies) {
			change.Hash = asked.Hash
			for key, target := range asked.Targets {
				change.Targets[key] = cmp.Or(change.Targets[key], target)
			}
		}
	}
	return change
}

// beginGranted begins the queued change that the spec's slot is for, unless that lacks its approval.
func (p *planner) beginGranted() {
	i := slices.IndexFunc(p.queue, func(q queuedChange) bool {
		slot := p.slotFor(q.Change)
		mayBegin := p.change == nil || q.replaces
		return slot != nil && mayBegin && (slot.Approved || !p.needsApproval(q.Change))
	})
	if i >= 0 && p.Usage.Unknown == "" {
		p.change, p.outgrown = p.queue[i].Change, false
		p.change.Begun = true
		p.queue = slices.Delete(p.queue, i, i+1)
	}
}

func (c *Change) includes(card *card) bool {
	return slices.ContainsFunc(card.devices, func(dev *device.Function) bool { return c.Targets[dev.Address] != "" })
}

func (c *Change) reboots() bool { return c.Targets[rebootKey] != "" }

func (c *Change) covers(r *request) bool {
	for key, target := range r.targets {
		if c.Targets[key] != target {
			return false
		}
	}
	return r.policies.within(c.Policies)
}

// reaches reports whether a card is one of a change's own, or goes down with its driver or its reboot.
func (p *planner) reaches(change *Change, c *card) bool {
	return change.includes(c) || change.reboots() || change.Targets[string(p.driverOf(c.devices[0]).Vendor)] != ""
}

// overlaps reports whether a card, or what its steps affect, is within a change's reach.
func (p *planner) overlaps(change *Change, c *card) bool {
	return p.reaches(change, c) || slices.ContainsFunc(c.possible, func(step device.Step) bool {
		return slices.ContainsFunc(step.Affects, func(f *device.Function) bool { return change.includes(p.cardOf(f)) })
	})
}

// servedPools returns the pools that have a unit on offer.
func (p *planner) servedPools() []PoolName {
	var served []PoolName
	for _, c := range p.cards {
		for _, offer := range c.offers {
			if pool := poolOf(offer.Assignment); !slices.Contains(served, pool) {
				served = append(served, pool)
			}
		}
	}
	return served
}

func digest(values ...any) string {
	data, _ := json.Marshal(values) // Plain data always encodes, and maps do so in order.
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}

// drain returns the most cautious mode among policies. A policy that has left never evicts.
func (p *planner) drain(policies []string) v1alpha1.DrainMode {
	mode := v1alpha1.DrainEvict
	for _, name := range policies {
		own := v1alpha1.DrainWait
		if policy := p.policies[name]; policy != nil {
			own = policy.Drain
		} else if released := p.released[name]; (released.Manual || released.Held) && !p.retained(name) {
			own = v1alpha1.DrainManual
		}
		if own == v1alpha1.DrainManual || own == v1alpha1.DrainWait && mode == v1alpha1.DrainEvict {
			mode = own
		}
	}
	return mode
}

func (p *planner) needsApproval(change *Change) bool {
	return change.Held != "" || p.drain(change.Policies) == v1alpha1.DrainManual
}

// awaitsApproval reports whether a change that has begun has come to need an approval since.
func (p *planner) awaitsApproval(change *Change) bool {
	if change == nil || change.Approved {
		return false
	}
	slot := p.slotFor(change)
	return p.needsApproval(change) && (slot == nil || !slot.Approved)
}
