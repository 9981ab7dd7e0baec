package checks_test

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/property"
	"riser.io/riser/internal/operator/checks"
)

func readyNode() checks.State {
	return checks.State{
		Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Status: corev1.NodeStatus{
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			NodeInfo:    corev1.NodeSystemInfo{BootID: "boot"},
			Allocatable: corev1.ResourceList{"example.com/vf": resource.MustParse("4")},
		}},
		DeviceNode: &v1alpha1.DeviceNode{
			ObjectMeta: metav1.ObjectMeta{Name: "a", Generation: 2},
			Spec:       &v1alpha1.DeviceNodeSpec{},
			Status: v1alpha1.DeviceNodeStatus{
				ObservedGeneration: 2,
				Agent:              v1alpha1.AgentStatus{PodUID: "pod", BootID: "boot"},
				Pools:              []v1alpha1.PoolStatus{{ResourceName: "example.com/vf", Count: 4}, {ResourceName: "example.com/empty"}},
			},
		},
		Agents: []corev1.Pod{{
			ObjectMeta: metav1.ObjectMeta{Namespace: "riser", Name: "agent", UID: "pod"},
			Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
		}},
	}
}

type fault = func(*checks.State)

func down(s *checks.State) { s.Node.Status.Conditions = nil }

func unadvertised(s *checks.State) { s.Node.Status.Allocatable = nil }

func problem(reason v1alpha1.Reason) fault {
	return func(s *checks.State) {
		s.DeviceNode.Status.Problems = append(s.DeviceNode.Status.Problems, v1alpha1.Problem{Reason: reason, Message: "0000:04:00.0 is broken."})
	}
}

func changing(phase v1alpha1.ChangePhase, holders ...v1alpha1.Holder) fault {
	return func(s *checks.State) {
		s.DeviceNode.Status.Change = &v1alpha1.Change{Hash: "h", Phase: phase, Policies: []string{"p"}, Drain: v1alpha1.DrainEvict, Holders: holders}
	}
}

func reported(kind string, reason v1alpha1.Reason) fault {
	return func(s *checks.State) {
		s.DeviceNode.Status.Conditions = []metav1.Condition{{Type: kind, Reason: string(reason), Message: "as reported"}}
	}
}

