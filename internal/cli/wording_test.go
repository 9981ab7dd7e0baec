package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/cli/preview"
	"riser.io/riser/internal/device"
	"riser.io/riser/internal/operator/checks"
	"riser.io/riser/internal/plan"
)

func TestTheSummaryCountsADisruptiveStepThatAsksForNoSlotYet(t *testing.T) {
	var p page
	drawPlan(&p, preview.Report{Nodes: []*preview.Node{{Plan: &plan.Plan{}, Steps: []preview.Step{{Action: device.ActionReset, Disruptive: true}}}}})
	require.Contains(t, p.String(), "1 to change, 1 of them disruptively")
}

func TestARequestBlamesOnlyAnAgentThatIsDown(t *testing.T) {
	const gpu = "0000:33:00.0"
	for name, podReady := range map[string]corev1.ConditionStatus{"the agent is up": corev1.ConditionTrue, "the agent is down": corev1.ConditionFalse} {
		t.Run(name, func(t *testing.T) {
			node := &v1alpha1.DeviceNode{ObjectMeta: metav1.ObjectMeta{Generation: 2}, Spec: &v1alpha1.DeviceNodeSpec{}}
			verdict := checks.State{
				DeviceNode: node,
				Node:       &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}},
				Agents: []corev1.Pod{{Status: corev1.PodStatus{
					Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: podReady}},
				}}},
			}.Verdict()
			require.Equal(t, v1alpha1.ReasonAgentPending, verdict.Reason)
			node.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionReady, Reason: string(verdict.Reason), Message: verdict.Message}}
			expect := func(lines ...string) {
				t.Helper()
				require.Equal(t, podReady == corev1.ConditionFalse, strings.Contains(strings.Join(lines, "\n"), verdict.Message), lines)
			}
			expect(waitingForAgent(node))

			node.Status.ObservedGeneration = node.Generation
			node.Status.Repairs = []v1alpha1.DeviceRepairs{{Device: gpu, Current: &v1alpha1.CurrentRepair{Phase: v1alpha1.RepairResetting}}}
			for _, change := range []*v1alpha1.Change{nil, {Reason: v1alpha1.ChangeForRepair}} {
				node.Status.Change = change
				expect(repairProgress(node, v1alpha1.RequestRepair, v1alpha1.AnnotationRepair, gpu)...)
			}
		})
	}
}
