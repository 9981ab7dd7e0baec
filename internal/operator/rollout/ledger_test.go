package rollout

import (
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clocks "k8s.io/utils/clock/testing"
	"pgregory.net/rapid"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/property"
	"riser.io/riser/internal/operator/fleet"
)

func policy(name string, maxUnavailable int) fleet.Policy {
	p := &v1alpha1.DevicePolicy{ObjectMeta: metav1.ObjectMeta{Name: name}}
	p.Spec.Rollout.MaxUnavailable = new(intstr.FromInt(maxUnavailable))
	return fleet.NewPolicy(p)
}

func asking(idle bool, policies ...string) nodeState {
	w := want{slot: v1alpha1.Slot{Change: "new", Policies: policies}, rank: rankBusy}
	if idle {
		w.rank = rankIdle
	}
	st := nodeState{uid: "node", live: true, reported: true, wants: []want{w}}
	for _, name := range policies {
		st.selectedBy = append(st.selectedBy, version{name: name})
	}
	return st
}

func TestABusyNodeWaitsBrieflyForTheOthersToReport(t *testing.T) {
	policies := fleet.Policies{policy("p", 1)}
	selected := []version{{name: "p"}}
	for name, test := range map[string]struct {
		other   nodeState
		elapsed time.Duration
		next    string
		wait    time.Duration
	}{
		"another has yet to report": {nodeState{uid: "node", selectedBy: selected, live: true}, time.Second, "busy", reportGrace - time.Second},
		"it never does":             {nodeState{uid: "node", selectedBy: selected, live: true}, time.Hour, "busy", 0},
		"it is down":                {nodeState{uid: "node", selectedBy: selected}, 0, "busy", 0},
		"it needs no change":        {nodeState{uid: "node", selectedBy: selected, live: true, reported: true}, 0, "busy", 0},
		"it is idle":                {asking(true, "p"), 0, "other", 0},
	} {
		clock := clocks.NewFakeClock(time.Now())
		l := newLedger(clock)
		l.observe("busy", asking(false, "p"))
		l.observe("other", test.other)
		clock.Step(test.elapsed)
		if next, wait := l.next(policies); next != test.next || wait != test.wait {
			t.Errorf("%s: got %s in %s, want %s in %s", name, next, wait, test.next, test.wait)
		}
		if slot := l.ask("busy", policies); (slot != nil) != (test.next == "busy" && test.wait == 0) {
			t.Errorf("%s: the busy node got the slot %v", name, slot)
		}
	}
}

func TestABusyNodeWaitsAgainWhenAPauseEnds(t *testing.T) {
	clock, resumed := clocks.NewFakeClock(time.Now()), policy("p", 1)
	l, busy := newLedger(clock), asking(false, "p")
	l.observe("busy", busy)
	l.observe("idle", asking(true, "p"))
	clock.Step(time.Hour)

	resumed.Generation++
	busy.selectedBy = []version{versionOf(resumed)}
	l.observe("idle", nodeState{uid: "node", selectedBy: busy.selectedBy, live: true})
	l.observe("busy", busy)
	if next, wait := l.next(fleet.Policies{resumed}); next != "busy" || wait != reportGrace {
		t.Errorf("got %s in %s, want busy in %s", next, wait, reportGrace)
	}
}

func TestAGrantCountsBeforeAnyObjectShowsIt(t *testing.T) {
	policies, l := fleet.Policies{policy("p", 1)}, newLedger(clocks.NewFakeClock(time.Now()))
	l.observe("a", asking(true, "p"))
	l.observe("b", asking(true, "p"))
	if slot := l.ask("a", policies); slot == nil {
		t.Fatal("the first node got no slot")
	}
	l.observe("a", nodeState{uid: "node"})
	if slot := l.ask("b", policies); slot != nil {
		t.Errorf("the second node got the slot %v", slot)
	}
}

func TestBudgetsHoldAndNoRoomGoesToWaste(t *testing.T) {
	names, nodes := []string{"p", "q", "r"}, []string{"a", "b", "c", "d", "e", "f"}
	property.Check(t, func(t *rapid.T) {
		var policies fleet.Policies
		room := map[string]int{}
		for _, name := range names {
			room[name] = rapid.IntRange(0, 3).Draw(t, name)
			policies = append(policies, policy(name, room[name]))
		}
		l, wants := newLedger(clocks.NewFakeClock(time.Now())), map[string][]string{}
		holds := func(node, name string) bool {
			return l.slot(node) != nil && slices.Contains(l.slot(node).Policies, name)
		}
		holders := func(name string) int {
			return len(slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return !holds(node, name) }))
		}
		node := rapid.SampledFrom(nodes)

		t.Repeat(map[string]func(*rapid.T){
			"ask": func(t *rapid.T) {
				n := node.Draw(t, "node")
				wants[n] = union(rapid.SliceOfN(rapid.SampledFrom(names), 1, 3).Draw(t, "policies"))
				l.observe(n, asking(rapid.Bool().Draw(t, "idle"), wants[n]...))
				l.ask(n, policies)
			},
			"finish": func(t *rapid.T) {
				n := node.Draw(t, "node")
				delete(wants, n)
				l.observe(n, nodeState{uid: "node"})
				l.amend(n, l.slot(n), nil)
			},
			"delete": func(t *rapid.T) {
				n := node.Draw(t, "node")
				delete(wants, n)
				l.observe(n, nodeState{})
				l.amend(n, l.slot(n), nil)
			},
			"": func(t *rapid.T) {
				for next, _ := l.next(policies); next != ""; next, _ = l.next(policies) {
					if slot := l.ask(next, policies); slot == nil || !slices.Equal(slot.Policies, wants[next]) {
						t.Fatalf("%s was next in line, and got %v", next, slot)
					}
				}
				for _, name := range names {
					if holders(name) > room[name] {
						t.Fatalf("%d nodes hold a slot of %s, which has %d", holders(name), name, room[name])
					}
				}
				for n, wanted := range wants {
					lacking := slices.DeleteFunc(slices.Clone(wanted), func(name string) bool { return holds(n, name) })
					if len(lacking) > 0 && !slices.ContainsFunc(lacking, func(name string) bool { return holders(name) == room[name] }) {
						t.Fatalf("%s waits for %q, which all have room", n, lacking)
					}
				}
			},
		})
	})
}
