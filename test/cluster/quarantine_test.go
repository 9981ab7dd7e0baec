package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

// setAnnotation sets an annotation of a DeviceNode, or with nil removes it.
func setAnnotation(t *testing.T, s *clustertest.Scenario, n *clustertest.Node, key string, value any) {
	text := "null"
	if value != nil {
		text = fmt.Sprintf("%q", value)
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, key, text)
	s.Check(lab.Client.Patch(t.Context(), n.DeviceNode(), client.RawPatch(types.MergePatchType, patch)))
}

// awaitQuarantine waits until a DeviceNode other than replaced lists these names, and its agent has acted on that.
func awaitQuarantine(t *testing.T, s *clustertest.Scenario, n *clustertest.Node, replaced types.UID, names ...string) {
	t.Helper()
	s.Await(func() error {
		var node v1alpha1.DeviceNode
		if err := lab.Client.Get(t.Context(), client.ObjectKey{Name: n.Name}, &node); err != nil {
			return err
		}
		got, want := node.Annotations[v1alpha1.AnnotationQuarantine], strings.Join(names, ",")
		if node.UID == replaced || got != want || strings.Join(node.Spec.Quarantined, ",") != want || node.Status.ObservedGeneration != node.Generation {
			return fmt.Errorf("the quarantine is %q in generation %d; want %q", got, node.Generation, want)
		}
		return nil
	})
}

func TestAQuarantineSurvivesAnother(t *testing.T) {
	s := parallel(t)
	n, first, second := s.Node(simhost.H100(3)), simhost.H100Address(0), simhost.H100Address(1)
	s.Policy("gpus", nvidiaPolicy).AwaitReady()
	setAnnotation(t, s, n, v1alpha1.AnnotationQuarantine, first)
	n.AwaitOffered(nvidiaGPU, h100UUIDs(1, 2)...)

	setAnnotation(t, s, n, v1alpha1.AnnotationQuarantine, "0000:32:00.0")
	n.AwaitNotReady(v1alpha1.ReasonUnsupportedDevice, "0000:32:00.0")
	n.AwaitOffered(nvidiaGPU, h100UUIDs(1, 2)...)

	t.Log("the correction replaces the word that named nothing, and no other")
	setAnnotation(t, s, n, v1alpha1.AnnotationQuarantine, second)
	awaitQuarantine(t, s, n, "", first, second)
	n.AwaitOffered(nvidiaGPU, h100UUIDs(2)...)
	n.AwaitReady()

	setAnnotation(t, s, n, v1alpha1.AnnotationRelease, strings.TrimPrefix(first, "0000:"))
	awaitQuarantine(t, s, n, "", second)
	n.AwaitOffered(nvidiaGPU, h100UUIDs(0, 2)...)
	setAnnotation(t, s, n, v1alpha1.AnnotationQuarantine, first)
	n.AwaitOffered(nvidiaGPU, h100UUIDs(2)...)

	setAnnotation(t, s, n, v1alpha1.AnnotationQuarantine, nil)
	n.AwaitOffered(nvidiaGPU, h100UUIDs(0, 1, 2)...)
	awaitQuarantine(t, s, n, "")
}

func TestAQuarantineSurvivesItsDeviceNodeAndItsNode(t *testing.T) {
	s := parallel(t)
	n, bad := s.Node(simhost.H100(2)), simhost.H100Address(0)
	s.Policy("gpus", nvidiaPolicy).AwaitReady()
	setAnnotation(t, s, n, v1alpha1.AnnotationQuarantine, bad)
	n.AwaitOffered(nvidiaGPU, h100UUIDs(1)...)

	deleted := n.DeviceNode()
	s.Check(lab.Client.Delete(t.Context(), deleted))
	awaitQuarantine(t, s, n, deleted.UID, bad)
	n.AwaitOffered(nvidiaGPU, h100UUIDs(1)...)

	deleted = n.DeviceNode()
	s.Check(lab.Client.Delete(t.Context(), n.Object()), n.Reboot())
	awaitQuarantine(t, s, n, deleted.UID, bad)
	n.AwaitOffered(nvidiaGPU, h100UUIDs(1)...)

	setAnnotation(t, s, n, v1alpha1.AnnotationQuarantine, nil)
	n.AwaitOffered(nvidiaGPU, h100UUIDs(0, 1)...)
}

func TestAQuarantinedSliceThatGoesLeavesItsGPUQuarantined(t *testing.T) {
	const slice = "nvidia.com/mig-3g.40gb"
	s := parallel(t)
	n := s.Node(simhost.H100(1))
	policy := s.Policy("gpus", "pools: [{resourceName: "+slice+", match: {kind: GPU}, mig: {profile: 3g.40gb}}]")
	policy.AwaitReady()
	ids, _ := n.Kubelet.Devices(slice)
	setAnnotation(t, s, n, v1alpha1.AnnotationQuarantine, ids[0])
	n.AwaitOffered(slice, ids[1])

	policy.Update(nvidiaPolicy)
	clustertest.AwaitEqual(s, simhost.H100UUID(0), func() (string, error) {
		_, unhealthy := n.Kubelet.Devices(nvidiaGPU)
		return strings.Join(unhealthy, ","), nil
	})
	n.AwaitReady()
	setAnnotation(t, s, n, v1alpha1.AnnotationRelease, simhost.H100Address(0))
	n.AwaitOffered(nvidiaGPU, h100UUIDs(0)...)
}
