package policy

import (
	"cmp"
	"reflect"
	"time"

	"k8s.io/utils/third_party/forked/golang/btree"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/fleet"
)

// tally sums up the nodes of one generation of a policy. To replace a node's entry costs O(log n).
type tally struct {
	policy  fleet.Policy
	entries map[string]entry
	// providerProblem says what the policy's pools lack outside their nodes.
	providerProblem *v1alpha1.Problem
	// limits remembers assign.OverLimit by the node's list of policies, which like nodes share in the cache.
	limits map[*v1alpha1.AssignedPolicy]string
	// quietUntil is the earliest time for the next write of the status.
	quietUntil time.Time

	nodes, ready, changing, waiting, leaving int
	// claims counts, by resource name, the nodes on which the policy has a unit.
	claims                           map[string]int
	notReady                         *btree.BTree[notReadyNode]
	degraded, overridden, driverless *btree.BTree[string]
}

// urgency puts first the nodes that best explain why a policy is not Ready.
type urgency int

const (
	urgencyHeld urgency = iota
	urgencyFailed
	urgencyStalled
	urgencyProgressing
	urgencyWaiting
	urgencyDown
)

// notReadyNode is a node's place among those that are not ready.
type notReadyNode struct {
	urgency urgency
	node    string
}

func notReadyNodeOf(node string, e entry) notReadyNode {
	switch {
	case e.reason == v1alpha1.ReasonEditHeld:
		return notReadyNode{urgencyHeld, node}
	case e.failed:
		return notReadyNode{urgencyFailed, node}
	case !e.reason.Progressing():
		return notReadyNode{urgencyStalled, node}
	case e.reason == v1alpha1.ReasonWaitingForSlot:
		return notReadyNode{urgencyWaiting, node}
	case e.reason == v1alpha1.ReasonNodeNotReady && !e.changing:
		return notReadyNode{urgencyDown, node}
	default:
		return notReadyNode{urgencyProgressing, node}
	}
}

func newTally(policy fleet.Policy) *tally {
	const degree = 8
	return &tally{
		policy:  policy,
		entries: map[string]entry{},
		claims:  map[string]int{},
		notReady: btree.New(degree, func(a, b notReadyNode) bool {
			return cmp.Or(cmp.Compare(a.urgency, b.urgency), cmp.Compare(a.node, b.node)) < 0
		}),
		degraded:   btree.NewOrdered[string](degree),
		overridden: btree.NewOrdered[string](degree),
		driverless: btree.NewOrdered[string](degree),
	}
}

// isFor reports whether the tally is of the policy as it is now. A policy's label and approval are no part of a generation.
func (t *tally) isFor(p fleet.Policy) bool {
	return t.policy.SameSpec(p.DevicePolicy) && t.policy.IsDefault() == p.IsDefault() && t.policy.Approved() == p.Approved()
}

// set replaces the node's entry, and reports whether that changed anything.
func (t *tally) set(node string, e entry) bool {
	old := t.entries[node]
	if old.ready && e.unconfirmed {
		// The spec has changed for another policy's sake, which says nothing of this one.
		e.ready, e.unconfirmed, e.reason, e.message = true, false, "", ""
	}
	if reflect.DeepEqual(old, e) {
		return false
	}
	t.count(old, -1)
	t.notReady.Delete(notReadyNodeOf(node, old))
	t.degraded.Delete(node)
	t.overridden.Delete(node)
	t.driverless.Delete(node)
	delete(t.entries, node)
	if reflect.DeepEqual(e, entry{}) {
		return true
	}

	t.entries[node] = e
	t.count(e, +1)
	if e.reason != "" {
		t.notReady.ReplaceOrInsert(notReadyNodeOf(node, e))
	}
	if e.degraded != "" {
		t.degraded.ReplaceOrInsert(node)
	}
	if e.reason == v1alpha1.ReasonDriverPending {
		t.driverless.ReplaceOrInsert(node)
	}
	if e.overridden != "" {
		t.overridden.ReplaceOrInsert(node)
	}
	return true
}

func (t *tally) count(e entry, n int) {
	add := func(counter *int, counts bool) {
		if counts {
			*counter += n
		}
	}
	add(&t.nodes, e.selected)
	add(&t.ready, e.ready)
	add(&t.changing, e.changing)
	add(&t.waiting, e.waiting)
	add(&t.leaving, e.leaving)
	for _, name := range e.claims {
		t.claims[name] += n
	}
}
