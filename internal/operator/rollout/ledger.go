package rollout

import (
	"maps"
	"math"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

// ledger keeps the budgets. A slot enters the ledger before the slot is stored, and leaves after the slot is
// removed, so a stale cache cannot hide one, and a hand edit can neither free nor forge one.
// No operation on the ledger visits all nodes.
type ledger struct {
	clock clock.PassiveClock

	mu       sync.Mutex
	accounts map[string]account
	queues   queues
	// grants has the grant of each account that has one.
	grants    map[string]*grant
	calendars calendars
	// used counts, by policy, the nodes that count against its budget, and live those that will report.
	used, live counter[string]
	// selected counts the nodes that a version selects, and reported those that have reported on it.
	selected, reported counter[version]
}

// account is the ledger's record of one node.
type account struct {
	nodeState
	// granted is the slot that an operator gave.
	granted *grant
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

// lost reports whether the slot was granted to a Node that has been deleted.
func (a account) lost() bool { return a.granted != nil && a.granted.NodeUID != a.uid }

// candidates returns the wants that can be granted to the node as it stands.
func (a account) candidates() []want {
	switch {
	case a.lost():
		return nil
	case a.granted == nil:
		return a.wants
	}
	return slices.DeleteFunc(slices.Clone(a.wants), func(w want) bool {
		if w.slot.Change == a.granted.Change {
			return false
		}
		if w.repair && !a.granted.Repair {
			return true // Taking the slot over would hide the other change's failure, or end its soak.
		}
		corrects := a.granted.SoakFailure != "" && len(a.needs(w)) < len(w.slot.Policies)
		return !a.begun && !corrects
	})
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
		clock: clock, accounts: map[string]account{}, queues: queues{}, grants: map[string]*grant{}, calendars: calendars{},
		used: counter[string]{}, live: counter[string]{}, selected: counter[version]{}, reported: counter[version]{},
	}
}

// observe records what the node's objects say, which is nothing if its Node is deleted.
func (l *ledger) observe(node string, st nodeState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[node]
	if a.uid != st.uid {
		a = account{granted: a.granted}
	}
	if !slices.Equal(a.selectedBy, st.selectedBy) {
		a.askedFor = "" // All nodes report anew on an edit, even one that only ends a pause.
	}
	a.nodeState = st
	if len(st.wants) > 0 && st.wants[0].slot.Change != a.askedFor {
		a.asked, a.askedFor = l.clock.Now(), st.wants[0].slot.Change
	}
	l.put(node, a)
}

// slot returns what the node was granted, if anything.
func (l *ledger) slot(node string) *grant {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.grants[node]
}

// slots returns all grants, by node.
func (l *ledger) slots() map[string]*grant {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.grants)
}

// lostSlots returns the grants of the failed nodes whose Nodes have been deleted.
func (l *ledger) lostSlots() map[string]*grant {
	l.mu.Lock()
	defer l.mu.Unlock()
	lost := maps.Clone(l.grants)
	maps.DeleteFunc(lost, func(node string, g *grant) bool { return g.Failed == nil || !l.accounts[node].lost() })
	return lost
}

// amend replaces the node's grant with another, or with none, without asking the budget. Nothing happens
// if the grant is no longer the old one, as when another operator's record has been read meanwhile.
func (l *ledger) amend(node string, old, g *grant) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if reflect.DeepEqual(l.grants[node], old) {
		l.assign(node, g)
	}
}

// replace makes these the only grants, and returns the nodes for which that is news.
func (l *ledger) replace(grants map[string]*grant) (changed []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, node := range union(slices.Collect(maps.Keys(l.grants)), slices.Collect(maps.Keys(grants))) {
		if !reflect.DeepEqual(l.grants[node], grants[node]) {
			l.assign(node, grants[node])
			changed = append(changed, node)
		}
	}
	return changed
}

func (l *ledger) assign(node string, g *grant) {
	a := l.accounts[node]
	if a.granted = g; g == nil {
		a.askedFor = ""
	}
	l.put(node, a)
}

// adopt accepts a slot of unknown origin if there is room for it.
func (l *ledger) adopt(node string, g *grant, policies fleet.Policies) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.full(l.accounts[node], g.Policies, policies)) == 0 {
		l.assign(node, g)
	}
}

// ask grants the node the first slot that it wants for which it needs no more room, or is next in
// line. The result is the slot that the node holds afterwards.
func (l *ledger) ask(node string, policies fleet.Policies) *grant {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[node]
	for i, w := range a.candidates() {
		if len(a.needs(w)) > 0 {
			if next, wait := l.head(policies); next.node != node || next.want != i || wait > 0 {
				continue
			}
		}
		l.assign(node, a.granted.renewed(w, a.nodeState))
		break
	}
	return l.grants[node]
}

// obstacles looks at the policies that a node has no slot from. full names those without room for it, and closed explains each closed window.
func (l *ledger) obstacles(node string, names []string, policies fleet.Policies) (full, closed []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[node]
	needs := a.needs(want{slot: v1alpha1.Slot{Policies: names}})
	return l.full(a, needs, policies), l.calendars.closed(needs, policies, l.clock.Now())
}

// untilWindowsChange returns how long it is from a time until a window that the node depends on opens
// or closes, or zero if none will.
func (l *ledger) untilWindowsChange(node string, policies fleet.Policies, from time.Time) (wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[node]
	for _, w := range a.candidates() {
		for _, name := range a.needs(w) {
			if _, until := l.calendars.of(name, policies).at(from); !until.IsZero() {
				wait = sooner(wait, until.Sub(from))
			}
		}
	}
	return wait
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

// budget returns how many slots a policy has. A policy that no longer exists has the default of 1. The
// chart's policy has no finalizer and so is always gone before its nodes let go, and keeps the chart's 100%.
func (l *ledger) budget(name string, policies fleet.Policies) int {
	switch policy, exists := policies.Named(name); {
	case exists:
		return policy.MaxUnavailable(l.selected[versionOf(policy)])
	case name == v1alpha1.DefaultPolicyName:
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
	l.accounts[node], l.grants[node] = a, a.granted
	l.count(a, +1)
	l.queues.add(node, a)
	if a.granted == nil {
		delete(l.grants, node)
		if a.uid == "" {
			delete(l.accounts, node)
		}
	}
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
