package operator_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
)

func TestPoliciesAreAssignedInOrderOfPrecedence(t *testing.T) {
	begin(t)
	a, b := newNode(t, "a", script{}), newNode(t, "b", script{})
	eventually(t, a.assigned(""), a.is("True/Ready"))

	newPolicy(t, "second")
	newPolicy(t, "first")
	urgent := newPolicy(t, "urgent", selecting("a"), func(p *v1alpha1.DevicePolicy) { p.Spec.Priority = 10 })
	eventually(t, a.assigned("urgent first second"), b.assigned("first second"), urgent.is("True/Ready"), urgent.counts(1, 1, 0, 0))

	edit(t, "b", func(n *corev1.Node) { n.Labels["name"] = "a" })
	eventually(t, b.assigned("urgent first second"), urgent.counts(2, 2, 0, 0))

	remove[corev1.Node](t, "b")
	eventually(t, gone[v1alpha1.DeviceNode](t, "b"), urgent.counts(1, 1, 0, 0))
}

func TestTheFirstSpecHoldsEveryPolicy(t *testing.T) {
	begin(t).stop()
	newPolicy(t, "one")
	newPolicy(t, "two")
	n := newNode(t, "a", script{})

	startOperator(t)
	stays(t, n.assigned("one two"), matches(t, "a", "generation and owner", "1 Node/a", func(o *v1alpha1.DeviceNode) string {
		return fmt.Sprintf("%d %s", o.Generation, joined(o.OwnerReferences, func(r metav1.OwnerReference) string { return r.Kind + "/" + r.Name }))
	}))
}

func TestADeselectedPolicyStaysReleasedUntilTheAgentIsDone(t *testing.T) {
	begin(t)
	n, p := newNode(t, "a", script{restoring: []string{"p"}}), newPolicy(t, "p", selecting("a"))
	eventually(t, p.is("True/Ready"))

	edit(t, "a", func(n *corev1.Node) { n.Labels["name"] = "another" })
	stays(t, n.assigned(""), n.released("p:Restore"), p.is("True/NoMatchingNodes"))
	p.edit(retain)
	eventually(t, n.released("p:Retain"))
	n.play(func(s *script) { s.restoring = nil })
	eventually(t, n.released(""))
}

func TestAnEditThatSelectsNoNodeIsHeld(t *testing.T) {
	o := begin(t)
	a, p := newNode(t, "a", script{}), newPolicy(t, "p", selecting("a"))
	eventually(t, p.is("True/Ready"))

	p.edit(selecting("b"))
	stays(t, a.assigned("p"), p.is("False/EditHeld", "nodeSelector", "riser approve --policy p"))
	p.edit(selecting("a"))
	eventually(t, p.is("True/Ready"))

	p.edit(selecting("b"))
	eventually(t, p.is("False/EditHeld"))
	o.stop()
	b := newNode(t, "b", script{})
	startOperator(t)
	stays(t, a.assigned("p"), b.assigned("p"), p.is("False/EditHeld"))

	p.edit(func(p *v1alpha1.DevicePolicy) {
		p.Annotations = map[string]string{v1alpha1.AnnotationApprove: fmt.Sprint(p.Generation)}
	})
	eventually(t, a.assigned(""), p.is("True/Ready"), p.counts(1, 1, 0, 0))
}

func TestAHoldOutlastsItsDeviceNodeAndHeedsManual(t *testing.T) {
	o := begin(t)
	n, p := newNode(t, "a", script{restoring: []string{"p"}}), newPolicy(t, "p", selecting("a"))
	eventually(t, p.is("True/Ready"))
	p.edit(selecting("mistyped"))
	p.edit(func(p *v1alpha1.DevicePolicy) { p.Spec.Rollout.Drain = v1alpha1.DrainManual })
	drain := func(want v1alpha1.DrainMode) expectation {
		return n.spec("drain", string(want), func(s *v1alpha1.DeviceNodeSpec) string {
			return joined(s.Policies, func(p v1alpha1.AssignedPolicy) string { return string(p.Drain) })
		})
	}
	eventually(t, p.is("False/EditHeld"), drain(v1alpha1.DrainManual))
	p.edit(func(p *v1alpha1.DevicePolicy) { p.Spec.Rollout.Drain = v1alpha1.DrainEvict })

	o.stop()
	remove[v1alpha1.DeviceNode](t, "a")
	startOperator(t)
	stays(t, n.spec("released", "p:true", func(s *v1alpha1.DeviceNodeSpec) string {
		return joined(s.Released, func(p v1alpha1.ReleasedPolicy) string { return fmt.Sprint(p.Name, ":", p.Held) })
	}))
}

