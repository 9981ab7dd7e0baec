package openshift_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/cli"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

// OpenShift turns on no alpha feature, so this suite's cluster is the one without partitionable devices.
func TestSlicesOnDemandAreRefusedWithoutPartitionableDevices(t *testing.T) {
	s := beginEmpty(t)
	const resource = "example.com/gpu"
	n := s.Node(simhost.H100(1))
	policy := s.Policy("gpus", "pools: [{resourceName: "+resource+", match: {kind: GPU}}]")
	policy.AwaitReady()
	pod := n.Pod(clustertest.Limits{resource: 1})
	pod.AwaitRunning()

	const pools = "pools: [{resourceName: " + resource + ", match: {kind: GPU}, mig: {profile: '*', onDemand: true}, api: DRA}]"
	edit := fmt.Sprintf("{apiVersion: riser.io/v1alpha1, kind: DevicePolicy, metadata: {name: %s}, spec: {nodeSelector: {matchLabels: {%s: %s}}, %s}}",
		policy.Name, clustertest.Label, s.ID, pools)
	var preview strings.Builder
	status := cli.Run(t.Context(), []string{"riser", "plan", "-f", "-", "--kubeconfig=" + lab.ControlPlane.Kubeconfig}, strings.NewReader(edit), &preview, &preview)
	require.Equal(t, 2, status, preview.String())
	require.Contains(t, preview.String(), "DRAPartitionableDevices")

	policy.Update(pools)
	policy.AwaitNotReady(v1alpha1.ReasonFeatureGateMissing, "DRAPartitionableDevices")
	require.Nil(t, n.DeviceNode().Status.Change)
	n.AwaitOffered(resource, simhost.H100UUID(0))
	s.Check(pod.CheckRunning())
}
