package cluster_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/yaml"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

// defaultPolicySpec returns the spec of the chart's default policy, for a scenario to confine to its own nodes.
func defaultPolicySpec(t *testing.T) string {
	t.Helper()
	rendered, err := lab.ControlPlane.Helm(t.Context(), "template", lab.Release.Chart, "--kube-version=1.34.0", "--show-only=templates/default-policy.yaml")
	require.NoError(t, err)
	var policy struct{ Spec json.RawMessage }
	require.NoError(t, yaml.Unmarshal([]byte(rendered), &policy))
	return string(policy.Spec)
}

func TestTheDefaultPolicyServesWhatOthersLeave(t *testing.T) {
	s := parallel(t)
	byHand, shared, passed := simhost.AMDAddress(0), simhost.AMDAddress(1), simhost.AMDAddress(2)
	amd := s.Node(simhost.AMDServer(simhost.MI210(4)...), func(h *simhost.Host) error { return h.Rebind(byHand, "vfio-pci") })
	nvidia, bare := s.Node(simhost.H100(2)), simhost.H100(1)
	bare.NVIDIA = nil
	fallback := s.Policy("default", defaultPolicySpec(t))
	patch(t, fallback.Object(), `{"metadata": {"labels": {%q: "true"}}}`, v1alpha1.LabelDefaultPolicy)
	driverless := s.StartNode(cluster.NodeOptions{Hardware: bare, Taints: []corev1.Taint{{Key: v1alpha1.TaintNotReady, Effect: corev1.TaintEffectNoSchedule}}})
	amd.AwaitAllocatable("amd.com/gpu", 3)
	nvidia.AwaitAllocatable("nvidia.com/gpu", 2)
	nvidia.AwaitReady()
	driverless.AwaitNotReady(v1alpha1.ReasonDriverPending, "nvidia.com/gpu.deploy.operands=false")
	clustertest.AwaitEqual(s, true, func() (bool, error) {
		return meta.IsStatusConditionTrue(fallback.Object().Status.Conditions, v1alpha1.ConditionDegraded), nil
	})
	require.True(t, tainted(driverless, v1alpha1.TaintNotReady))
	require.Empty(t, writesTo(amd, byHand))

	patch(t, driverless.Object(), `{"metadata": {"labels": {"nvidia.com/gpu.deploy.operands": "false"}}}`)
	clustertest.AwaitEqual(s, false, func() (bool, error) { return tainted(driverless, v1alpha1.TaintNotReady), nil })

	own := s.Policy("own", fmt.Sprintf(`pools:
- {resourceName: example.com/shared, match: {kind: GPU, addresses: [%q]}, sharing: {replicas: 2}}
- {resourceName: example.com/vfio, match: {kind: GPU, addresses: [%q]}, mode: VFIO}`, shared, passed))
	own.AwaitReady()
	amd.AwaitAllocatable("amd.com/gpu", 1)

	own.Delete()
	own.AwaitGone()
	amd.AwaitAllocatable("amd.com/gpu", 3)
	amd.AwaitReady()
}