func TestTheVerdictIsTheFirstThingMissing(t *testing.T) {
	job := v1alpha1.Holder{Namespace: "team", Pod: "job"}
	draining, blocked := changing(v1alpha1.ChangeDraining, job), reported(v1alpha1.ConditionRolloutWaiting, v1alpha1.ReasonDrainBlocked)
	noDriver := reported(v1alpha1.ConditionDriverNotReady, v1alpha1.ReasonDriverFailed)
	tests := []struct {
		name   string
		faults []fault
		want   v1alpha1.Reason
		says   string
	}{
		{name: "nothing is missing", want: v1alpha1.ReasonReady, says: "4 of example.com/vf"},
		{name: "the Node comes first", faults: []fault{down, problem(v1alpha1.ReasonDeviceInUse)}, want: v1alpha1.ReasonNodeNotReady},
		{name: "no DeviceNode", faults: []fault{func(s *checks.State) { s.DeviceNode = nil }}, want: v1alpha1.ReasonAgentPending, says: "DeviceNode"},
		{name: "no agent", faults: []fault{func(s *checks.State) { s.Agents = nil }}, want: v1alpha1.ReasonAgentPending, says: "DaemonSet"},
		{name: "a terminating agent", faults: []fault{func(s *checks.State) { s.Agents[0].DeletionTimestamp = &metav1.Time{} }}, want: v1alpha1.ReasonAgentPending, says: "riser/agent"},
		{name: "a report from an earlier pod", faults: []fault{func(s *checks.State) { s.Agents[0].UID = "new" }}, want: v1alpha1.ReasonAgentPending, says: "current agent pod"},
		{name: "a report from an earlier boot", faults: []fault{func(s *checks.State) { s.Node.Status.NodeInfo.BootID = "new" }}, want: v1alpha1.ReasonAgentPending, says: "boot"},
		{name: "a report on an earlier spec", faults: []fault{func(s *checks.State) { s.DeviceNode.Generation = 3 }}, want: v1alpha1.ReasonAgentPending, says: "spec"},
		{name: "a report on a deleted DeviceNode", faults: []fault{func(s *checks.State) { s.DeviceNode.Generation = 1 }}, want: v1alpha1.ReasonAgentPending, says: "spec"},
		{name: "a change comes before problems", faults: []fault{changing(v1alpha1.ChangeWaiting), problem(v1alpha1.ReasonDeviceInUse)}, want: v1alpha1.ReasonWaitingForSlot, says: "policy p"},
		{name: "draining", faults: []fault{draining}, want: v1alpha1.ReasonDraining, says: "pod team/job"},
		{name: "a process blocks", faults: []fault{changing(v1alpha1.ChangeDraining, job, v1alpha1.Holder{Description: "process 7"})}, want: v1alpha1.ReasonDrainBlocked, says: "process 7"},
		{name: "the rollout's condition explains", faults: []fault{draining, blocked}, want: v1alpha1.ReasonDrainBlocked, says: "as reported"},
		{name: "a condition from another phase does not", faults: []fault{changing(v1alpha1.ChangeWaiting), blocked}, want: v1alpha1.ReasonWaitingForSlot, says: "policy p"},
		{name: "the driver's condition gives the cause", faults: []fault{problem(v1alpha1.ReasonDriverFailed), noDriver}, want: v1alpha1.ReasonDriverFailed, says: "is broken. as reported"},
		{name: "a driver that the agent does not wait for", faults: []fault{noDriver}, want: v1alpha1.ReasonReady},
		{
			name: "a missing MachineConfig", faults: []fault{reported(v1alpha1.ConditionMachineConfigMissing, v1alpha1.ReasonMachineConfigPending), draining},
			want: v1alpha1.ReasonMachineConfigPending, says: "as reported",
		},
		{name: "applying", faults: []fault{changing(v1alpha1.ChangeApplying)}, want: v1alpha1.ReasonConfiguring},
		{name: "down for a reboot", faults: []fault{changing(v1alpha1.ChangeRebooting), down}, want: v1alpha1.ReasonRebooting},
		{name: "a failed change", faults: []fault{changing(v1alpha1.ChangeFailed), problem(v1alpha1.ReasonVFIOBindFailed)}, want: v1alpha1.ReasonVFIOBindFailed, says: "0000:04:00.0"},
		{name: "a failed change without a problem", faults: []fault{changing(v1alpha1.ChangeFailed)}, want: v1alpha1.ReasonConfigurationFailed},
		{name: "the first problem", faults: []fault{problem(v1alpha1.ReasonIOMMUDisabled), problem(v1alpha1.ReasonDeviceInUse), unadvertised}, want: v1alpha1.ReasonIOMMUDisabled},
		{name: "a reason that no condition can hold", faults: []fault{problem("not a reason")}, want: v1alpha1.ReasonConfigurationFailed},
		{name: "the kubelet comes last", faults: []fault{unadvertised}, want: v1alpha1.ReasonDevicePluginPending, says: "4 of example.com/vf"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			s := readyNode()
			for _, apply := range test.faults {
				apply(&s)
			}
			got := s.Verdict()
			if got.Reason != test.want || got.OK != (test.want == v1alpha1.ReasonReady) || !strings.Contains(got.Message, test.says) {
				t.Errorf("got %+v, want %s with %q", got, test.want, test.says)
			}
		})
	}
}

func TestTheChainGoesOnPastAFailure(t *testing.T) {
	s := readyNode()
	for _, apply := range []fault{down, problem(v1alpha1.ReasonIOMMUDisabled), problem(v1alpha1.ReasonDeviceInUse)} {
		apply(&s)
	}
	var got []string
	for _, check := range s.Chain() {
		got = append(got, check.Name+":"+string(check.Reason))
	}
	if want := []string{"Node:NodeNotReady", "Agent:", "Change:", "Devices:IOMMUDisabled", "Devices:DeviceInUse", "Kubelet:"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAClippedMessageFitsAnEvent(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		message := strings.Repeat(rapid.String().Draw(t, "part"), rapid.IntRange(0, 2000).Draw(t, "times"))
		clipped := checks.Clip(message)
		if len(clipped) > 1024 || !utf8.ValidString(clipped) || (len(message) <= 1024 && clipped != message) {
			t.Errorf("%q became %q", message, clipped)
		}
	})
}

func TestAnotherPluginsDevicesAreNotWaitedFor(t *testing.T) {
	const name = "example.com/empty"
	inSpec := func(s *checks.State) {
		s.DeviceNode.Spec.Policies = []v1alpha1.AssignedPolicy{{Pools: []v1alpha1.Pool{{ResourceName: name}}}}
	}
	for _, test := range []struct {
		name       string
		faults     []fault
		advertised bool
	}{
		{"a pool whose units were withdrawn", []fault{inSpec}, false},
		{"a pool that another plugin serves", []fault{inSpec, problem(v1alpha1.ReasonForeignOwner)}, true},
		{"a pool that was handed back while a pod holds a unit", nil, true},
	} {
		s := readyNode()
		s.Node.Status.Allocatable[name] = resource.MustParse("8")
		for _, apply := range test.faults {
			apply(&s)
		}
		if got := s.Advertised(); got != test.advertised {
			t.Errorf("%s: advertised is %t, want %t", test.name, got, test.advertised)
		}
	}
}
