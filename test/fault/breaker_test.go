package fault_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"

	"riser.io/riser/api/v1alpha1"
	"riser.io/riser/internal/cli"
	"riser.io/riser/internal/lab/cluster"
	"riser.io/riser/internal/lab/cluster/clustertest"
	"riser.io/riser/internal/lab/simhost"
)

func TestAFleetWideFaultTripsTheBreaker(t *testing.T) {
	const size, limit, resource = 6, 3, "example.com/fleet"
	s, w := clustertest.New(t, lab), newWorld(t, patience)
	var nodes []*clustertest.Node
	for range size {
		nodes = append(nodes, s.StartNode(cluster.NodeOptions{Hardware: simhost.AMDServer(simhost.MI210(1)...)}))
	}
	policy := s.Policy("fleet", "pools: [{resourceName: "+resource+", match: {kind: GPU}}]")
	for _, n := range nodes {
		n.AwaitAllocatable(resource, 1)
	}
	for _, n := range nodes {
		s.Check(n.Host.Break(simhost.AMDAddress(0), simhost.Fault{Kind: simhost.FaultECC}))
	}
	// halted holds once each node has been repaired, or waits on a spec that its agent has seen.
	halted := func() error {
		if !meta.IsStatusConditionTrue(policy.Object().Status.Conditions, v1alpha1.ConditionRepairsHalted) {
			return fmt.Errorf("the policy has %+v", policy.Object().Status.Conditions)
		}
		for _, n := range nodes {
			devices := n.DeviceNode()
			if len(devices.Status.Repairs) == 0 || len(devices.Spec.AllowedRepairs) > 0 || lab.CheckReady(t.Context(), devices) != nil {
				return fmt.Errorf("%s has %+v", n.Name, devices.Status.Repairs)
			}
			if current := devices.Status.Repairs[0].Current; current != nil && current.Phase != v1alpha1.RepairPending {
				return fmt.Errorf("%s has %+v", n.Name, current)
			}
		}
		return nil
	}
	s.Await(halted)

	t.Log("it stays tripped for a new leader, and for new agents")
	s.Check(w.failOver(t.Context(), func(operator *cluster.Child) {
		operator.Stop()
		operator.Release()
	}))
	for _, n := range nodes {
		n.Agent.Kill()
	}
	s.Await(halted)
	untouched := slices.DeleteFunc(slices.Clone(nodes), func(n *clustertest.Node) bool {
		return slices.ContainsFunc(n.Host.Writes(), func(w simhost.Write) bool { return w.Op == simhost.OpRecoverGPU })
	})
	require.GreaterOrEqual(t, len(untouched), size-limit)

	var output bytes.Buffer
	argv := []string{"riser", "approve", "--policy", policy.Object().Name, "--kubeconfig", lab.ControlPlane.Kubeconfig}
	require.Zero(t, cli.Run(t.Context(), argv, nil, &output, &output), &output)
	require.Contains(t, output.String(), untouched[0].Name)
	for _, n := range nodes {
		n.AwaitAllocatable(resource, 1)
	}
}
