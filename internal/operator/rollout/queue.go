package rollout

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"time"

	"k8s.io/utils/third_party/forked/golang/btree"

	"riser.io/riser/internal/operator/fleet"
)

// reportGrace is the longest that a busy node waits for its policies' other nodes to report,
// since one of them may turn out to be idle.
const reportGrace = 10 * time.Second

// ticket is a place in line, for one of a node's candidates.
type ticket struct {
	rank rank
	node string
	want int
}

func (t ticket) before(other ticket) bool {
	return cmp.Or(cmp.Compare(t.rank, other.rank), cmp.Compare(t.node, other.node), cmp.Compare(t.want, other.want)) < 0
}

// queues has one line for each set of budgets that nodes wait for. There is room for all of a
// line's nodes or for none, so only the heads are ever looked at, and a paused policy holds up
// no node of another.
type queues map[string]*btree.BTree[ticket]

// tickets yields the node's places, each with its line.
func tickets(node string, a account) iter.Seq2[string, ticket] {
	return func(yield func(string, ticket) bool) {
		for i, w := range a.candidates() {
			needs, charged := a.needs(w), a.charged()
			if len(needs) == 0 {
				return // The node takes this one rather than any after it.
			}
			if len(charged) > 0 {
				w.rank = rankDisrupted
			}
			if !yield(fmt.Sprintf("%q %q", needs, charged), ticket{w.rank, node, i}) {
				return
			}
		}
	}
}

func (q queues) add(node string, a account) {
	for line, t := range tickets(node, a) {
		if q[line] == nil {
			q[line] = btree.New(8, ticket.before)
		}
		q[line].ReplaceOrInsert(t)
	}
}

func (q queues) remove(node string, a account) {
	for line, t := range tickets(node, a) {
		q[line].Delete(t)
		if q[line].Len() == 0 {
			delete(q, line)
		}
	}
}

// head returns the first ticket for which there is room, and what is left of its grace.
func (l *ledger) head(policies fleet.Policies) (best ticket, wait time.Duration) {
	for _, line := range l.queues {
		t, _ := line.Min()
		a := l.accounts[t.node]
		needs := a.needs(a.candidates()[t.want])
		if len(l.full(a, needs, policies)) > 0 || len(l.calendars.closed(needs, policies, l.clock.Now())) > 0 {
			continue
		}
		var grace time.Duration
		if t.rank > rankIdle && l.awaitsReports(needs, policies) {
			grace = max(0, reportGrace-l.clock.Since(a.asked))
		}
		if winsTie := grace == wait && t.before(best); best.node == "" || grace < wait || winsTie {
			best, wait = t, grace
		}
	}
	return best, wait
}

func (l *ledger) awaitsReports(names []string, policies fleet.Policies) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		policy, exists := policies.Named(name)
		return exists && l.reported[versionOf(policy)] < l.live[name]
	})
}
