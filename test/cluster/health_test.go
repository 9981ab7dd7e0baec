package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

func TestAFaultShowsEverywhereUntilItIsCleared(t *testing.T) {
	s := parallel(t)
	const resource = "amd.com/gpu"
	broken, suspect := simhost.AMDAddress(0), simhost.AMDAddress(1)
	n := s.Node(simhost.AMDServer(simhost.MI210(3)...))
	found := n.Object()
	p := s.Policy("gpus", "repair: {upTo: None}\npools: [{resourceName: "+resource+", match: {kind: GPU}}]")
	p.AwaitReady()
	awaitInstinctLabels(s, n, map[string]string{"amd.com/gpu.device-id": "740f"}) // Ready does not wait for labels.

	annotate := func(key, value string) {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, key, value)
		s.Check(lab.Client.Patch(t.Context(), n.DeviceNode(), client.RawPatch(types.MergePatchType, patch)))
	}
	awaitUnhealthy := func(devices ...string) {
		t.Helper()
		n.AwaitAllocatable(resource, 3-len(devices))
		s.Await(func() error {
			condition, metrics := unhealthyCondition(n.Object()), scrape(t, lab.MetricsURL)
			for _, device := range []string{broken, suspect} {
				series := fmt.Sprintf("riser_device_fault{device=%q,node=%q,resource=%q} 1", device, n.Name, resource)
				want := slices.Contains(devices, device)
				if strings.Contains(condition, device) != want || strings.Contains(metrics, series) != want {
					return fmt.Errorf("want faults of %v, and got the condition %q and the metrics:\n%s", devices, condition, metrics)
				}
			}
			return nil
		})
	}

	s.Check(n.Host.RaiseRASError(broken, "umc"))
	awaitUnhealthy(broken)
	awaitNodeEvent(t, s, n, "DeviceFault", broken)

	annotate(v1alpha1.AnnotationQuarantine, fmt.Sprintf(`"%s, no-such-device"`, strings.TrimPrefix(suspect, "0000:")))
	awaitUnhealthy(broken, suspect)
	awaitNodeEvent(t, s, n, "DeviceFault", "quarantined")

	t.Log("clearing ends a fault, once, and never a quarantine")
	annotate(v1alpha1.AnnotationClearFault, fmt.Sprintf(`"%s,%s"`, broken, suspect))
	awaitUnhealthy(suspect)
	awaitNodeEvent(t, s, n, "DeviceFaultCleared", broken)
	s.Await(func() error {
		if node := n.DeviceNode(); node.Spec.Cleared != nil || node.Annotations[v1alpha1.AnnotationClearFault] != "" {
			return fmt.Errorf("the request is still there: %v, %v", node.Spec.Cleared, node.Annotations)
		}
		return nil
	})
	annotate(v1alpha1.AnnotationQuarantine, "null")
	awaitUnhealthy()
	s.Check(n.Host.RaiseRASError(broken, "umc"))
	awaitUnhealthy(broken)

	require.Equal(t, "740f", n.Object().Labels["amd.com/gpu.device-id"])
	p.Delete()
	p.AwaitGone()
	left := n.Object()
	require.Empty(t, unhealthyCondition(left))
	require.Equal(t, found.Labels, left.Labels)
	require.NotContains(t, left.Annotations, v1alpha1.AnnotationLabels)
	require.Len(t, left.Status.Conditions, len(found.Status.Conditions))
}

// unhealthyCondition returns the message of the Node's condition, if it has it.
func unhealthyCondition(node *corev1.Node) string {
	for _, c := range node.Status.Conditions {
		if c.Type == v1alpha1.NodeConditionUnhealthy && c.Status == corev1.ConditionTrue {
			return c.Message
		}
	}
	return ""
}

func awaitNodeEvent(t *testing.T, s *clustertest.Scenario, n *clustertest.Node, reason, phrase string) {
	t.Helper()
	s.Await(func() error {
		var events eventsv1.EventList
		err := lab.Client.List(t.Context(), &events, client.MatchingFields{"regarding.kind": "Node", "regarding.name": n.Name, "reason": reason})
		if err == nil && !slices.ContainsFunc(events.Items, func(e eventsv1.Event) bool { return strings.Contains(e.Note, phrase) }) {
			return fmt.Errorf("no Event %s of Node %s says %q", reason, n.Name, phrase)
		}
		return err
	})
}
