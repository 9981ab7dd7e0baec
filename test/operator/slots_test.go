package operator_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
)

// failedContest is a contest in which the change has failed on node a.
func failedContest(t *testing.T) (p policy, a, b *node) {
	t.Helper()
	p, a, b = contest(t)
	a.play(func(s *script) {
		s.change.Phase, s.amend = v1alpha1.ChangeFailed, problem(v1alpha1.ReasonVFCreationFailed, "0000:04:00.0 refused 8 VFs.")
	})
	stays(t, p.is("False/RolloutFailed"), a.holds("new"))
	return p, a, b
}

// unregister deletes the Node, and returns it.
func (n *node) unregister() *corev1.Node {
	n.t.Helper()
	old := &corev1.Node{}
	must(n.t, admin.Get(n.t.Context(), client.ObjectKey{Name: n.name}, old))
	must(n.t, admin.Delete(n.t.Context(), old))
	eventually(n.t, gone[v1alpha1.DeviceNode](n.t, n.name))
	return old
}

// register makes the Node anew, as its kubelet does.
func (n *node) register(old *corev1.Node) {
	n.t.Helper()
	must(n.t, admin.Create(n.t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.name, Labels: old.Labels}, Status: old.Status}))
}

func TestAFailedNodeKeepsItsSlotWithoutItsNode(t *testing.T) {
	o := begin(t)
	p, a, b := failedContest(t)
	watchBudget(t, 1)
	old := a.unregister()
	lost := p.is("False/RolloutFailed", "Node a", "riser approve --policy p")
	stays(t, b.holds(""), lost)
	o.stop()
	o = startOperator(t)
	stays(t, b.holds(""), lost)

	a.register(old)
	stays(t, a.holds("new"), b.holds(""), p.is("False/RolloutFailed", "0000:04:00.0"))

	t.Log("nor is the slot lost with every trace of it on the node")
	o.stop()
	remove[v1alpha1.DeviceNode](t, "a")
	edit(t, "a", func(n *corev1.Node) { n.Spec.Taints = nil })
	startOperator(t)
	stays(t, a.holds("new"), b.holds(""))

	t.Log("a node that never returns is forgotten when the policy is corrected, and not before")
	a.unregister()
	p.edit(retain)
	stays(t, b.holds(""), lost)
	p.edit(func(p *v1alpha1.DevicePolicy) { p.Spec.Pools[0].Match.Drivers = []string{"igb"} })
	eventually(t, b.holds("new"), p.is("False/Draining"))
}

func TestALostNodeCanBeWrittenOff(t *testing.T) {
	begin(t)
	p, a, b := failedContest(t)
	annotate := func(key, value string) {
		p.edit(func(p *v1alpha1.DevicePolicy) { metav1.SetMetaDataAnnotation(&p.ObjectMeta, key, value) })
	}
	annotate(v1alpha1.AnnotationApprove, "1")
	old := a.unregister()
	stays(t, b.holds(""), p.is("False/RolloutFailed"))
	annotate("riser.io/write-off", string(old.UID))
	eventually(t, b.holds("new"), p.is("False/Draining"))
}

func TestAFailedNodeThatComesBackAsANewMachineMustWork(t *testing.T) {
	begin(t)
	p, a, b := failedContest(t)
	old := a.unregister()
	a.finish()
	a.register(old)
	stays(t, a.is("False/VFCreationFailed"), b.holds(""), p.is("False/RolloutFailed"))
	a.amend(nil)
	eventually(t, a.is("True/Ready"), b.holds("new"))
}

// roll has the nodes ask for a change all at once, and finishes it on each that gets a slot.
func roll(t *testing.T, p policy, count int) {
	var nodes []*node
	for i := range count {
		nodes = append(nodes, newNode(t, fmt.Sprint("n", i), script{}))
	}
	eventually(t, p.counts(count, count, 0, 0))
	granted := watchBudget(t, 1)
	var agents sync.WaitGroup
	for _, n := range slices.Backward(nodes) {
		agents.Go(func() { n.ask("new", []string{"p"}) })
	}
	agents.Wait()
	stays(t, p.counts(count, 0, 1, count-1))
	eventually(t, func() error {
		for len(granted) > 0 {
			name := <-granted
			nodes[slices.IndexFunc(nodes, func(n *node) bool { return n.name == name })].finish()
		}
		return p.counts(count, count, 0, 0)()
	})
}

func TestTwoOperatorsKeepOneBudget(t *testing.T) {
	begin(t)
	startOperator(t)
	roll(t, newPolicy(t, "p"), 6)
}

func TestTheRecordCostsAboutOneWriteForEachSlot(t *testing.T) {
	const nodes = 6
	o := begin(t)
	roll(t, newPolicy(t, "p"), nodes)
	eventually(t, func() error {
		err := admin.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "riser-slots"}, &corev1.ConfigMap{})
		if err == nil {
			return fmt.Errorf("the record outlasts the rollout of %d nodes", nodes)
		}
		return client.IgnoreNotFound(err)
	})
	// A slot whose DeviceNode has changed meanwhile is recorded again.
	if writes := slices.DeleteFunc(o.writes(), func(w string) bool { return !strings.Contains(w, "/configmaps") }); len(writes) > 2*nodes+2 {
		t.Errorf("got %d writes for %d slots: %q", len(writes), nodes, writes)
	} else {
		t.Logf("%d writes for %d slots", len(writes), nodes)
	}
}
