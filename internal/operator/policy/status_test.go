package policy

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/property"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/operator/fleet"
)

var (
	claims  = []string{"example.com/vf"}
	ready   = entry{selected: true, ready: true, claims: claims}
	bare    = entry{selected: true, ready: true}
	down    = entry{selected: true, reason: v1alpha1.ReasonNodeNotReady}
	pending = entry{selected: true, reason: v1alpha1.ReasonAgentPending}
	broken  = entry{selected: true, reason: v1alpha1.ReasonDeviceInUse, message: "eth0 is the uplink"}
	queued  = entry{selected: true, waiting: true, reason: v1alpha1.ReasonWaitingForSlot, claims: claims}
	drained = entry{selected: true, changing: true, reason: v1alpha1.ReasonDraining, claims: claims}
	failed  = entry{selected: true, changing: true, failed: true, reason: v1alpha1.ReasonVFCreationFailed}
	ailing  = entry{selected: true, ready: true, claims: claims, degraded: "one is lost", overridden: "one went to q"}
)

func policyWith(minReady, maxUnavailable string) fleet.Policy {
	return fleet.NewPolicy(&v1alpha1.DevicePolicy{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: v1alpha1.DevicePolicySpec{
		Pools:    []v1alpha1.Pool{{ResourceName: claims[0]}},
		MinReady: new(intstr.Parse(minReady)),
		Rollout:  v1alpha1.Rollout{MaxUnavailable: new(intstr.Parse(maxUnavailable))},
	}})
}

func TestAPolicysVerdict(t *testing.T) {
	usual, lenient, paused := policyWith("100%", "1"), policyWith("0", "1"), policyWith("100%", "0")
	tests := []struct {
		name       string
		policy     fleet.Policy
		nodes      []entry
		want, says string
	}{
		{"no node", usual, nil, "true NoMatchingNodes", ""},
		{"devices on one node are enough", usual, []entry{ready, bare}, "true Ready", "2 of 2"},
		{"no devices", usual, []entry{bare}, "false NoMatchingDevices", "example.com/vf"},
		{"no devices on the nodes that are up", usual, []entry{bare, down}, "false NoMatchingDevices", ""},
		{"a node has yet to report its devices", usual, []entry{bare, pending}, "false AgentPending", "Node n1"},
		{"minReady does not excuse having no devices", lenient, []entry{pending}, "false AgentPending", ""},
		{"a node's problem explains more", usual, []entry{bare, broken}, "false DeviceInUse", "eth0"},
		{"a stalled node is named first", usual, []entry{down, pending, ready, broken}, "false DeviceInUse", "Node n3"},
		{"minReady is met, and the broken node still named", lenient, []entry{ready, broken}, "true Ready", "Node n1"},
		{"minReady is more than there are nodes", policyWith("2", "1"), []entry{ready}, "false TooFewNodes", "asks for 2"},
		{"the changing node explains the waiting ones", usual, []entry{queued, drained}, "false Draining", "Node n1"},
		{"a failed change comes before all else", usual, []entry{broken, queued, failed}, "false RolloutFailed", "Node n2"},
		{"paused", paused, []entry{ready, queued}, "false RolloutPaused", ""},
		{"paused with nothing to do", paused, []entry{ready}, "true Ready", ""},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			tally := newTally(test.policy)
			for i, e := range test.nodes {
				tally.set(fmt.Sprint("n", i), e)
			}
			got := tally.judge()
			if fmt.Sprint(got.Ready, " ", got.Reason) != test.want || !strings.Contains(got.Message, test.says) {
				t.Errorf("got %+v, want %s with %q", got, test.want, test.says)
			}
		})
	}
}

func TestATallyDoesNotDependOnItsHistory(t *testing.T) {
	p, now := policyWith("50%", "1"), time.Now()
	entries := rapid.SampledFrom([]entry{{}, ready, bare, down, pending, broken, queued, drained, failed, ailing})
	property.Check(t, func(t *rapid.T) {
		running, final := newTally(p), map[string]entry{}
		for range rapid.IntRange(0, 100).Draw(t, "events") {
			node := fmt.Sprint("n", rapid.IntRange(0, 20).Draw(t, "node"))
			final[node] = entries.Draw(t, "entry")
			running.set(node, final[node])
		}
		fresh := newTally(p)
		for node, e := range final {
			fresh.set(node, e)
		}
		if got, want := running.status(p.Status, now), fresh.status(p.Status, now); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestAPolicyThatDoesNotFitOnANodeSaysSo(t *testing.T) {
	full := &v1alpha1.DeviceNodeSpec{Policies: make([]v1alpha1.AssignedPolicy, v1alpha1.MaxPoliciesPerNode)}
	e := newTally(policyWith("100%", "1")).entryOf(checks.State{Node: &corev1.Node{}, DeviceNode: &v1alpha1.DeviceNode{Spec: full}})
	if e.reason != v1alpha1.ReasonTooManyPolicies || !strings.Contains(e.message, "256") {
		t.Errorf("got %+v", e)
	}
}
