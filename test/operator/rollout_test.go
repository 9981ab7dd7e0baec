package operator_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
)

// busy is a holder whose pod has already left the API server, so that there is nothing to evict.
var busy = v1alpha1.Holder{Device: "0000:04:00.2", PodUID: "gone"}

// watchBudget fails the test if more than limit nodes ever have a slot at once. It yields each
// node that gains one.
func watchBudget(t *testing.T, limit int) <-chan string {
	changes, err := admin.Watch(t.Context(), &v1alpha1.DeviceNodeList{}, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	must(t, err)
	granted := make(chan string, 100)
	var watcher sync.WaitGroup
	t.Cleanup(watcher.Wait)
	watcher.Go(func() {
		defer changes.Stop()
		holders := map[string]bool{}
		for event := range changes.ResultChan() {
			n, ok := event.Object.(*v1alpha1.DeviceNode)
			switch {
			case !ok:
			case event.Type == watch.Deleted || n.Spec == nil || n.Spec.Slot == nil:
				delete(holders, n.Name)
			case !holders[n.Name]:
				holders[n.Name] = true
				granted <- n.Name
			}
			if len(holders) > limit {
				t.Errorf("more than %d nodes have a slot: %v", limit, holders)
			}
		}
	})
	return granted
}

// contest sets up a policy p with one slot, which node a holds and node b waits for.
func contest(t *testing.T) (p policy, a, b *node) {
	t.Helper()
	a, b, p = newNode(t, "a", script{}), newNode(t, "b", script{}), newPolicy(t, "p")
	eventually(t, p.is("True/Ready"), p.counts(2, 2, 0, 0))
	a.ask("new", []string{"p"})
	eventually(t, a.holds("new"), a.is("False/Draining"))
	b.ask("new", []string{"p"})
	eventually(t, b.is("False/WaitingForSlot", "policy p"), p.counts(2, 0, 1, 1))
	return p, a, b
}

func TestARolloutKeepsToAPercentage(t *testing.T) {
	begin(t)
	p := newPolicy(t, "p", maxUnavailable("25%"))
	var nodes []*node
	for i := range 11 {
		nodes = append(nodes, newNode(t, fmt.Sprintf("n%02d", i), script{}))
	}
	eventually(t, p.counts(11, 11, 0, 0))

	granted := watchBudget(t, 2)
	var agents sync.WaitGroup
	for _, n := range nodes {
		agents.Go(func() { n.ask("new", []string{"p"}) })
	}
	agents.Wait()
	stays(t, p.counts(11, 0, 2, 9))
	for range nodes {
		eventually(t, func() error {
			select {
			case name := <-granted:
				nodes[slices.IndexFunc(nodes, func(n *node) bool { return n.name == name })].finish()
				return nil
			default:
				return errors.New("no node was granted a slot")
			}
		})
	}
	eventually(t, p.is("True/Ready"), p.counts(11, 11, 0, 0), hasEvent(t, "n00", "SlotGranted"), hasEvent(t, "n00", "SlotReleased"))
}

func TestIdleAndCordonedNodesGoFirstAndDeadOnesNever(t *testing.T) {
	begin(t)
	nodes, p := newNodes(t, "a-dead", "b-busy", "c-cordoned", "d-idle"), newPolicy(t, "p", maxUnavailable("0"))
	eventually(t, p.counts(4, 4, 0, 0))
	dead, working, cordoned, idle := nodes[0], nodes[1], nodes[2], nodes[3]
	edit(t, cordoned.name, func(n *corev1.Node) { n.Spec.Unschedulable = true })
	dead.setReady(corev1.ConditionUnknown)
	dead.ask("new", []string{"p"})
	working.ask("new", []string{"p"}, busy)
	cordoned.ask("new", []string{"p"}, busy)
	idle.ask("new", []string{"p"})
	// Nodes have a watch of their own. Once the operator has seen the dead one, it has seen the cordon too.
	stays(t, p.is("False/RolloutPaused"), p.counts(4, 0, 0, 4), idle.is("False/WaitingForSlot", "policy p is paused"), dead.is("False/NodeNotReady"))

	watchBudget(t, 1)
	p.edit(maxUnavailable("1"))
	for _, n := range []*node{idle, cordoned, working} {
		eventually(t, n.holds("new"))
		n.finish()
	}
	stays(t, working.holds(""), dead.holds(""), matches(t, cordoned.name, "the cordon", "true", func(n *corev1.Node) string {
		return fmt.Sprint(n.Spec.Unschedulable)
	}))
}

func TestEveryPolicyOfAChangeMustHaveRoom(t *testing.T) {
	begin(t)
	nodes := newNodes(t, "a", "b", "c")
	p, q := newPolicy(t, "p"), newPolicy(t, "q")
	eventually(t, p.counts(3, 3, 0, 0), q.counts(3, 3, 0, 0))
	a, b, c := nodes[0], nodes[1], nodes[2]

	a.ask("new", []string{"q"})
	eventually(t, a.holds("new"))
	b.ask("new", []string{"p", "q"})
	stays(t, b.is("False/WaitingForSlot", "policy q."), b.holds(""))

	t.Log("b does not hold up a node that needs only p, and that of a policy that is gone")
	c.ask("new", []string{"gone", "p"})
	eventually(t, c.holds("new"))
	a.finish()
	stays(t, a.holds(""), b.holds(""))
	c.finish()
	eventually(t, b.holds("new"))
}

func TestAFailedChangeStopsThereAndARevertHealsIt(t *testing.T) {
	begin(t)
	p, a, b := contest(t)
	watchBudget(t, 1)
	a.play(func(s *script) {
		s.change.Phase = v1alpha1.ChangeFailed
		s.amend = problem(v1alpha1.ReasonVFCreationFailed, "0000:04:00.0 refused 8 VFs.")
	})
	stays(t, p.is("False/RolloutFailed", "Node a", "0000:04:00.0"), a.is("False/VFCreationFailed"), a.holds("new"), b.holds(""))

	p.edit(maxUnavailable("0"))
	b.finish()
	a.amend(nil)
	a.ask("old", []string{"p"})
	eventually(t, a.holds("old"))
	a.finish()
	eventually(t, a.holds(""), p.is("True/Ready"), a.tainted(corev1.TaintNodeNotReady, true))
}

func TestASlotIsHeldUntilTheDevicesAreSchedulable(t *testing.T) {
	begin(t)
	_, a, b := contest(t)
	must(t, a.advertise("example.com/p", 0))
	a.finish()
	stays(t, a.is("False/DevicePluginPending"), a.holds("new"), b.holds(""))
	must(t, a.advertise("example.com/p", unitsPerPool))
	eventually(t, a.holds(""), b.holds("new"))
}

func TestADeadNodeKeepsItsSlotUntilItIsDeleted(t *testing.T) {
	begin(t)
	_, a, b := contest(t)
	a.play(func(s *script) { s.change.Phase = v1alpha1.ChangeRebooting })
	a.setReady(corev1.ConditionUnknown)
	stays(t, a.is("False/Rebooting"), a.holds("new"), b.holds(""))
	remove[corev1.Node](t, "a")
	eventually(t, b.holds("new"))
}

func TestHandEditsNeitherFreeNorForgeASlot(t *testing.T) {
	o := begin(t)
	_, a, b := contest(t)
	forge := func(n *v1alpha1.DeviceNode) { n.Spec.Slot = &v1alpha1.Slot{Change: "new", Policies: []string{"p"}} }

	for _, tamper := range []func(){
		func() { edit(t, "a", func(n *v1alpha1.DeviceNode) { n.Spec.Slot = nil }) },
		func() { edit(t, "a", func(n *corev1.Node) { n.Spec.Taints = nil }) },
		func() { remove[v1alpha1.DeviceNode](t, "a") },
		func() { edit(t, "b", forge) },
	} {
		tamper()
		stays(t, a.holds("new"), b.holds(""))

		t.Log("and again while no operator runs")
		o.stop()
		tamper()
		o = startOperator(t)
		stays(t, a.holds("new"), b.holds(""))
	}
	eventually(t, hasEvent(t, "b", "SlotRevoked"))
	a.finish()
	eventually(t, a.holds(""), b.holds("new"))
}

// intact is a change that has not begun.
func intact(hash string, policies ...string) v1alpha1.Change {
	return v1alpha1.Change{Hash: hash, Phase: v1alpha1.ChangeWaiting, Policies: policies, Drain: v1alpha1.DrainEvict, Intact: true}
}

// begun is a change that waits for a holder.
func begun(hash string, policies ...string) v1alpha1.Change {
	return v1alpha1.Change{Hash: hash, Phase: v1alpha1.ChangeDraining, Policies: policies, Drain: v1alpha1.DrainWait, Holders: []v1alpha1.Holder{busy}}
}

func (n *node) wants(first v1alpha1.Change, queued ...v1alpha1.Change) {
	n.play(func(s *script) { s.change, s.queued = &first, queued })
}

func (n *node) approve(hashes string) {
	edit(n.t, n.name, func(o *v1alpha1.DeviceNode) {
		metav1.SetMetaDataAnnotation(&o.ObjectMeta, v1alpha1.AnnotationApprove, hashes)
	})
}

func (n *node) approved(want bool) expectation {
	return n.spec("approved", fmt.Sprint(want), func(s *v1alpha1.DeviceNodeSpec) string { return fmt.Sprint(s.Slot != nil && s.Slot.Approved) })
}

func TestAPausedPolicyHoldsUpNoOtherOnItsNode(t *testing.T) {
	begin(t)
	n, paused := oneNode(t), newPolicy(t, "paused", maxUnavailable("0"))
	eventually(t, paused.is("True/Ready"))
	n.wants(intact("first", "paused"), intact("second", "p"))
	eventually(t, n.holds("second"))

	t.Log("a change that has begun gives way only to one that replaces it")
	n.wants(begun("second", "p"), intact("first", "paused"))
	paused.edit(maxUnavailable("1"))
	stays(t, n.holds("second"))
	wider := intact("wider", "p", "paused")
	wider.Replaces = "second"
	n.wants(begun("second", "p"), wider)
	eventually(t, n.holds("wider"))
}

func TestNoTwoNodesWaitForEachOther(t *testing.T) {
	begin(t)
	x, y := newNode(t, "x", script{}), newNode(t, "y", script{})
	p, q := newPolicy(t, "p"), newPolicy(t, "q")
	eventually(t, p.counts(2, 2, 0, 0), q.counts(2, 2, 0, 0))
	x.wants(begun("of-p", "p"))
	y.wants(begun("of-q", "q"))
	eventually(t, x.holds("of-p"), y.holds("of-q"))

	x.wants(intact("both", "p", "q"))
	stays(t, x.holds(""), y.holds("of-q"))
	y.wants(intact("both", "p", "q"))
	eventually(t, x.holds("both"), y.holds(""))
	x.finish()
	eventually(t, y.holds("both"))
}

func TestAChangeTakesNoSlotUntilItIsApproved(t *testing.T) {
	begin(t)
	a, b, p := newNode(t, "a", script{}), newNode(t, "b", script{}), newPolicy(t, "p")
	eventually(t, p.counts(2, 2, 0, 0))
	manual, held := intact("manual", "p"), intact("held", "p")
	manual.Drain, held.Held = v1alpha1.DrainManual, "It leaves example.com/p without a device."
	a.wants(manual)
	a.approve("another")
	b.wants(held, manual)
	stays(t, a.holds(""), a.is("False/ApprovalRequired", "riser approve a"), b.holds(""), b.is("False/EditHeld", held.Held, "riser approve b"))

	b.approve("held, manual")
	stays(t, a.holds(""), b.holds("held"), b.approved(true))
	a.approve("another,manual")
	eventually(t, a.is("False/WaitingForSlot"))

	t.Log("an approval lasts until its own change is made")
	b.wants(manual)
	eventually(t, a.holds("manual"), a.approved(true), b.holds(""), b.annotated(v1alpha1.AnnotationApprove, "manual"))
	a.play(func(s *script) { s.change.Hash, s.change.Intact = "edited", false })
	stays(t, a.holds("manual"), a.is("False/ApprovalRequired"))
	a.approve("manual,edited")
	eventually(t, a.holds("edited"), a.approved(true), a.annotated(v1alpha1.AnnotationApprove, "edited"))
	a.finish()
	eventually(t, a.holds(""), a.annotated(v1alpha1.AnnotationApprove, ""), b.holds("manual"))
}

func TestAStoredSlotThatAwaitsApprovalCarriesOn(t *testing.T) {
	o := begin(t)
	n := oneNode(t)
	o.stop()
	change := begun("new", "p")
	change.Drain = v1alpha1.DrainManual
	n.wants(change)
	edit(t, "a", func(o *v1alpha1.DeviceNode) { o.Spec.Slot = &v1alpha1.Slot{Change: "new", Policies: []string{"p"}} })
	edit(t, "a", func(o *corev1.Node) {
		o.Spec.Taints = append(o.Spec.Taints, corev1.Taint{Key: v1alpha1.TaintChanging, Effect: corev1.TaintEffectNoSchedule})
	})

	startOperator(t)
	stays(t, n.is("False/ApprovalRequired"), n.holds("new"), n.approved(false))
	n.approve("new")
	eventually(t, n.is("False/Draining"), n.holds("new"), n.approved(true))
}

func TestAPolicyThatIsGoneHasOneSlotUnlessItWasTheDefault(t *testing.T) {
	begin(t)
	a, b := newNode(t, "a", script{}), newNode(t, "b", script{})
	a.wants(begun("new", "gone"))
	eventually(t, a.holds("new"))
	b.wants(intact("new", "gone"))
	stays(t, b.holds(""), b.is("False/WaitingForSlot", "gone"))

	a.wants(intact("default", "riser-default"))
	b.wants(intact("default", "riser-default"))
	eventually(t, a.holds("default"), b.holds("default"))
}