func TestPoliciesThatWouldNotFitInADeviceNodeAreRefused(t *testing.T) {
	begin(t)
	n, small := newNode(t, "a", script{}), newPolicy(t, "small")
	large := func(p *v1alpha1.DevicePolicy) {
		pool := p.Spec.Pools[0]
		for i := range 256 {
			pool.Match.Addresses = append(pool.Match.Addresses, fmt.Sprintf("0000:%02x:00.0", i))
		}
		p.Spec.Pools = slices.Repeat([]v1alpha1.Pool{pool}, 64)
	}
	eventually(t, newPolicy(t, "first", large).is("True/Ready"))
	stays(t, newPolicy(t, "second", large).is("False/TooManyPolicies", "448 KiB"), n.assigned("first small"))

	small.edit(func(p *v1alpha1.DevicePolicy) { p.Spec.Pools[0].ResourceName = "example.com/a-longer-name" })
	eventually(t, small.is("True/Ready"))
}

func TestAnInvalidSelectorReleasesNothing(t *testing.T) {
	begin(t)
	a, p := newNode(t, "a", script{}), newPolicy(t, "p")
	eventually(t, p.is("True/Ready"))

	p.edit(func(p *v1alpha1.DevicePolicy) {
		p.Spec.NodeSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"not a key": "x"}}
	})
	// A node that the operator saw before the edit would get the policy, and keep it.
	eventually(t, p.is("False/InvalidSelector"))
	b := newNode(t, "b", script{})
	stays(t, p.is("False/InvalidSelector", "not a key"), a.assigned("p"), b.assigned(""))

	remove[v1alpha1.DeviceNode](t, "a")
	stays(t, a.assigned("p"))
}

func TestHandEditsOfADeviceNodeAreRepaired(t *testing.T) {
	begin(t)
	n, p := newNode(t, "a", script{}), newPolicy(t, "p")
	eventually(t, p.is("True/Ready"))

	for _, patch := range []string{`{"spec":{"policies":null}}`, `{"spec":null}`, `{"spec":{"released":[{"name":"p","deletionPolicy":"Retain"}]}}`} {
		must(t, admin.Patch(t.Context(), &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, mergePatch(patch)))
		eventually(t, n.assigned("p"), n.released(""), n.is("True/Ready"))
	}
	remove[v1alpha1.DeviceNode](t, "a")
	eventually(t, n.assigned("p"), n.is("True/Ready"))

	must(t, admin.Create(t.Context(), &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Name: "no-such-node"}}))
	eventually(t, gone[v1alpha1.DeviceNode](t, "no-such-node"))
}

func TestOnlyRisersLabelsAreCopied(t *testing.T) {
	begin(t)
	n := newNode(t, "a", script{amend: func(s *v1alpha1.DeviceNodeStatus) {
		s.Labels = map[string]string{
			"devices.riser.io/nic":                  "true",
			"devices.riser.io/spaces":               "not valid",
			"node-role.kubernetes.io/control-plane": "",
		}
	}})
	p := newPolicy(t, "p")
	const want = "devices.riser.io/nic=true name=a"
	eventually(t, n.labelled(want))

	edit(t, "a", func(n *corev1.Node) {
		n.Labels["devices.riser.io/nic"], n.Labels["devices.riser.io/gpu"] = "false", "true"
	})
	eventually(t, n.labelled(want))

	p.delete()
	eventually(t, p.gone())
	must(t, n.labelled("name=a")())
}

func TestWithdrawnNamesLeaveTheNodesStatus(t *testing.T) {
	o := begin(t)
	n, p := newNode(t, "a", script{}), newPolicy(t, "p")
	must(t, n.advertise("cpu", 8))
	must(t, n.advertise("vendor.example/idle", 0))
	eventually(t, p.is("True/Ready"))

	p.edit(func(p *v1alpha1.DevicePolicy) { p.Spec.Pools[0].ResourceName = "example.com/renamed" })
	const rest = "cpu example.com/renamed vendor.example/idle"
	eventually(t, n.offers(rest), n.annotated(v1alpha1.AnnotationWithdrawn, "example.com/p"))

	t.Log("the kubelet puts the name back")
	must(t, n.advertise("example.com/p", 0))
	eventually(t, n.offers(rest))

	t.Log("another plugin takes the name over")
	must(t, n.advertise("example.com/p", 2))
	o.ahead.Store(int64(time.Hour))
	n.amend(func(s *v1alpha1.DeviceNodeStatus) { s.Summary = "an event" })
	stays(t, n.annotated(v1alpha1.AnnotationWithdrawn, ""), n.offers("cpu example.com/p example.com/renamed vendor.example/idle"))
}
