package rollout

import (
	"math"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

// chartPolicy is the name of the chart's default policy.
const chartPolicy = "riser-default"

// ledger keeps the budgets. A slot enters it before it is stored and leaves it after it is
// removed, so a stale cache cannot hide one, and a hand edit can neither free nor forge one.
// No operation on it visits all nodes.
type ledger struct {
	clock clock.PassiveClock

	mu       sync.Mutex
	accounts map[string]account
	queues   queues
	// used counts, by policy, the nodes that count against its budget, and live those that will report.
	used, live counter[string]
	// selected counts the nodes that a version selects, and reported those that have reported on it.
	selected, reported counter[version]
}

// account is the ledger's record of one node.
type account struct {
	standing
	// granted is the slot that the operator gave.
	granted *v1alpha1.Slot
	// asked is when the node first asked for the change whose hash is askedFor, under its policies as they are.
	asked    time.Time
	askedFor string
}

// charged returns the policies whose budget the node uses.
func (a account) charged() []string {
	if a.granted == nil {
		return union(a.evidence)
	}
	return union(a.evidence, a.granted.Policies)
}

// candidates returns the wants that can be granted to the node as it stands.
func (a account) candidates() []want {
	if a.granted == nil || a.begun {
		return a.wants
	}
	return slices.DeleteFunc(slices.Clone(a.wants), func(w want) bool { return w.slot.Change != a.granted.Change })
}

// needs returns those of a want's policies that the node has no slot from.
func (a account) needs(w want) []string {
	return slices.DeleteFunc(slices.Clone(w.slot.Policies), func(name string) bool {
		return a.granted != nil && slices.Contains(a.granted.Policies, name)
	})
}

type counter[K comparable] map[K]int

func (c counter[K]) add(key K, n int) {
	if c[key] += n; c[key] == 0 {
		delete(c, key)
	}
}

func newLedger(clock clock.PassiveClock) *ledger {
	return &ledger{
		clock: clock, accounts: map[string]account{}, queues: queues{},
		used: counter[string]{}, live: counter[string]{}, selected: counter[version]{}, reported: counter[version]{},
	}
}

// observe records what the node's objects say. A new Node of the same name starts afresh.
func (l *ledger) observe(node string, st standing) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[node]
	if a.uid != st.uid {
		a = account{}
	}
	if !slices.Equal(a.selectedBy, st.selectedBy) {
		a.askedFor = "" // All nodes report anew on an edit, even one that only ends a pause.
	}
	a.standing = st
	if len(st.wants) > 0 && st.wants[0].slot.Change != a.askedFor {
		a.asked, a.askedFor = l.clock.Now(), st.wants[0].slot.Change
	}
	l.put(node, a)
}

// forget frees whatever a deleted Node held.
func (l *ledger) forget(node string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.put(node, account{})
	delete(l.accounts, node)
}

// slot returns the slot that the node was granted, if any.
func (l *ledger) slot(node string) *v1alpha1.Slot {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.accounts[node].granted
}

// settle records that the node holds this slot, or none, without asking the budget.
func (l *ledger) settle(node string, slot *v1alpha1.Slot) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[node]
	a.granted = slot
	if slot == nil {
		a.askedFor = ""
	}
	l.put(node, a)
}

// adopt accepts a slot of unknown origin if there is room for it.
func (l *ledger) adopt(node string, slot *v1alpha1.Slot, policies fleet.Policies) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a := l.accounts[node]; len(l.full(a, slot.Policies, policies)) == 0 {
		a.granted = slot
		l.put(node, a)
	}
}

// ask grants the node the first slot that it wants for which it needs no more room, or is next in
// line. It returns the slot that the node holds afterwards.
func (l *ledger) ask(node string, policies fleet.Policies) *v1alpha1.Slot {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[node]
	for i, w := range a.candidates() {
		if len(a.needs(w)) > 0 {
			if next, wait := l.head(policies); next.node != node || next.want != i || wait > 0 {
				continue
			}
		}
		if sameSlot(a.granted, &w.slot) && a.granted.Approved {
			w.slot.Approved = true // The annotation is lost with a DeviceNode.
		}
		a.granted = &w.slot
		l.put(node, a)
		break
	}
	return a.granted
}

// lacking returns those of a change's policies that have no room for the node.
func (l *ledger) lacking(node string, change *v1alpha1.Change, policies fleet.Policies) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[node]
	return l.full(a, a.needs(want{slot: v1alpha1.Slot{Policies: union(change.Policies)}}), policies)
}

// next returns the node that is next in line, if there is room for any, and how long it must still wait.
func (l *ledger) next(policies fleet.Policies) (node string, wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	first, wait := l.head(policies)
	return first.node, wait
}

// full returns those of the named policies that have no room for the node.
func (l *ledger) full(a account, names []string, policies fleet.Policies) []string {
	var full []string
	charged := a.charged()
	for _, name := range names {
		others := l.used[name]
		if slices.Contains(charged, name) {
			others--
		}
		if others >= l.budget(name, policies) {
			full = append(full, name)
		}
	}
	return full
}

// budget returns how many slots a policy has. One that no longer exists has the default of one. The
// chart's policy has no finalizer and so is always gone before its nodes let go; it keeps the chart's 100%.
func (l *ledger) budget(name string, policies fleet.Policies) int {
	switch policy, exists := policies.Named(name); {
	case exists:
		return policy.MaxUnavailable(l.selected[versionOf(policy)])
	case name == chartPolicy:
		return math.MaxInt
	default:
		return 1
	}
}

// put replaces the node's account, and keeps the counts and the queues in step.
func (l *ledger) put(node string, a account) {
	old := l.accounts[node]
	l.count(old, -1)
	l.queues.remove(node, old)
	l.accounts[node] = a
	l.count(a, +1)
	l.queues.add(node, a)
}

func (l *ledger) count(a account, n int) {
	for _, name := range a.charged() {
		l.used.add(name, n)
	}
	for _, v := range a.selectedBy {
		l.selected.add(v, n)
		if a.live {
			l.live.add(v.name, n)
		}
		if a.reported {
			l.reported.add(v, n)
		}
	}
}
