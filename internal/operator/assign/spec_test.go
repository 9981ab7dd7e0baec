package assign

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

type trait = func(*v1alpha1.DevicePolicy)

func deleting(p *v1alpha1.DevicePolicy)    { p.DeletionTimestamp = &metav1.Time{} }
func unprotected(p *v1alpha1.DevicePolicy) { p.Finalizers = nil }
func retaining(p *v1alpha1.DevicePolicy)   { p.Spec.DeletionPolicy = v1alpha1.DeletionRetain }

func selector(key string) trait {
	return func(p *v1alpha1.DevicePolicy) {
		p.Spec.NodeSelector = &metav1.LabelSelector{MatchLabels: map[string]string{key: "x"}}
	}
}

func policy(name string, traits ...trait) fleet.Policy {
	p := &v1alpha1.DevicePolicy{ObjectMeta: metav1.ObjectMeta{Name: name, Finalizers: []string{v1alpha1.Finalizer}}}
	p.Spec.Pools = []v1alpha1.Pool{{ResourceName: "example.com/" + name}}
	for _, apply := range traits {
		apply(p)
	}
	return fleet.NewPolicy(p)
}

func stateOf(spec v1alpha1.DeviceNodeSpec, observed int64, inUse ...string) checks.State {
	return checks.State{Node: &corev1.Node{}, DeviceNode: &v1alpha1.DeviceNode{
		ObjectMeta: metav1.ObjectMeta{Generation: 2},
		Spec:       &spec,
		Status:     v1alpha1.DeviceNodeStatus{ObservedGeneration: observed, Policies: inUse},
	}}
}

func TestTheNextSpec(t *testing.T) {
	const never, behind, current = 0, 1, 2
	var (
		empty       = v1alpha1.DeviceNodeSpec{}
		hasP        = v1alpha1.DeviceNodeSpec{Policies: []v1alpha1.AssignedPolicy{policy("p").Assignment()}}
		hasReleased = v1alpha1.DeviceNodeSpec{Released: []v1alpha1.ReleasedPolicy{{Name: "p", DeletionPolicy: v1alpha1.DeletionRetain}}}
		only        = func(traits ...trait) fleet.Policies { return fleet.Policies{policy("p", traits...)} }
	)
	tests := []struct {
		name     string
		state    checks.State
		policies fleet.Policies
		// want names assigned policies, then released ones, then withdrawn resources.
		want string
	}{
		{"a new policy is assigned", stateOf(empty, current), only(), "p"},
		{"but not before it has the finalizer", stateOf(empty, current), only(unprotected), ""},
		{"losing the finalizer releases nothing", stateOf(hasP, current, "p"), only(unprotected), "p"},
		{"an invalid selector keeps its nodes", stateOf(hasP, current, "p"), only(selector("not valid")), "p"},
		{"and gains none", stateOf(empty, current), only(selector("not valid")), ""},
		{"deselection releases", stateOf(hasP, behind), only(selector("other")), "p:Restore -example.com/p"},
		{"deletion releases as the policy now says", stateOf(hasP, current, "p"), only(deleting, retaining), "p:Retain -example.com/p"},
		{"a vanished policy is released as it last said", stateOf(hasP, current, "p"), nil, "p:Restore -example.com/p"},
		{"the entry stays until it is observed", stateOf(hasReleased, behind), nil, "p:Retain"},
		{"and while the agent cleans up", stateOf(hasReleased, current, "p"), nil, "p:Retain"},
		{"and then goes", stateOf(hasReleased, current), only(deleting), ""},
		{"a policy that returns is no longer released", stateOf(hasReleased, behind), only(), "p"},
		{"a policy that only the agent lists is released", stateOf(empty, current, "p"), only(selector("other")), "p:Restore"},
		{"unless nothing is known of it", stateOf(empty, current, "p"), nil, ""},
		{"a node that has not reported may have a deleted policy", stateOf(empty, never), only(deleting), "p:Restore"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			next := new(Controller).desired(test.state, test.policies)
			var words []string
			for _, p := range next.Spec.Policies {
				words = append(words, p.Name)
			}
			for _, p := range next.Spec.Released {
				words = append(words, p.Name+":"+string(p.DeletionPolicy))
			}
			if names := next.Annotations[v1alpha1.AnnotationWithdrawn]; names != "" {
				words = append(words, "-"+names)
			}
			if got := strings.Join(words, " "); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestASpecIsUpToDateOnlyWithEveryPolicyAsItIsNow(t *testing.T) {
	s := stateOf(v1alpha1.DeviceNodeSpec{Policies: []v1alpha1.AssignedPolicy{policy("p").Assignment()}}, 2)
	for name, test := range map[string]struct {
		policies fleet.Policies
		want     bool
	}{
		"the same":                {fleet.Policies{policy("p"), policy("q", selector("other"))}, true},
		"an edit":                 {fleet.Policies{policy("p", retaining)}, false},
		"a new policy":            {fleet.Policies{policy("p"), policy("q")}, false},
		"one without a finalizer": {fleet.Policies{policy("p"), policy("q", unprotected)}, false},
	} {
		if got := UpToDate(s, test.policies); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestAFullNodeRefusesNewcomers(t *testing.T) {
	policies := fleet.Policies{policy("first"), policy("following")}
	var spec v1alpha1.DeviceNodeSpec
	for i := range v1alpha1.MaxPoliciesPerNode - 1 {
		p := policy(fmt.Sprintf("p%03d", i))
		policies, spec.Policies = append(policies, p), append(spec.Policies, p.Assignment())
	}
	got, want := assigned(stateOf(spec, 2), policies), slices.Insert(spec.Policies, 0, policies[0].Assignment())
	if !slices.EqualFunc(got, want, func(a, b v1alpha1.AssignedPolicy) bool { return a.Name == b.Name }) {
		t.Errorf("got %d policies from %s, %s; want the incumbents after first", len(got), got[0].Name, got[1].Name)
	}
}
